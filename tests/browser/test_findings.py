from playwright.sync_api import expect

from tests.browser.serving import serving
from tests.cohorts import patients, write_cohort


def test_an_evaluation_and_a_comparison_from_their_dialogs(page, tmp_path, study, run):
    features, positive = patients(24, rows=10, shift=6)
    positive[6] = False
    table = write_cohort(tmp_path / "in", features, positive)
    run("import-features", table.parent / "features", "--encoder", "made-up")
    run("labels", table)
    quick = ("--head", "linear", "--prototypes", 2, "--where", "site!=hospital-3")
    run("train", "m", "--target", "marker", "--positive", "Pos", *quick)
    with serving(study.folder, tmp_path / "models") as server:
        page.goto(server.link)
        page.click("#to-models")
        page.get_by_role("button", name="Compare methods").click()
        expect(page.locator("#compare-positive")).to_have_value("Pos")
        for method in page.locator("#compare-heads input").all():
            method.uncheck()
        page.get_by_label("Linear head").check()
        page.click("#compare-go")
        expect(page.locator("#evaluation h1")).to_contain_text("Comparison", timeout=120_000)

        page.get_by_role("button", name="Evaluate").click()
        expect(page.locator("#evaluate-positive")).to_have_value("Pos")
        page.fill("#evaluate-where", "site=hospital-0")
        page.click("#evaluate-go")
        expect(page.locator("#evaluate-error")).to_contain_text("Nobody here is external")
        page.fill("#evaluate-where", "")
        page.click("#evaluate-go")
        expect(page.locator("#evaluation h1")).to_contain_text("m@1 on marker", timeout=120_000)
        expect(page.locator(".figures tbody tr").first.locator("td").nth(1)).to_have_text("6")
        with page.expect_download() as saved:
            page.get_by_role("link", name="HTML").click()
        saved.value.save_as(tmp_path / "saved.html")
        page.locator(".errors").get_by_role("link", name="person-6").click()
        expect(page.locator("#call")).to_contain_text("Label: Neg")
        page.goto("about:blank")

    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address := (tmp_path / "saved.html").as_uri(), timeout=120_000)
    expect(page.locator(".js-plotly-plot .trace").first).to_be_attached()
    expect(page.get_by_text("Research use only")).to_be_visible()
    assert (page.locator(".modebar-btn").count(), requests) == (0, [address])
