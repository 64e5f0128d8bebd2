import base64
import csv
import io
import json
import re
import shutil
from contextlib import contextmanager
from html.parser import HTMLParser
from urllib.parse import unquote

import numpy as np
import pytest
from PIL import Image, ImageColor
from starlette.testclient import TestClient

from core.geometry import Box
from core.results import report
from core.results.maps import MapFiles, SlideMap
from core.results.models import Models
from core.results.naming import describe
from core.results.overview import Overview, typical_patches
from core.results.palette import prototype_colour
from core.study.annotations import amend_annotation
from core.study.people import OWNER, Person, Role
from core.study.reviews import amend_review, set_blind
from tests import planted, slide_files
from tests.cohorts import patients, write_cohort
from tests.serving import BEARER, TOKEN
from viewer.context import open_context
from viewer.server import create_app

AWKWARD = "=SUM(A1) </style><script>alert('x')</script> \"標本\", {{ 7 * 7 }}"
COLLEAGUE = Person("Dr Ngata", Role.editor)


class Page(HTMLParser):
    """A report's elements, and the text in each id and class."""

    def __init__(self, source):
        super().__init__()
        self.source, self.elements, self._open = source, [], []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        element = {**dict(attributes), "tag": tag, "text": "", "within": self._open[:]}
        self.elements.append(element)
        if tag not in ("meta", "link", "img", "br"):
            self._open.append(element)

    def handle_endtag(self, tag):
        assert self._open.pop()["tag"] == tag

    def handle_data(self, data):
        for element in self._open:
            element["text"] += data

    def find(self, name, within=None):
        def named(one, name):
            return name in (one["tag"], one.get("id"), *one.get("class", "").split())

        found = [one for one in self.elements if named(one, name)]
        return [e for e in found if not within or any(named(o, within) for o in e["within"])]

    def texts(self, name, within=None):
        return [" ".join(one["text"].split()) for one in self.find(name, within)]

    def text(self, name="body"):
        [text] = self.texts(name)
        return text

    def pictures(self, within):
        sources = (one["src"].partition(",")[2] for one in self.find("img", within))
        return [slide_files.decode(base64.b64decode(one)).astype(int) for one in sources]


def table(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))


@pytest.fixture
def exported(run, tmp_path):
    def exported(model, slide):
        run("export", model, slide, "-o", tmp_path / "report.html")
        return Page((tmp_path / "report.html").read_text(encoding="utf-8"))

    return exported


@pytest.fixture
def trained(run, tmp_path, study):
    """Twelve patients with two slides each, and no images."""
    labels = write_cohort(tmp_path / "in", *patients(12, rows=20, shift=2), slides_each=2)
    run("import-features", labels.parent / "features", "--encoder", "made-up")
    run("labels", labels)
    quick = ("--head", "linear", "--prototypes", 3, "--folds", 3)
    run("train", "m", "--target", "marker", "--positive", "Pos", *quick)
    return Models(tmp_path / "models").find("m")


@pytest.fixture
def serve(engine, tmp_path):
    @contextmanager
    def serve(**options):
        models = Models(tmp_path / "models")
        with open_context(engine.study, models, engine.decoders, **options) as context:
            yield TestClient(create_app(context, TOKEN), "http://127.0.0.1:8050", headers=BEARER)

    return serve


