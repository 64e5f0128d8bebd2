import re
import shutil
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from core.pipeline.analyse import analyse
from core.pipeline.discover import discover
from core.prototypes.settings import DiscoverySettings
from core.results.index import read_index
from core.study.people import Role
from tests.browser.looking import on_stage, settle
from tests.browser.serving import serving

NAME = '=<img src=x>"壊死"$a$'
TEXT = "<script>alert(1)</script>\nنخر & {{ 7 * 7 }}"
PASSWORD = "a long enough password"
SKIP_TOUR = "location.host && localStorage.setItem('tour seen', '1')"
FIRST = "Prototype 1: description"


@pytest.fixture
def slide(engine, model, add, banded_slide):
    analyse(engine, slide := add(banded_slide), model)
    engine.study.set("model", "bands@1")
    return slide


def card(page, number=1):
    return page.get_by_role("region", name=f"Prototype {number}", exact=True)


def visit(page, server):
    page.add_init_script(SKIP_TOUR)
    page.goto(server.link.replace("/?", "/prototypes?"))


def download(page, label):
    with page.expect_download() as started:
        page.get_by_role("button", name=label).click()
    return started.value.path()


def test_text_survives_a_failed_save_and_a_killed_server_and_stays_text(
    page, study, models, model, slide, tmp_path
):
    saves = re.compile(r"/api/prototypes/\w+/0\?")
    with serving(study.folder, models.folder) as server:
        visit(page, server)
        page.get_by_label("Prototype 1: name").fill(NAME)
        expect(card(page).get_by_role("status")).to_contain_text("Saved · Owner")

        # The server gets this one, and only its answer is lost.
        page.route(saves, lambda route: (route.fetch(), route.abort()), times=1)
        page.get_by_label(FIRST).fill("First words")
        expect(card(page)).to_contain_text("Not saved; the draft is kept")
        page.route(saves, lambda route: route.abort())
        page.get_by_label(FIRST).fill(TEXT)
        page.once("dialog", lambda leaving: leaving.accept())
        page.reload()
        expect(card(page)).to_contain_text("Not saved; the draft is kept")
        expect(page.get_by_label(FIRST)).to_have_value(TEXT)
        page.unroute(saves)
        expect(card(page).get_by_role("status")).to_contain_text("Saved · Owner")
        expect(page.locator(".conflict")).to_have_count(0)
        server.process.kill()

    # Or the model's folder would answer for the study.
    (model.folder / "descriptions.json").unlink()
    with serving(study.folder, models.folder) as server:
        visit(page, server)
        expect(page.get_by_label(FIRST)).to_have_value(TEXT)
        page.get_by_label("Prototype 1: colour").fill("#ff00aa")
        card(page).get_by_label("Artefact").check()
        expect(card(page)).to_contain_text("The next training leaves its patches out")

        assert page.evaluate("window.Plotly") is None
        page.get_by_role("button", name="Map of patches").click()
        expect(page.locator(".legendtext").first).to_have_text(NAME)
        expect(page.locator(".annotation-text").first).to_have_text(NAME)
        point = page.locator(".scatterlayer .point").first
        expect(point).to_have_css("fill", "rgb(255, 0, 170)")
        point.hover(force=True)
        expect(page.locator(".peek")).to_contain_text(NAME)
        corner = re.search(r"patches/(\d+),(\d+)", page.locator(".peek img").get_attribute("src"))
        point.click(force=True)
        expect(page.locator("#legend .name").first).to_have_text(NAME)
        assert f"mark={corner[1]}_{corner[2]}" in page.url

        page.click("#to-prototypes")
        card(page).get_by_role("button", name="Random").click()
        card(page).get_by_role("button", name="More patches").click()
        expect(card(page).locator(".patches a")).to_have_count(8)
        card(page).locator(".patches a").first.click()
        settle(page)
        x, y = map(int, parse_qs(urlsplit(page.url).query)["mark"][0].split("_"))
        index = read_index(study, model, slide)
        assert index.prototype[(index.xy == (x, y)).all(1)].tolist() == [0]
        view = on_stage(page, "return stage.view(false)")
        assert (view["x"], view["y"]) == pytest.approx((x + 112, y + 112), abs=1)

        page.click("#to-prototypes")
        page.get_by_role("button", name="Export").click()
        assert "'" + NAME.replace('"', '""') in download(page, "Table").read_text("utf-8")
        atlas = download(page, "Atlas").read_text("utf-8")
        page.get_by_label("Also put ten typical patches").check()
        expect(page.get_by_role("dialog")).to_contain_text("now holds the example patches")

    shutil.copytree(model.folder.parent, tmp_path / "copied" / "bands")
    with serving(tmp_path / "no slides", tmp_path / "copied") as server:
        visit(page, server)
        expect(page.locator("#prototype-cards")).to_contain_text("Choose a model")
        page.select_option("#model", "bands@1")
        expect(page.get_by_label(FIRST)).to_have_value(TEXT)
        expect(page.locator("#prototype-cards")).to_contain_text("no slides to take patches from")
        expect(card(page).locator("img").first).to_have_js_property("naturalWidth", 224)
    page.goto("about:blank")
    page.set_content(atlas)
    expect(page.locator("h2 bdi").first).to_have_text(NAME)
    assert page.locator(".text").first.inner_text() == TEXT
    expect(page.locator("img")).to_have_count(30)


