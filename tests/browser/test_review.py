import re

import numpy as np
import pytest
from playwright.sync_api import expect

from core.results.models import Models
from core.study.reviews import reviews_of
from tests import planted
from tests.browser.looking import on_stage, set_view, settle, stage_pixels
from tests.browser.serving import serving
from tests.serving import until

COMMENT = "<script>alert('x')</script> 壊死 =SUM(A1)"


@pytest.fixture
def desk(page, tmp_path, study, models, run):
    """Twelve analysed slides, of which the even ones are positive."""
    lines = ["slide,patient,marker"]
    (tmp_path / "scans").mkdir()
    for number in range(12):
        kinds = planted.bands(2, 3)
        kinds[kinds == 2] = 0 if number % 2 else 2
        planted.write_slide(tmp_path / "scans" / f"s{number}.svs", kinds, seed=number)
        lines.append(f"s{number},P{number},{'Neg' if number % 2 else 'Pos'}")
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    run("add", tmp_path / "scans")
    run("labels", tmp_path / "labels.csv")
    run("train", "bands", "--target", "marker", "--positive", "Pos", "--head", "linear")
    run("predict", "bands")
    with serving(study.folder, models.folder) as server:
        page.goto(server.link)
        yield server


def test_three_slides_by_keyboard_and_then_one_blind(page, desk, study, tmp_path):
    # Set up long before it holds a request, so that none can slip past it.
    holding, held = [], []
    page.route(
        re.compile(r"/api/slides/\w+$"),
        lambda route: held.append(route) if holding and holding.pop() else route.continue_(),
    )
    page.get_by_label("Call", exact=True).select_option("positive")
    page.get_by_label("Review", exact=True).select_option("open")
    expect(page.locator("#worklist-count")).to_have_text("6 of 12 slides")
    page.get_by_role("link", name="s0").click()
    expect(page.locator(".headline")).to_contain_text("favours Pos")
    page.keyboard.press("e")
    for name, key, verdict in [
        ("s0", "y", "Agree"),
        ("s2", "x", "Disagree"),
        ("s4", "u", "Unsure"),
    ]:
        expect(page.locator("#slide-card h1")).to_have_text(name)
        expect(page.locator("#colour-bar")).to_be_visible()
        expect(page.locator("#colour-bar")).to_contain_text("Evidence")
        expect(page.get_by_label("Comment")).to_be_enabled()
        page.keyboard.press(key)
        expect(page.locator("#review [aria-pressed=true]")).to_contain_text(verdict)
        if name == "s2":
            page.route("**/reviews?*", lambda route: route.abort(), times=1)
            page.keyboard.press("m")
            page.keyboard.type(COMMENT)
            page.keyboard.press("Escape")
            expect(page.locator("#review")).to_contain_text("Not saved; the draft is kept")
        page.keyboard.press("n")
    expect(page.locator("#slide-card h1")).to_have_text("s6")
    page.keyboard.press("b")
    expect(page.locator("#slide-card h1")).to_have_text("s4")
    expect(page.locator("#review [aria-pressed=true]")).to_contain_text("Unsure")
    # A verdict while the next slide is still on its way must not land on this one.
    holding.append(True)
    page.keyboard.press("n")
    page.keyboard.press("y")
    until(lambda: page.title() and held)[0].continue_()
    page.click("#to-slides")
    expect(page.locator(".worklist td a")).to_have_text(["s6", "s8", "s10"])
    model = Models(tmp_path / "models").find("bands")
    until(lambda: page.title() and any(one.comment for one in reviews_of(study, model.id)))
    saved = {
        study.slides.get(one.slide_id).name: (one.verdict, one.comment)
        for one in reviews_of(study, model.id)
    }
    assert saved == {"s0": ("agree", ""), "s2": ("disagree", COMMENT), "s4": ("unsure", "")}

    page.get_by_label("Call", exact=True).select_option("")
    page.get_by_label("Blind mode").check()
    expect(page.get_by_text("Hidden: read it first")).to_have_count(9)
    assert not re.search("Pos|Neg", page.locator(".worklist tbody").inner_text())
    page.get_by_role("link", name="s3").click()
    expect(page.locator("#review")).to_contain_text("Your own reading of marker")
    expect(page.locator("#call, #legend, #examples")).to_have_text([""] * 3)
    expect(page.locator("#colour-bar")).to_be_hidden()
    page.keyboard.press("7")
    expect(page.locator(".headline")).to_contain_text("favours Neg")
    expect(page.locator("#review")).to_contain_text("Your blind reading: Pos")


def test_similar_patches_lead_to_other_patients_and_saved_views_lead_back(page, desk):
    page.goto(f"{desk.url}/viewer?slide={desk.slide_id('s0')}&view=784_336_1_30&layer=prototypes")
    expect(page.locator("#legend .prototype")).to_have_count(3)
    settle(page)
    page.keyboard.press("s")
    page.locator("#stage").click()
    expect(page.locator("#examples a")).to_have_count(11)
    expect(page.locator("#colour-bar")).to_contain_text("Similarity")
    page.locator("#views").get_by_role("button", name="Save").click()
    page.keyboard.type("The marker")
    page.keyboard.press("Enter")
    expect(page.locator("#views")).to_contain_text("The marker")
    page.locator("#examples a").first.click()
    expect(page.locator("#slide-card h1")).to_have_text(re.compile("^s(2|4|6|8|10)$"))
    settle(page)
    assert on_stage(page, "return stage.view().x") == pytest.approx(784)

    page.keyboard.press("v")
    expect(page.locator("#slide-card h1")).to_have_text("s0")
    settle(page)
    expected = {"x": 784, "y": 336, "scale": 1, "degrees": 30}
    assert on_stage(page, "return stage.view()") == pytest.approx(expected, abs=0.01)

    see_finer_cells(page)


def see_finer_cells(page):
    """In the first band's patch, from x = 224, only the last third sees into the next band."""
    set_view(page, x=336, y=336, scale=1, degrees=0)
    page.keyboard.press("e")
    page.get_by_role("button", name="Finer map of this view").click()
    expect(page.locator("#colour-bar")).to_contain_text("Overlapping patches: each 37 µm square")
    expect(page.get_by_role("button", name="Stop")).to_have_count(0)
    page.locator("#stage").hover()
    expect(page.locator("#tooltip")).to_contain_text("This 37 µm square")
    finer = stage_pixels(page)
    page.keyboard.press("f")
    expect(page.locator("#tooltip")).not_to_contain_text("square")
    change = np.abs(stage_pixels(page) - finer).max(axis=2)
    row, column = (side // 2 for side in change.shape)
    assert change[row, column - 33 : column + 33].max() <= 2
    assert change[row, column + 42 : column + 105].min() > 5