def test_report_and_table_give_the_figures_of_predict(run, trained, exported, study, tmp_path):
    (tmp_path / "more").mkdir()
    shutil.copy(tmp_path / "in/features/secret-3-0.npy", tmp_path / "more/copy.npy")
    np.save(tmp_path / "more/strange.npy", 30 + 9 * patients(1, seed=5)[0][0])
    run("import-features", tmp_path / "more", "--encoder", "made-up")
    # Each export comes before predict, so it has to do its own analysis.
    page = exported("m", "secret-1-0")
    assert run("export", "m", "-o", tmp_path / "all.csv", "--json").json["rows"] == 26
    predicted = {row["name"]: row for row in run("predict", "m", "--json").json}

    row = predicted["secret-1-0"]
    sums = [*(one["evidence"] for one in row["prototypes"]), row["baseline"], row["logit"]]
    shown = [float(text.replace("−", "-")) for text in page.texts("evidence")]
    assert shown == pytest.approx(sums, abs=0.0051)
    shares = [int(text.strip("%")) / 100 for text in page.texts("share")]
    assert shares == pytest.approx([one["share"] for one in row["prototypes"]], abs=0.0051)
    pooled = row["patient_call"]
    for name, value in {
        "probability": row["probability"],
        "held-out": row["held_out_probability"],
        "patient": pooled["probability"],
    }.items():
        number = re.search(r"\d\.\d\d", page.text(name))[0]
        assert float(number) == pytest.approx(value, abs=0.0051 if 0.005 < value < 0.995 else 0.01)
    assert page.text("headline").endswith(f"favours {row['call']}")
    assert f"favours {pooled['call']}" in page.text("patient")
    auc = trained.training["evaluation"]["auc"]
    for words in (f"AUC {auc:.3f}", "12 patients", "in the training set", "no image", trained.id):
        assert words in page.text()
    assert "not diagnosis" in page.text("header")

    strange = exported("m", "strange")
    assert strange.text("headline").endswith("no call")
    assert "unlike the training data" in strange.text("call")
    assert "Not seen in training" in strange.text("call")

    assert predicted["copy"]["in_training"]
    for line in table((tmp_path / "all.csv").read_bytes()):
        row = predicted[line["slide"]]
        keys = ("probability", "call", "threshold", "unfamiliar", "in_training", "patient")
        expected = {key: row[key] for key in (*keys, "held_out_probability")}
        pooled = row["patient_call"] or {}
        expected["patient_call"] = pooled.get("call")
        expected["patient_probability"] = pooled.get("probability")
        expected |= {f"share_{n}": one["share"] for n, one in enumerate(row["prototypes"], 1)}
        for key, value in expected.items():
            assert line[key] == ("" if value is None else str(value)), key


def test_blind_mode_and_presenting_hold_in_what_is_downloaded(run, trained, study, serve):
    run("predict", "m")
    first, second = study.slides.all()[:2]
    verdict = {"verdict": "agree", "result_key": "earlier", "probability": 0.25}
    amend_review(study, trained.id, first.id, COLLEAGUE, {**verdict, "comment": "Mrs Hale’s"})
    ruler = {"kind": "ruler", "geometry": {"type": "LineString", "coordinates": [[0, 0], [3, 4]]}}
    written = {"name": "Hale", "note": "Hale", "classification": "Hale"}
    amend_annotation(study, first.id, "a", COLLEAGUE.name, ruler | written, {})
    address, everything = f"/api/slides/{first.id}/report.html?model=m", "/api/results.csv?model=m"

    set_blind(study, OWNER, True)
    with serve() as client:
        assert client.get(address).status_code == 403
        told = {key for row in table(client.get(everything).content) for key in row if row[key]}
        assert told == {"slide", "slide_id", "patient", "model", "status"}

        amend_review(study, trained.id, first.id, OWNER, {"reading": "negative"})
        page = Page(client.get(address).text)
        for words in ("Dr Ngata: agrees", "changed, when the score was 0.25", "reading: Neg"):
            assert words in page.text("reviews")
        # The pooled call would give away the patient's other slide.
        assert not page.find("patient")
        theirs, mine, unread = table(client.get(everything).content)[:3]
        assert (theirs["verdict"], theirs["analysis_changed"]) == ("agree", "True")
        assert (mine["slide"], mine["label"], mine["reading"]) == (first.name, "Pos", "Neg")
        assert (mine["patient_call"], unread["slide"], unread["label"]) == ("", second.name, "")

    with serve(presenting=True) as client:
        for response in (client.get(address), client.get(everything)):
            assert response.status_code == 200
            assert "Reviewer 1" in response.text
            sent = response.text + response.headers["content-disposition"]
            sent += re.sub(r"\\(\w+) ", lambda found: chr(int(found[1], 16)), response.text)
            assert not re.search("secret|person-|Hale|Ngata|Owner", sent)