def sign_in(page, server, name):
    page.add_init_script(SKIP_TOUR)
    page.goto(f"{server.url}/prototypes")
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Sign in").click()
    page.click("#to-prototypes")


def test_two_people_write_at_once_and_a_refit_only_offers_their_text(
    page, browser, engine, models, model, slide
):
    study, ann = engine.study, page
    for name in ("Ann", "Bo"):
        study.users.add(name, Role.editor, PASSWORD)
    with serving(study.folder, models.folder) as server, browser.new_context() as context:
        bo = context.new_page()
        sign_in(ann, server, "Ann")
        sign_in(bo, server, "Bo")
        bo.get_by_label(FIRST).focus()
        ann.get_by_label("Prototype 1: name").fill("Stroma")
        ann.get_by_label(FIRST).fill("Loose fibres")
        expect(bo.locator(".heading")).to_contain_text("1 described")
        expect(bo.get_by_label("Prototype 1: name")).to_have_value("Stroma")
        bo.keyboard.type("Few nuclei")
        for person in (ann, bo):
            expect(person.locator(".conflict .written")).to_have_text(
                ["Few nuclei", "Loose fibres"]
            )
        expect(bo.locator(".conflict")).to_contain_text("By Ann")
        expect(bo.get_by_label(FIRST)).to_be_focused()
        bo.get_by_role("button", name="Keep both").click()
        expect(ann.locator(".conflict")).to_have_count(0)
        ann.get_by_label(FIRST).blur()
        expect(ann.get_by_label(FIRST)).to_have_value("Few nuclei\n\nLoose fibres")

        card(ann).get_by_role("button", name="History").click()
        own = ann.get_by_role("listitem").filter(has_text="Ann,").filter(has_text="Loose fibres")
        own.get_by_role("button", name="Restore").click()
        expect(card(ann).get_by_role("status")).to_contain_text("Saved · Ann")
        expect(bo.get_by_label(FIRST)).to_have_value("Loose fibres")
        expect(bo.locator(".conflict")).to_have_count(0)

        settings = DiscoverySettings(prototypes=3, seed=5)
        discover(engine, models, "bands", [slide], model.recipe, settings)
        expect(ann.locator(".offer")).to_contain_text("Prototype 1 of bands@1 overlaps")
        expect(ann.locator(".heading")).to_contain_text("0 described")
        ann.get_by_role("button", name="Use this text").click()
        expect(ann.locator(".heading")).to_contain_text("1 described")

        study.users.set_role("Bo", Role.viewer)
        expect(bo.locator(".heading")).to_contain_text("read-only")
        expect(bo.get_by_label(FIRST)).not_to_be_editable()
