import io
import re

import h5py
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from scipy.stats import spearmanr

from core.demo.svs import write_svs
from core.ihc.manual import align_by_points
from core.results.maps import MapFiles
from tests import planted
from tests.browser.looking import on_stage, settle, stage_pixels
from tests.browser.serving import serving
from tests.cohorts import patients, write_cohort

POSITIVE = "<b>Pos</b>"


def test_from_a_label_table_to_a_heatmap(page, tmp_path, study, models, run, add):
    lines = ["Patient;Slide;Marker"]
    (tmp_path / "scans").mkdir()
    for number in range(15):
        kinds = planted.bands(2, 3)
        # The third kind marks the positives. One slide is wrongly labelled, and one is not at all.
        kinds[kinds == 2] = 2 if number % 2 == 0 else 0
        planted.write_slide(tmp_path / "scans" / f"{number:03}.svs", kinds, seed=number)
        label = "NA" if number == 14 else POSITIVE if number % 2 == 0 or number == 1 else "Neg"
        lines.append(f"P{number};{number:03};{label}")
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    study.set("model", "bands@1")
    with serving(study.folder, models.folder, tmp_path / "scans") as server:
        page.goto(server.link)
        page.click("#to-models")
        expect(page.locator("#evaluation")).to_contain_text("No EGFR or ER model comes with")
        page.set_input_files("#label-files", tmp_path / "labels.csv")
        expect(page.locator(".targets")).to_contain_text(f"{POSITIVE} 8 · Neg 6")
        page.click("#train")
        page.select_option("#train-positive", POSITIVE)
        page.select_option("#train-negative", "Neg")
        page.click("#train-go")
        expect(page.locator("#evaluation h1")).to_contain_text("Marker", timeout=180_000)
        expect(page.locator("#evaluation .main-svg .trace").first).to_be_attached()
        expect(page.locator("#evaluation .legendtext", has_text=POSITIVE)).to_have_count(2)
        page.locator(".errors").get_by_role("link", name=re.compile(r"^P1 ")).click()
        expect(page.locator("#call")).to_contain_text("This patient was in the training set")
        expect(page.locator("#call")).to_contain_text("Scored while held out")

        page.goto(f"{server.url}/viewer?slide={server.slide_id('014')}&opacity=100")
        expect(page.locator("#call")).to_contain_text(f"favours {POSITIVE}")
        expect(page.locator("#call")).to_contain_text("not seen in training")
        [row] = run("predict", "Marker", "014", "--json").json
        expect(page.locator(".headline b")).to_have_text(f"{row['probability']:.2f}")
        shown = [
            float(text.replace("−", "-")) for text in page.locator(".evidence").all_inner_texts()
        ]
        sums = [*(one["evidence"] for one in row["prototypes"]), row["baseline"], row["logit"]]
        assert shown == pytest.approx(sums, abs=0.0051)

        page.get_by_label("Fade when zoomed in").uncheck()
        page.locator("#layers").get_by_text("Prediction").click()
        expect(page.locator("#colour-bar")).to_contain_text(f"Probability of {POSITIVE}")
        expect(page.locator("#colour-bar .spread span")).to_have_text(["0", "0.5", "1"])
        settle(page)
        x, y = on_stage(
            page,
            "const p = stage.screenFromSlide().transformPoint(given); return [p.x, p.y]",
            {"x": 780, "y": 330},
        )
        red, _, blue = stage_pixels(page)[round(y), round(x)]
        assert red > blue + 80
        assert stage_pixels(page)[5, 5].min() > 225
        page.locator("#stage").hover(position={"x": x, "y": y})
        expect(page.locator("#tooltip")).to_contain_text(
            re.compile(r"Attention .*percentile.*Evidence \+")
        )
        said = re.search(
            r"Evidence \+([\d.]+).*one of (\d+) patches, it adds ([\d.]+)",
            page.locator("#tooltip").text_content(),
        )
        assert float(said[1]) / int(said[2]) == pytest.approx(float(said[3]), rel=0.06)
        assert "672" in page.locator("#examples img").first.get_attribute("alt")

        page.keyboard.press("a")
        took_part = "attention" in models.find("Marker").training["heads"]
        expect(page.locator("#colour-bar")).to_contain_text("Where the model looked")
        assert ("no part in the call" in page.locator("#colour-bar").inner_text()) != took_part
        page.get_by_label("Threshold").fill("99")
        assert np.ptp(stage_pixels(page), axis=2).max() < 10

        see_concordance(page, server, study, models.find("Marker"), add, tmp_path)


