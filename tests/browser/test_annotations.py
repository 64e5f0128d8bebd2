import json
import math

import numpy as np
import pytest
import shapely
from playwright.sync_api import expect
from shapely.geometry import shape

from core.pipeline.analyse import analyse
from core.study.annotations import annotations_of
from tests.browser.looking import set_view, settle, stage_pixels
from tests.browser.serving import serving
from tests.serving import until
from tests.test_annotations import AWKWARD, LINE, amend, draw
from tests.test_geojson import RING, feature


class Hand:
    """Points at level-0 pixels, by its own arithmetic."""

    def __init__(self, page, **view):
        self.mouse, self.view, self.box = page.mouse, view, page.locator("#stage").bounding_box()
        set_view(page, **view)

    def on_stage(self, x, y):
        turn = self.view["scale"] * np.exp(1j * math.radians(self.view["degrees"]))
        at = complex(x - self.view["x"], y - self.view["y"]) * turn
        return at.real + self.box["width"] / 2, at.imag + self.box["height"] / 2

    def at(self, x, y):
        return np.add(self.on_stage(x, y), (self.box["x"], self.box["y"])).tolist()

    def drag(self, first, *rest):
        self.mouse.move(*self.at(*first))
        self.mouse.down()
        for point in rest:
            self.mouse.move(*self.at(*point), steps=2)
        self.mouse.up()

    def click(self, *points):
        for point in points:
            self.mouse.click(*self.at(*point))


@pytest.fixture
def opened(page, engine, add, models, model, banded_slide):
    slide = add(banded_slide)
    analyse(engine, slide, model)
    engine.study.set("model", model.reference)
    with serving(engine.study.folder, models.folder) as server:
        page.goto(server.link.replace("/?", f"/viewer?slide={slide.id}&"))
        expect(page.locator("#legend .prototype")).to_have_count(3)
        settle(page)
        yield slide


def test_drawing_measuring_and_excluding_on_a_turned_slide(page, study, opened):
    def stored(count):
        def found():
            return len(every := annotations_of(study, opened.id)) == count and every

        until(found)
        expect(page.locator(".tool-bar [role=status]")).to_have_text("Saved")
        return shape(found()[-1].geometry)

    size, card = page.locator(".annotation .size"), page.locator(".annotation")
    hand = Hand(page, x=700, y=900, scale=0.25, degrees=37)
    page.keyboard.press("l")
    hand.drag((900, 600), (1500, 1400))
    assert shapely.get_coordinates(stored(1)) == pytest.approx(
        np.array([(900, 600), (1500, 1400)]), abs=4
    )
    assert float(size.inner_text().removesuffix(" µm")) == pytest.approx(500, abs=3)

    unscaled = """async (line) =>
        (await import('./assets/app/annotations/shapes.mjs')).sizeText(line, null)"""
    assert page.evaluate(unscaled, LINE) == "50.0 px"

    page.keyboard.press("q")
    hand.click((800, 700), (1700, 800))
    corners = np.array([hand.on_stage(*xy) for xy in shapely.get_coordinates(stored(2))])
    assert np.abs(np.diff(corners, axis=0)).min(axis=1).max() < 0.1
    assert float(size.inner_text().removesuffix(" mm²")) == pytest.approx(
        stored(2).area / 4e6, rel=0.005
    )
    hand.drag((1700, 800), (1800, 700))
    reshaped = stored(2)
    assert reshaped.area == pytest.approx(reshaped.oriented_envelope.area, rel=1e-4)
    assert reshaped.centroid.coords[0] == pytest.approx((1300, 700), abs=4)
    page.keyboard.press("Delete")
    stored(1)
    page.keyboard.press("Control+z")
    assert stored(2) == reshaped

    page.keyboard.press("g")
    hand.click((900, 900), (1000, 900), (1000, 1000))
    page.keyboard.press("Escape")
    page.keyboard.press("g")
    hand.drag((900, 1400), (1300, 1400), (900, 1600), (1300, 1600))
    assert stored(3).area == pytest.approx(40_000, rel=0.05)

    page.keyboard.press("g")
    hand.click((672, 448), (1568, 448), (1568, 896))
    page.mouse.dblclick(*hand.at(672, 896))
    assert len(stored(4).exterior.coords) == 5
    expect(card.locator("th").first).to_have_text("8 patches")
    expect(card.locator("td:nth-child(2)")).to_have_text(["75%", "25%"])
    minor = card.locator("td:first-child").last.inner_text()
    hand.drag((1120, 672), (1344, 672))
    expect(card.locator("td:first-child").last).not_to_have_text(minor)
    assert stored(4).bounds == pytest.approx((896, 448, 1792, 896), abs=6)

    page.get_by_role("button", name="Exclude", exact=True).click()
    expect(page.locator("#legend .basis")).to_contain_text("46 patches")
    page.keyboard.press("o")
    page.keyboard.press("h")
    x, y = map(round, hand.on_stage(1200, 560))
    hatched = stage_pixels(page)[y - 8 : y + 8, x - 8 : x + 8].mean()
    hand.click((1700, 850))
    page.get_by_role("button", name="Restore").click()
    expect(page.locator("#legend .basis")).to_contain_text("54 patches")
    assert hatched < 0.8 * stage_pixels(page)[y - 8 : y + 8, x - 8 : x + 8].mean()


def test_nothing_is_lost_to_an_outage_a_colleague_or_qupath(page, study, opened, tmp_path):
    theirs = draw(study, opened, shapely.box(1800, 300, 2000, 500), name="Fold")
    rows, note = page.locator(".annotation-list button"), page.get_by_label("Annotation note")
    rows.click()
    settle(page)
    page.route("**/api/slides/*/annotations/*", lambda route: route.abort())
    note.fill(AWKWARD)
    amend(study, opened, theirs, note="Ann's view")
    hand = Hand(page, x=700, y=900, scale=0.3, degrees=0)
    page.get_by_role("button", name="Ruler").click()
    hand.drag((900, 900), (1300, 1200))
    expect(page.locator("#tools .error")).to_contain_text("Not saved")
    page.on("dialog", lambda dialog: dialog.accept())
    page.reload()
    expect(rows).to_have_count(2)
    assert len(annotations_of(study, opened.id)) == 1

    page.unroute("**/api/slides/*/annotations/*")
    expect(page.locator(".tool-bar [role=status]")).to_have_text("Saved")
    assert [one.note for one in annotations_of(study, opened.id)] == [AWKWARD, ""]
    rows.first.click()
    expect(page.locator(".annotation .note")).to_contain_text("Two people")
    expect(page.locator(".version .description")).to_have_text([AWKWARD, "Ann's view", ""])
    page.get_by_role("button", name="Use this").first.click()
    expect(note).to_have_value("Ann's view")
    expect(page.locator(".annotation .note")).to_have_count(0)

    with page.expect_download() as download:
        page.locator("#annotations").get_by_role("button", name="Export").click()
    assert download.value.suggested_filename == "banded.geojson"
    features = json.loads(download.value.path().read_bytes())["features"]
    (tmp_path / "back.geojson").write_text(json.dumps([*features, feature(RING, name=AWKWARD)]))
    page.locator("#annotations input[type=file]").set_input_files(tmp_path / "back.geojson")
    expect(page.locator("#annotations")).to_contain_text("1 added, 0 updated, 2 here already")
    expect(page.locator("#annotations")).to_contain_text("prototype regions left out: 3")
    expect(rows.last).to_have_text(f"{AWKWARD}0.150 mm²")
    rows.last.click()
    expect(page.locator(".annotation th").first).to_have_text("8 patches")