def test_a_planted_patch_lies_on_its_tissue_in_a_slide_with_bounds(
    trained, study, add, exported, tmp_path
):
    origin, centre, side = np.array([5, 2]) * 256, np.array([832, 192]), 128
    rgb = slide_files.marked(1024, 512, centre, side)
    slide = add(slide_files.write_mrxs(tmp_path / "bounded.mrxs", rgb, corner=(5, 2), across=12))
    assert slide.info.bounds == Box(*origin, *(origin + rgb.shape[1::-1]))
    xy = np.array([(x, y) for x in range(0, 1024, side) for y in range(0, 512, side)])
    marked = (xy + side // 2 == centre).all(1)
    arrays = {"xy": xy + origin, "prototype": marked.astype(np.int16), "distance": 1.0 * marked}
    arrays |= {"evidence": 9.0 * marked, "prediction": np.where(xy[:, 0], 0.5, np.nan)}
    call = {"probability": 0.9, "threshold": 0.5, "positive": True, "unfamiliar": False}
    call |= {"evidence": [0, 9, 0], "baseline": -1, "logit": 8}
    summary = {"complete": True, "side_px": side, "patches": 32, "analysed": 32, "call": call}
    summary |= {"shares": [31 / 32, 1 / 32, 0], "warnings": ["Pen was found."]}
    square = (origin + 400 * np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)])).tolist()
    region = {"kind": "rectangle", "geometry": {"type": "Polygon", "coordinates": [square]}}
    line = {
        "type": "LineString",
        "coordinates": [origin.tolist(), (origin + 120 * np.array([3, 4])).tolist()],
    }
    amend_annotation(study, slide.id, "a", "Owner", {"kind": "ruler", "geometry": line}, {})
    amend_annotation(study, slide.id, "b", "Owner", region | {"effect": "exclude"}, {})
    MapFiles(study, trained, study.slides.get(slide.id)).write(SlideMap(arrays, summary))

    describe(study, trained, 1, {"name": "Fold", "artefact": True}, seen={}, author="Owner")
    page = exported("m", "bounded")
    [tissue], [prototypes], [evidence] = map(
        page.pictures, ("tissue", "prototype-map", "evidence-map")
    )
    scale = tissue.shape[1] / 1024
    assert slide_files.marker_centre(tissue) == pytest.approx(centre * scale, abs=1)
    for picture in (prototypes, evidence):
        reddish = np.argwhere(picture[..., 0] - picture[..., 2] > 70)[:, ::-1]
        assert reddish.min(0) == pytest.approx((centre - side / 2) * scale, abs=1)
        assert reddish.max(0) + 1 == pytest.approx((centre + side / 2) * scale, abs=1)
    assert slide_files.difference(page.pictures("examples")[-1], slide_files.MARKER).mean() < 8

    # The scanned area is 256 µm across.
    assert page.texts("scale") == ["50 µm"] * 3
    width = re.search(r"[\d.]+", page.find("span", "scale")[0]["style"])[0]
    assert float(width) == pytest.approx(100 * 50 / 256, abs=0.01)
    assert {"0.01 mm²", "Excluded", "150 µm"} <= set(page.texts("td", "annotations"))
    drawn = re.split("[ ,]", page.find("polyline", "tissue")[-1]["points"])
    assert list(map(float, drawn)) == pytest.approx([0, 0, 360 * scale, 480 * scale], abs=0.1)
    for words in ("by hand: 1 region", "as artefact: 4 patches", "again: Fold.", "Pen was found."):
        assert words in page.text("call")


