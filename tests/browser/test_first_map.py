import re
import shutil

import numpy as np
from playwright.sync_api import expect

from tests import planted
from tests.browser.looking import legend_colours, on_stage, settle, stage_pixels
from tests.serving import serving


def test_from_an_empty_study_to_a_map(page, tmp_path, study, encoder, banded_slide):
    folder = tmp_path / "scans"
    (folder / "batch 1").mkdir(parents=True)
    shutil.copy(banded_slide, folder / "batch 1" / "a&b 'one'.svs")
    planted.write_slide(folder / "case_Ki67.svs", planted.bands(2, 3))
    (folder / "empty.svs").touch()
    with serving(study.folder, tmp_path / "models") as server:
        page.goto(server.link)
        page.locator("#worklist").get_by_role("button", name="Add slides").click()
        expect(page.locator("#add-path")).not_to_be_empty()
        page.fill("#add-path", str(tmp_path / "nowhere"))
        page.click("#add-go")
        expect(page.locator("#add-error")).to_contain_text("nowhere")
        page.fill("#add-path", str(tmp_path / "sca"))
        page.get_by_role("button", name="scans/").click()
        expect(page.locator("#add-path")).to_have_value(str(folder))
        page.click("#add-go")
        expect(page.locator("#worklist-notices")).to_contain_text("empty.svs")

        page.click("#find-patterns")
        expect(page.locator("#discover-slides input:checked")).to_have_count(1)
        page.get_by_text("Another", exact=True).click()
        page.fill("#discover-own", str(tmp_path / "no-encoder"))
        page.click("#discover-go")
        page.locator("#analysis").get_by_role("button", name="Choose again").click()
        page.get_by_text("Another", exact=True).click()
        page.fill("#discover-own", encoder)
        page.fill("#discover-count", "3")
        page.click("#discover-go")

        expect(page.locator("#legend .basis")).to_contain_text("54 patches of 112 µm")
        expect(page.locator("#slide-card h1")).to_have_text("a&b 'one'")
        expect(page.locator("#legend .share")).to_have_text(["33%"] * 3)
        assert [slide.stain for slide in study.slides.all()] == ["H&E", "Ki67"]

        page.locator("#opacity input[type=range]").fill("100")
        page.get_by_label("Fade when zoomed in").uncheck()
        settle(page)
        shown, colours = stage_pixels(page), legend_colours(page)
        middle = shown[shown.shape[0] // 2]
        found = [(np.abs(middle - colour).max(axis=1) < 3).sum() for colour in colours]
        band_px = 3 * 224 * on_stage(page, "return stage.view().scale")
        assert np.abs(np.array(found) - band_px).max() < 2
        expect(page).to_have_url(re.compile("opacity=100"))


def test_a_missing_pixel_size_is_asked_for(page, tmp_path, study, models):
    slide = planted.write_slide(tmp_path / "unscaled.svs", planted.bands(2, 3), mpp=None)
    study.set("model", "bands@1")
    with serving(study.folder, models.folder, slide) as server:
        page.goto(server.link)
        page.get_by_role("link", name="unscaled").click()
        expect(page.locator("#scale-bar")).to_contain_text("px")
        page.locator("#analysis").get_by_role("button", name="Enter pixel size").click()
        expect(page.locator("#details-title")).to_have_text("unscaled")
        page.fill("#details-mpp", "500")
        page.click("#details-go")
        expect(page.locator("#details-error")).to_contain_text("not a usable pixel size")
        page.fill("#details-mpp", "0,5")
        page.keyboard.press("Enter")
        expect(page.locator("#legend .basis")).to_contain_text("6 patches of 112 µm")
        expect(page.locator("#scale-bar")).to_contain_text("µm")
