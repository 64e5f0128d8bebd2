import shutil
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from select import select

import pytest
from playwright.sync_api import expect

from core.study.people import Role
from core.study.reviews import reviews_of
from tests import planted
from tests.browser.conftest import PATIENCE_MS
from tests.browser.serving import serving
from tests.serving import PASSWORD, until


@contextmanager
def proxy(listener, folder, port):
    """Ends TLS, and passes the bytes on."""
    pem = folder / "proxy.pem"
    make = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=127.0.0.1"]
    subprocess.run([*make, "-keyout", pem, "-out", folder / "crt"], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "crt", pem)

    def relay(plain):
        with (
            suppress(OSError),
            tls.wrap_socket(plain, server_side=True) as outer,
            socket.create_connection(("127.0.0.1", port)) as inner,
        ):
            while data := (ready := select([outer, inner], [], [])[0][0]).recv(2**16):
                (inner if ready is outer else outer).sendall(data)

    def accept():
        while not stop.is_set():
            if select([listener], [], [], 0.1)[0]:
                threading.Thread(target=relay, args=[listener.accept()[0]], daemon=True).start()

    stop = threading.Event()
    (accepting := threading.Thread(target=accept)).start()
    try:
        yield
    finally:
        stop.set()
        accepting.join()


def sign_in(page, name, password=PASSWORD):
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(password)
    page.keyboard.press("Enter")


@pytest.mark.skipif(not shutil.which("openssl"), reason="The proxy's certificate needs openssl")
def test_two_people_behind_a_proxy(browser, tmp_path, study, models, model, add, banded_slide):
    slide = add(banded_slide)
    study.set("model", "bands@1")
    study.users.add("Zoë", Role.editor, PASSWORD)
    study.users.add("Bo", Role.viewer, PASSWORD)
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"https://127.0.0.1:{listener.getsockname()[1]}/lab/scope/"
    with (
        listener,
        serving(study.folder, models.folder, "--public-url", url) as server,
        proxy(listener, tmp_path, int(server.process.stdout.readline().rpartition(":")[2])),
        browser.new_context(ignore_https_errors=True) as context,
    ):
        context.set_default_timeout(PATIENCE_MS)
        page, answers, errors = context.new_page(), [], []
        page.on("response", lambda answer: answers.append((answer.url, answer.status)))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.goto(f"{url}viewer?slide={slide.id}")
        sign_in(page, "zoë", "a wrong one")
        expect(page.get_by_role("alert")).to_contain_text("is wrong")
        sign_in(page, "zoë")
        expect(page.locator("#account")).to_contain_text("Zoëeditor")
        expect(page.locator("#legend")).to_contain_text("%")
        page.locator("#slide-card").get_by_role("button", name="Details").click()
        expect(page.locator("#details-title")).to_have_text("banded")
        page.click("#details-go")
        expect(page.locator("#details-title")).to_be_hidden()

        study.users.set_password("Zoë", "another password")
        page.fill("#review textarea", "Typed while signed out")
        expect(page.locator("#notices")).to_contain_text("You are signed out")
        expect(page.locator("#review")).to_contain_text("Not saved")
        other_tab = context.new_page()
        other_tab.goto(url)
        sign_in(other_tab, "Bo")
        expect(other_tab.locator("#account")).to_contain_text("Boviewer")
        expect(other_tab.locator("#add-open")).to_be_hidden()
        other_tab.close()
        study.users.set_role("Bo", Role.editor)
        with page.expect_response("**/reviews?*") as retry:
            pass
        assert retry.value.status == 401
        page.get_by_label("Password for Zoë").fill("another password")
        page.keyboard.press("Enter")
        expect(page.locator("#notices")).to_be_empty()
        [review] = until(lambda: page.evaluate("1") and reviews_of(study, model.id))
        assert (review.reviewer, review.comment) == ("Zoë", "Typed while signed out")

        expect(page.locator("#review")).to_contain_text("Saved")
        elsewhere = study.users.sign_in("Zoë", "another password")
        page.get_by_role("button", name="Password").click()
        for present, new, answer in [
            ("a wrong one", "a third password", "is wrong"),
            ("another password", "short", "10 to 200 characters"),
            ("another password", "a third password", "It is changed"),
        ]:
            for field, text in zip(
                page.locator(".password .field input").all(), (present, new, new), strict=True
            ):
                field.fill(text)
            page.keyboard.press("Enter")
            expect(page.locator("dialog.password")).to_contain_text(answer)
        page.keyboard.press("Escape")
        assert study.users.sign_in("Zoë", "a third password")
        assert not study.users.signed_in(elsewhere)
        page.get_by_role("button", name="Sign out").click()
        expect(page).to_have_url(f"{url}sign-in")
    assert errors == []
    assert all(address.startswith(url) for address, _ in answers if address.startswith("http"))
    assert {status for _, status in answers} <= {200, 303, 304, 401, 422}
    assert any("/tiles/" in address for address, _ in answers)


def test_an_audience_sees_pseudonyms_and_no_way_to_edit(page, tmp_path, study, models, add):
    slide = add(planted.write_slide(tmp_path / "Quillfeather.svs", planted.bands(2, 3)))
    study.slides.describe([slide.id], patient="Mrs Quillfeather")
    study.set("model", "bands@1")
    with serving(study.folder, models.folder, "--present") as server:
        page.goto(server.link)
        expect(page.locator("#presenting")).to_be_visible()
        expect(page.locator("#worklist")).to_contain_text("Patient 1")
        expect(page.locator("#add-open")).to_be_hidden()
        page.locator("#worklist").get_by_text("Slide 1").click()
        expect(page.locator("#legend")).to_contain_text("%")
        expect(page.locator("#review textarea")).to_be_hidden()
        for name in ("prototypes", "models"):
            page.click(f"#to-{name}")
        expect(page.locator("#evaluation")).to_contain_text("is not trained yet")
        assert "Quillfeather" not in page.content() + page.url
