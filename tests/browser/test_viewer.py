import re
from contextlib import ExitStack

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from core.demo.svs import write_svs
from core.pipeline.analyse import analyse
from tests import planted, slide_files
from tests.browser.looking import legend_colours, on_stage, set_view, settle, stage_pixels
from tests.browser.serving import serving

MARKS = [(0, 0), (22, 0), (11, 8), (0, 16), (22, 16)]


@pytest.fixture
def view(page, engine, add, models, model):
    """Opens the first of some slides, analysed beforehand, in the viewer."""
    with ExitStack() as stack:

        def view(*paths):
            slides = [add(path) for path in paths]
            for slide in slides:
                analyse(engine, slide, model)
            engine.study.set("model", model.reference)
            server = stack.enter_context(serving(engine.study.folder, models.folder))
            page.goto(server.link.replace("/?", f"/viewer?slide={slides[0].id}&"))
            expect(page.locator("#legend .prototype")).to_have_count(3)
            settle(page)
            return server

        yield view


def centroid_near(weights, centre, reach):
    x, y = (round(value) for value in centre)
    window = weights[y - reach : y + reach, x - reach : x + reach]
    rows, columns = np.indices(window.shape)
    return np.array([(window * columns).sum(), (window * rows).sum()]) / window.sum(), window.sum()


def test_cells_stay_on_their_marks_at_every_zoom_and_rotation(page, view, tmp_path):
    kinds = np.full((18, 24), planted.GLASS)
    for column, row in MARKS:
        kinds[row, column] = 1
    write_svs(tmp_path / "marked.svs", planted.picture(kinds)[:-151, :-117], mpp=0.5)
    view(tmp_path / "marked.svs")
    page.locator("#opacity input[type=range]").fill("100")
    page.get_by_label("Fade when zoomed in").uncheck()
    page.add_style_tag(content="#stage { background: #f3f3f3 !important }")
    box = page.locator("#stage").bounding_box()
    middle = np.array([box["width"], box["height"]]) / 2

    def darkness():
        return cv2.medianBlur((stage_pixels(page).min(axis=2) < 170).astype(np.uint8), 3)

    for scale, degrees in [(0.1, 0), (0.4, 37), (1.5, 37)]:
        for column, row in MARKS[::2]:
            set_view(page, x=224 * column + 132, y=224 * row + 92, scale=scale, degrees=degrees)
            reach = round(200 * scale) + 4
            cell, cell_area = centroid_near(darkness(), middle, reach)
            page.keyboard.press("c")
            mark, mark_area = centroid_near(darkness(), middle, reach)
            page.keyboard.press("c")
            assert np.abs(cell - mark).max() <= 1
            assert np.sqrt(cell_area) == pytest.approx(np.sqrt(mark_area), abs=2)
            page.mouse.move(*(middle - reach + mark + (box["x"], box["y"])))
            expect(page.locator("#tooltip")).to_contain_text(f"at {224 * column}, {224 * row}")
            page.mouse.move(0, 0)


def test_overlay_controls_ask_nothing_of_the_server(page, view, banded_slide):
    view(banded_slide)
    page.locator("#opacity input[type=range]").fill("100")
    page.get_by_label("Fade when zoomed in").uncheck()
    page.keyboard.press("t")
    expect(page.locator("#slide-card")).to_contain_text("0.68 mm²")
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.locator("#layers").get_by_text("Prototypes").click()
    page.locator("#legend .prototype").nth(1).click()

    def painted():
        shown = stage_pixels(page)
        return [(np.abs(shown - c).max(axis=2) < 3).mean() > 0.05 for c in legend_colours(page)]

    assert painted() == [False, True, False]
    page.keyboard.press("Escape")
    assert painted() == [True, True, True]
    page.keyboard.press("c")
    assert painted() == [False, False, False]
    polls = r"/status|/worklist|/annotations\?after="
    assert not [url for url in asked if not re.search(f"{polls}|/patches/", url)]


def test_an_example_flies_to_its_place_and_a_link_brings_it_back(
    page, view, banded_slide, tmp_path
):
    view(banded_slide, planted.write_slide(tmp_path / "second.svs", planted.bands(2, 3)))
    page.locator("#legend .prototype").nth(2).click()
    example = page.locator("#examples img").first
    x, y = map(int, re.findall(r"\d+", example.get_attribute("alt")))
    example.click()
    page.keyboard.press("r")
    page.keyboard.press("4")
    expected = {"x": x + 112, "y": y + 112, "scale": 0.5, "degrees": 90}
    expect(page).to_have_url(re.compile(r"_0\.5_90.*only=3"))
    page.reload()
    expect(page.locator("#legend .prototype").nth(2)).to_have_attribute("aria-pressed", "true")
    settle(page)
    assert on_stage(page, "return stage.view()") == pytest.approx(expected, abs=0.01)
    expect(page.locator("#scale-bar")).to_have_text("100 µm")
    assert page.locator("#scale-bar div").bounding_box()["width"] == pytest.approx(100, abs=0.5)

    page.keyboard.press("n")
    expect(page.locator("#legend .basis")).to_contain_text("6 patches")
    expect(page).to_have_url(re.compile("only=3"))
    page.click("#to-slides")
    page.get_by_role("searchbox").fill("BAND")
    expect(page.locator(".worklist td a")).to_have_text(["banded"])
    expect(page.locator(".mix span")).to_have_count(3)


def test_the_colour_profile_is_applied_once_and_can_be_switched_off(page, view, tmp_path):
    profile, stored = slide_files.swapped_profile(), (200, 120, 170)
    write_svs(tmp_path / "icc.svs", np.full((900, 900, 3), stored, np.uint8), mpp=0.5, icc=profile)
    view(tmp_path / "icc.svs")
    page.keyboard.press("o")
    assert np.abs(stage_pixels(page)[350, 400] - stored[::-1]).max() <= 3
    page.get_by_label("colour profile").uncheck()
    settle(page)
    assert np.abs(stage_pixels(page)[350, 400] - stored).max() <= 3


def test_a_damaged_tile_shows_as_unreadable(page, view, tmp_path):
    path = planted.write_slide(tmp_path / "scratched.svs")
    slide_files.damage(path, page=0, column=3, row=3)
    view(path)
    page.keyboard.press("o")
    set_view(page, x=896, y=860, scale=1)
    shown = stage_pixels(page)
    assert shown[361, 413].max() < 110
    assert np.abs(shown[340:380, 600:680].mean(axis=(0, 1)) - planted.COLOURS[1]).max() < 15
    expect(page.locator("#analysis")).to_contain_text("4 patches are damaged")
    page.errors[:] = [error for error in page.errors if "422" not in error]
