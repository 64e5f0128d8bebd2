import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.browser.looking import legend_colours, set_view, settle, stage_pixels
from tests.browser.serving import serving

NAME = '<script>"標本"/=SUM(A1)'


def saved_picture(page):
    with page.expect_download() as saving:
        page.get_by_role("button", name="Save PNG").click()
    pixels = np.asarray(Image.open(saving.value.path()).convert("RGB"), int)
    return saving.value.suggested_filename, pixels


def holds(pixels, colour):
    return (pixels == colour).all(2).sum() > 100


def test_the_report_opens_and_the_view_is_saved_as_it_is_seen(
    page, study, models, add, banded_slide
):
    slide = add(banded_slide)
    study.database.run("UPDATE slides SET name = ?", NAME)
    study.set("model", "bands@1")
    page.add_init_script("localStorage.setItem('tour seen', '1')")
    with serving(study.folder, models.folder) as server:
        # Without its heartbeat, the slide is not analysed.
        page.route("**/watch?*", lambda route: route.abort())
        page.goto(server.link.replace("/?", f"/viewer?slide={slide.id}&"))
        link = page.get_by_role("link", name="Report", exact=True)
        link.click(force=True)
        expect(page.locator("#saving")).to_contain_text("once the analysis is finished")
        assert len(page.context.pages) == 1
        page.unroute("**/watch?*")
        expect(link).to_be_enabled()
        expect(page.locator("#saving p")).to_be_empty()

        settle(page)
        set_view(page, scale=0.3, degrees=30)
        name, picture = saved_picture(page)
        assert name == "_script__標本__=SUM(A1) prototypes.png"
        screen = stage_pixels(page)
        view, margin = picture[: len(screen)], picture[len(screen) :]
        assert np.abs(view - screen).max() <= 3
        assert all(holds(margin, colour) for colour in legend_colours(page))
        # At 0.5 µm per pixel and a scale of 0.3, 200 µm are 120 pixels.
        expect(page.locator("#scale-bar")).to_have_text("200 µm")
        dark = np.pad(margin.max(2) < 128, 1).ravel()
        edges = np.flatnonzero(np.diff(dark))
        assert (edges[1::2] - edges[::2]).max() == pytest.approx(120, abs=1)

        page.keyboard.press("c")
        name, picture = saved_picture(page)
        assert name.endswith(" view.png")
        assert np.abs(picture[: len(screen)] - stage_pixels(page)).max() <= 3
        assert not any(holds(picture[len(screen) :], colour) for colour in legend_colours(page))

        for key in ("q", " ", "ArrowLeft", "ArrowUp", " "):
            page.keyboard.press(key)
        expect(page.locator("#tools")).to_contain_text("Saved")
        settle(page)
        # An arrow moves by 15% of the view's height: 108 screen pixels, or 180 µm.
        expect(page.locator(".annotation")).to_contain_text(re.compile("18[01] µm × 18[01] µm"))
        corner = np.s_[len(screen) // 2 - 1, screen.shape[1] // 2 - 1]
        assert stage_pixels(page)[corner].min() == 255, "A handle is white"
        assert saved_picture(page)[1][corner].min() < 200

        requests = []
        page.context.on("console", lambda m: m.type == "error" and page.errors.append(m.text))
        with page.context.expect_page() as opening:
            link.click()
        report = opening.value
        expect(report.locator("h1")).to_have_text(NAME)
        report.wait_for_load_state()
        assert report.locator("img").evaluate_all("all => all.every(one => one.naturalWidth)")

        with page.expect_download() as saving:
            page.get_by_role("link", name="Save the report").click()
        assert saving.value.suggested_filename == "_script__標本__=SUM(A1) report.html"
        file = study.folder / "report.html"
        saving.value.save_as(file)
    report.on("request", lambda request: requests.append(request.url))
    report.goto(file.as_uri())
    expect(report.locator("#prototype-map img")).to_be_visible()
    assert [url for url in requests if not url.startswith("data:")] == [file.as_uri()]
    assert report.pdf(prefer_css_page_size=True).count(b"/Type /Page\n") in (1, 2)
