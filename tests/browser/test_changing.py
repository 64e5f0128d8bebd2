"""The page over files that change, over a long worklist, and over odd slides."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import expect

from core.pipeline.analyse import analyse
from core.results.maps import finished_summaries
from tests import planted, slide_files
from tests.browser.looking import on_stage, settle
from tests.browser.serving import serving

EVEN_ATTENTION = """async () => {
  const { scene } = await import("./assets/app/viewer/scene.mjs");
  const { HEAT } = await import("./assets/app/viewer/heat.mjs");
  const shown = { model: scene.model, map: scene.map };
  scene.model = { training: { scales: { attention: Array(101).fill(1.01) } } };
  scene.map = { attention: [0.99 / 3, 1 / 3, 1.01 / 3], summary: { analysed: 3 } };
  const { value, place } = HEAT.attention.scale();
  Object.assign(scene, shown);
  return [0, 1, 2].map((patch) => place(value(patch)));
}"""


def test_a_slide_goes_and_is_replaced_under_the_page(page, engine, add, models, model, tmp_path):
    path = planted.write_slide(tmp_path / "case.svs", planted.bands(2, 3))
    analyse(engine, slide := add(path), model)
    tissue = slide_files.texture(512, 512)
    bounded = add(slide_files.write_mrxs(tmp_path / "m.mrxs", tissue, corner=(9, 12), across=16))
    engine.study.set("model", model.reference)
    with serving(engine.study.folder, models.folder) as server:
        page.goto(server.link.replace("/?", f"/viewer?slide={slide.id}&"))
        expect(page.locator("#legend .basis")).to_contain_text("6 patches")
        assert page.evaluate(EVEN_ATTENTION) == pytest.approx([0.5] * 3, abs=0.01)
        path.unlink()
        page.reload()
        expect(page.locator("#analysis")).to_contain_text("file is missing")
        expect(page.locator("#legend .basis")).to_contain_text("6 patches")

        shutil.move(planted.write_slide(tmp_path / "other.svs", planted.bands(3, 3)), path)
        expect(page.locator("#stage-message")).to_contain_text("replaced by another")
        expect(page.locator("#legend .basis")).to_be_hidden()
        page.get_by_role("link", name="Go to the slides").click()
        page.locator(".worklist td a", has_text="case").click()
        expect(page.locator("#legend .basis")).to_contain_text("9 patches")

        page.goto(f"{server.url}/viewer?slide={bounded.id}")
        expect(page).to_have_title("m · Morphoscope")
        settle(page)
        view = on_stage(page, "return stage.view()")
        assert (view["x"], view["y"]) == pytest.approx((10 * 256, 13 * 256), abs=1)
        assert view["scale"] > 1
    page.errors[:] = [error for error in page.errors if "status of 4" not in error]


def test_a_thousand_slides_are_searched_and_sorted_by_share(
    page, engine, add, models, model, tmp_path
):
    analyse(engine, add(planted.write_slide(tmp_path / "a.svs", planted.bands(2, 3))), model)
    study, shares = engine.study, np.random.default_rng(0).permutation(1000) / 1000
    [key] = finished_summaries(study, model)
    with study.database.transaction():
        for number, share in enumerate(shares.tolist()):
            study.database.run(
                """INSERT INTO results SELECT model_id, ?, json_set(summary, '$.shares', json(?))
                   FROM results WHERE key = ?""",
                study.slides.record_imageless(f"case {number:03}").result_key,
                *(str([1 - share, share, 0]), key),
            )
    study.set("model", model.reference)
    with serving(study.folder, models.folder) as server:
        page.goto(server.link)
        names = page.locator(".worklist td a")
        page.get_by_role("searchbox").fill("case 731")
        expect(names).to_have_count(1)
        expect(names).to_contain_text("case 731")
        page.get_by_role("searchbox").fill("")
        page.get_by_title("Sort by Prototype 2").click()
        expect(names.first).to_contain_text(f"case {shares.argmax():03}")
        assert [int(name[-3:]) for name in names.all_inner_texts()[:5]] == [
            *np.argsort(-shares)[:5]
        ]