@pytest.mark.parametrize("seed", range(10))
def test_patches_anywhere_are_painted_where_they_lie(seed):
    random = np.random.default_rng(seed)
    left, top, width, height = random.integers(3000, 9000, 4).tolist()
    scale, side, file = 300 / max(width, height), int(random.integers(200, 600)), io.BytesIO()
    size = round(width * scale), round(height * scale)
    Image.new("RGB", size, "white").save(file, "JPEG")
    # It may hang over any edge.
    corner = random.integers(-side // 2, (width - side // 2, height - side // 2))
    bounds, xy = Box(left, top, left + width, top + height), corner[None] + (left, top)
    painted = Overview(file.getvalue(), bounds, xy, side).painted(np.array([[0, 0, 0, 255]]))
    dark = np.argwhere(slide_files.decode(painted)[..., 0] < 160)[:, ::-1]
    assert dark.min(0) == pytest.approx((corner * scale).clip(0), abs=0.51)
    assert dark.max(0) + 1 == pytest.approx(np.minimum((corner + side) * scale, size), abs=0.51)


def test_examples_are_the_closest_patches_that_are_not_neighbours():
    xy = np.array([(10 * step, 0) for step in range(20)])
    assert typical_patches(xy, np.arange(20.0), 10, 3) == [[0, 0], [20, 0], [40, 0]]
    assert typical_patches(xy[:2], np.array([5, 1.0]), 10, 3) == [[10, 0], [0, 0]]


def test_what_people_wrote_stays_text(run, study, model, add, banded_slide, serve):
    slide = add(banded_slide)
    study.database.run("UPDATE slides SET name = ?, patient = ?", AWKWARD, AWKWARD)
    names = [f"{AWKWARD}{index}" for index in range(3)]
    for index, name in enumerate(names):
        describe(study, model, index, {"name": name, "description": AWKWARD}, seen={}, author="A")
    amend_review(study, model.id, slide.id, Person(AWKWARD, Role.editor), {"comment": AWKWARD})
    ruler = {"kind": "ruler", "geometry": {"type": "LineString", "coordinates": [[0, 0], [3, 4]]}}
    amend_annotation(study, slide.id, "a", AWKWARD, ruler | {"name": AWKWARD, "note": AWKWARD}, {})
    address = f"/api/slides/{slide.id}/report.html?model=bands"
    with serve() as client:
        early = client.get(address)
        assert (early.status_code, "not finished" in early.text) == (409, True)
        assert early.headers["content-type"].startswith("text/plain")
        assert table(client.get("/api/results.csv?model=bands").content)[0]["patches"] == ""
        assert f"{AWKWARD}2" in run("predict", "bands").out
        [predicted] = run("predict", "bands", "--json").json
        assert [one["name"] for one in predicted["prototypes"]] == names
        opened, saved = client.get(address), client.get(f"{address}&save=1")
        [row] = table(client.get("/api/results.csv?model=bands").content)

    page = Page(opened.text)
    assert not page.find("script")
    assert page.text("h1") == AWKWARD
    for part, times in {"examples": 6, "annotations": 3, "reviews": 2, "sums": 3}.items():
        assert page.text(part).count(AWKWARD) == times
    links = [one[key] for one in page.elements for key in ("src", "href") if key in one]
    assert all(link.startswith("data:") for link in links)
    assert "url(" not in page.text("style")
    for response, how in ((opened, "inline"), (saved, "attachment")):
        disposition, name = response.headers["content-disposition"].split("; filename*=UTF-8''")
        assert disposition == how
        assert re.fullmatch(r'[^"/<>]*標本[^"/<>]* report\.html', unquote(name))
    assert {row[key] for key in ("slide", "patient", "reviewer", "comment")} == {f"'{AWKWARD}"}
    assert float(row[f"share_1 {AWKWARD}0"]) == pytest.approx(1 / 3)


def test_prototypes_alone_give_a_map_and_no_call(study, model, add, exported, tmp_path):
    slide = add(planted.write_slide(tmp_path / "own.svs", seed=7))
    page = exported("bands", "own")
    assert "makes no call" in page.text("call")
    assert not page.find("evidence-map")
    assert page.texts("share") == ["33%"] * 3
    [picture], arrays = (
        page.pictures("prototype-map"),
        MapFiles(study, model, slide).read_finished().arrays,
    )
    x, y = ((arrays["xy"] + planted.SIDE / 2) * picture.shape[1] / slide.info.width).astype(int).T
    palette = np.array([ImageColor.getrgb(prototype_colour(index)) for index in range(3)])
    nearest = np.linalg.norm(picture[y, x, None] - palette, axis=2).argmin(1)
    assert (nearest == arrays["prototype"]).all()
    assert len(page.pictures("examples")) == 3 * report.EXAMPLES


def test_a_slide_whose_file_is_gone_still_has_its_figures(run, model, add, exported, tmp_path):
    add(path := planted.write_slide(tmp_path / "gone.svs", seed=8))
    run("predict", "bands")
    path.unlink()
    page = exported("bands", "gone")
    assert "cannot be read" in page.text("call")
    assert (page.find("img"), page.texts("share")) == ([], ["33%"] * 3)


def test_the_format_follows_the_extension(run, model, add, banded_slide, tmp_path):
    add(banded_slide)
    run("export", "bands", "banded", "-o", tmp_path / "map.GeoJSON")
    assert len(json.loads((tmp_path / "map.GeoJSON").read_bytes())["features"]) == 3
    given = run("export", "bands", "banded", "--format", "csv", "-o", tmp_path / "a.html", "--json")
    assert (given.json["format"], given.json["rows"]) == ("csv", 54)
    for wrong in (["banded"], ["banded", "--format", "results"], ["--format", "report"]):
        run("export", "bands", *wrong, "-o", tmp_path / "out.txt", status=2)
    assert not (tmp_path / "out.txt").exists()

    add(planted.write_slide(tmp_path / "glass.svs", np.full((4, 4), planted.GLASS)))
    assert "glass" in run("export", "bands", "-o", tmp_path / "all.csv", status=1).err
    rows = table((tmp_path / "all.csv").read_bytes())
    assert [row["status"] for row in rows] == ["analysed", "not analysed"]
