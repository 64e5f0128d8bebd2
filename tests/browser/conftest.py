import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser import chromium

PATIENCE_MS = 45_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="package")
def browser():
    with sync_playwright() as playwright:
        yield chromium.launch(playwright, first=chromium.SHELL)


@pytest.fixture
def page(browser):
    """Fails its test on a console error, or a request to any host but the first one visited."""
    context = browser.new_context(viewport={"width": 1366, "height": 768})
    context.set_default_timeout(PATIENCE_MS)
    page = context.new_page()
    page.errors, hosts = [], set()
    page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
    page.on("pageerror", lambda error: page.errors.append(str(error)))
    context.on(
        "request",
        lambda r: r.url.startswith("http") and hosts.add(r.url.split("/")[2].split(":")[0]),
    )
    yield page
    # A test's server stops before its page does.
    errors = [error for error in page.errors if "net::ERR_" not in error]
    context.close()
    assert errors == []
    assert hosts == {"127.0.0.1"}