def see_concordance(page, server, study, model, add, folder):
    """The section is brown exactly where the H&E has the kind that marks the positives."""
    kinds = planted.bands()
    stained = np.array([(150, 160, 210), (150, 160, 210), (110, 70, 35), (243, 243, 243)], np.uint8)
    write_svs(folder / "er.svs", stained[kinds].repeat(224, 0).repeat(224, 1), mpp=0.5)
    he, section = add(planted.write_slide(folder / "he.svs", kinds)), add(folder / "er.svs")
    study.slides.describe([he.id, section.id], patient="With IHC")
    study.slides.describe([section.id], stain="ER")
    align_by_points(study, he, section, np.tile([[0.0, 0], [2000, 0], [0, 1500]], 2))
    page.goto(f"{server.url}/viewer?slide={he.id}")
    page.locator("#sections").get_by_role("button", name="ER").click()
    panel = page.locator("#concordance")
    expect(panel).to_contain_text("54 of 54 patches are matched. Mean DAB-positive share: 33%")
    arrays = MapFiles(study, model, he).read_finished().arrays
    brown = planted.kind_at(kinds, arrays["xy"]) == 2
    for measure in ("attention", "prediction"):
        shown = panel.get_by_role("button", name=measure).locator(".rho").inner_text()
        expected = spearmanr(arrays[measure], brown).statistic
        assert float(shown.replace("−", "-")) == pytest.approx(expected, abs=0.1)
    assert expected > 0.7
    with page.context.expect_page() as opening:
        page.get_by_role("link", name="Report", exact=True).click()
    shot = opening.value.locator("#section-1 img").screenshot()
    pixels = np.asarray(Image.open(io.BytesIO(shot)).convert("RGB").resize((110, 80)), int)
    assert np.abs(pixels[40, [25, 85]] - stained[[0, 2]]).max() < 15


def test_a_slide_with_features_only_is_scored_and_says_why_it_has_no_map(
    page, tmp_path, study, run
):
    table = write_cohort(tmp_path / "in", *patients(12, rows=20, shift=3), slides_each=2)
    run("import-features", table.parent / "features", "--encoder", "made-up")
    run("labels", table)
    run("train", "m", "--target", "marker", "--positive", "Pos", "--head", "linear")
    with serving(study.folder, tmp_path / "models") as server:
        page.goto(server.link)
        page.get_by_role("link", name="secret-0-1").click()
        expect(page.locator("#stage-message")).to_contain_text("only by its imported features")
        expect(page.locator("#call .patient")).to_contain_text(
            re.compile("2 slides: .* favours Pos")
        )
        page.click("#to-slides")
        expect(page.locator(".worklist tr", has_text="secret-0-0")).to_contain_text("Patient")


def test_imported_patches_off_the_lattice_are_drawn_where_they_lie(
    page, tmp_path, study, run, banded_slide
):
    xy = np.array(
        [(x, y) for x in range(230, 1000, 200) for y in range(240, 1300, 200)] + [(1517, 633)]
    )
    (tmp_path / "in").mkdir()
    with h5py.File(tmp_path / "in" / "banded.h5", "w") as file:
        file["features"], file["coords"] = patients(1, rows=len(xy))[0][0], xy
        file["coords"].attrs["patch_size_level0"] = 200
    run("add", banded_slide)
    run("import-features", tmp_path / "in", "--encoder", "made-up")
    run("discover", "m", "--prototypes", 2)
    with serving(study.folder, tmp_path / "models") as server:
        page.goto(
            server.link.replace(
                "/?", f"/viewer?slide={server.slide_id('banded')}&opacity=100&view=1617_733_1_0&"
            )
        )
        expect(page.locator("#legend .basis")).to_contain_text("25 patches")
        page.get_by_label("Fade when zoomed in").uncheck()
        settle(page)
        coloured = np.ptp(stage_pixels(page), axis=2) > 60
        middle = np.array(coloured.shape) / 2
        assert np.argwhere(coloured).min(0) == pytest.approx(middle - 100, abs=1)
        assert np.argwhere(coloured).max(0) == pytest.approx(middle + 99, abs=1)
