import re

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from core.demo.cohort import cohort, write_case
from core.demo.svs import write_svs
from core.ihc.manual import given_points
from core.ihc.transform import read_registration
from core.slides.pixels import read_overview
from tests import planted
from tests.browser.looking import on_stage, set_view, settle
from tests.browser.serving import serving
from tests.serving import until

PANE = "(await import('./assets/app/ihc/start.mjs')).panes[0].stage"
STILL = f"""const pane = {PANE};
    for (let still = 0; still < 3; ) {{
      await new Promise(requestAnimationFrame);
      still = stage.osd.isAnimating() || pane.osd.isAnimating() ? 0 : still + 1;
    }}
    return [stage.view(), pane.view()];"""


def middle_of(page, selector):
    shot = page.locator(selector).screenshot(style=".floating, .cross { visibility: hidden }")
    return middle(cv2.imdecode(np.frombuffer(shot, np.uint8), cv2.IMREAD_GRAYSCALE))


def middle(grey):
    return cv2.GaussianBlur(
        cv2.getRectSubPix(grey, (300, 300), (grey.shape[1] / 2, grey.shape[0] / 2)), (0, 0), 3
    )


def likeness(one, other):
    return np.corrcoef(one.ravel(), other.ravel())[0, 1]


def test_a_mirrored_section_is_paired_aligned_and_stays_linked(page, tmp_path, study, add):
    he = add(write_case(cohort()[2], tmp_path).rename(tmp_path / "case_HE.svs"))
    pixels = read_overview(he.info, 2).rgb[:, ::-1, ::-1]
    side = round(np.hypot(*pixels.shape[:2]))
    turn = cv2.getRotationMatrix2D((pixels.shape[1] / 2, pixels.shape[0] / 2), 37, 1)
    turn[:, 2] += (side - np.array(pixels.shape[1::-1])) / 2
    write_svs(
        tmp_path / "case_Ki67.svs",
        cv2.warpAffine(pixels, turn, (side, side), borderValue=(243,) * 3),
        mpp=1.0,
    )
    ihc = add(tmp_path / "case_Ki67.svs")
    with serving(study.folder, tmp_path / "models") as server:
        page.goto(server.link.replace("/?", f"/viewer?slide={he.id}&"))
        page.get_by_role("button", name="Pair them").click()
        expect(page.locator("#sections").get_by_role("button", name="Blend")).to_be_visible()
        expect(page.get_by_role("button", name="Next")).to_be_disabled()
        registration, random = read_registration(study, he, ihc), np.random.default_rng(0)
        centre = {"x": he.info.width / 2, "y": he.info.height / 2, "scale": 0.5}

        def check():
            main, pane = on_stage(page, STILL)
            expected = registration.to_ihc(np.array([[main["x"], main["y"]]]))[0]
            assert np.hypot(*(expected - (pane["x"], pane["y"]))) * pane["scale"] <= 2
            assert he.mpp / main["scale"] == pytest.approx(ihc.mpp / pane["scale"], rel=1e-3)

        for move in range(200):
            if move % 20 == 0:
                page.keyboard.press("r")
                set_view(page, **centre, degrees=float(random.uniform(0, 360)))
            start = np.array([random.choice([430.0, 840.0]), 400])
            page.mouse.move(*start)
            if random.random() < 0.3:
                page.mouse.wheel(0, float(random.choice([-100, 100])))
            else:
                page.mouse.down()
                page.mouse.move(*(start + random.uniform(-60, 60, 2)))
                page.mouse.up()
            if move % 10 == 9:
                check()

        set_view(page, **centre, degrees=20)
        expect(page).to_have_url(re.compile(r"_0\.5_20"))
        page.reload()
        expect(page.locator(".caption").first).to_contain_text("Ki67")
        settle(page)
        until(
            lambda: (
                likeness(middle_of(page, "#stage"), middle_of(page, ".pane-stage >> nth=0")) > 0.8
            ),
            30,
        )
        check()

        with page.expect_download() as saving:
            page.get_by_role("button", name="Save PNG").click()
        saved = cv2.imread(saving.value.path(), cv2.IMREAD_GRAYSCALE)
        pane = page.locator(".pane-stage").first.bounding_box()
        right = saved[: round(pane["height"]), -round(pane["width"]) :]
        assert likeness(middle(right), middle_of(page, ".pane-stage >> nth=0")) > 0.99
        page.keyboard.press("w")
        assert page.locator(".pane-stage").first.bounding_box()["width"] > 680
        page.get_by_role("button", name="Wide").click()
        check()
        settle(page)

        alone = middle_of(page, "#stage")
        page.get_by_role("button", name="Blend").click()
        page.get_by_role("slider", name="Blend").fill("100")
        expect(page.locator("#panes")).to_be_hidden()
        until(lambda: 0.8 < likeness(alone, middle_of(page, "#stage-area")) < 0.9999, 30)


def test_an_unrelated_section_transfers_nothing_until_points_are_clicked(
    page, tmp_path, study, add
):
    he = add(write_case(cohort()[2], tmp_path))
    study.slides.describe([he.id], patient="P")
    with serving(study.folder, tmp_path / "models") as server:
        with page.expect_response(re.compile("/sections")):
            page.goto(server.link.replace("/?", f"/viewer?slide={he.id}&"))
        # The section comes while its H&E is open.
        ihc = add(planted.write_slide(tmp_path / "other.svs"))
        study.slides.describe([ihc.id], patient="P", stain="ER")
        page.locator("#sections").get_by_role("button", name="ER").click()
        expect(page.locator("#sections")).to_contain_text("nothing is transferred")
        expect(page.get_by_role("button", name="Blend")).to_have_count(0)
        before = on_stage(page, STILL)[1]
        page.keyboard.press("4")
        assert on_stage(page, STILL)[1] == before
        page.keyboard.press("0")
        settle(page)

        page.get_by_role("button", name="Match points by hand").click()
        for x, y in [(100, 300), (300, 320), (180, 450)]:
            for pane in ("#stage", ".pane-stage >> nth=0"):
                page.locator(pane).click(position={"x": x, "y": y})
        page.get_by_role("button", name="Align", exact=True).click()
        expect(page.get_by_role("button", name="Automatic")).to_be_visible()
        pairs = np.array(given_points(study, he, ihc))
        assert read_registration(study, he, ihc).to_ihc(pairs[:, :2]) == pytest.approx(
            pairs[:, 2:], abs=0.5
        )
        set_view(page, x=pairs[0, 0], y=pairs[0, 1])
        pane = on_stage(page, STILL)[1]
        assert (pane["x"], pane["y"]) == pytest.approx(pairs[0, 2:], abs=1)

        # A slide without a section opens fitted to the room that the pane leaves behind.
        add(planted.write_slide(tmp_path / "zebra.svs"))
        expect(page.get_by_role("button", name="Next")).to_be_enabled()
        page.keyboard.press("n")
        expect(page.locator("#slide-card h1")).to_have_text("zebra")
        settle(page)
        opened = on_stage(page, "return stage.view()")
        assert on_stage(page, "stage.fit(true); return stage.view()") == pytest.approx(opened)
