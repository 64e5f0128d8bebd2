from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from scipy import ndimage, stats
from starlette.testclient import TestClient

from core.demo.svs import write_svs
from core.ihc import chromogen
from core.ihc.concordance import StainFile, relate
from core.ihc.correlation import spearman
from core.ihc.points import from_pairs
from core.ihc.scoring import THRESHOLDS, Chromogen, Scoring
from core.ihc.transform import Verdict, read_registration, write_registration
from core.pipeline.analyse import analyse
from core.pipeline.concordance import measure
from core.pipeline.engine import Engine
from core.pipeline.worker import Worker
from core.slides.decoders import Decoders
from core.study.people import Person, Role
from core.study.reviews import amend_review, set_blind
from tests import clinic, planted
from tests.serving import BEARER, PASSWORD, TOKEN
from tests.test_report import AWKWARD, Page, table
from viewer.context import open_context
from viewer.server import create_app

BLUE, BROWN, RED = np.array([(0.65, 0.70, 0.29), (0.27, 0.57, 0.78), (0.21, 0.85, 0.48)])
GLASS = np.array([243, 240, 236])
KINDS = planted.bands(7, 9)
PLANTED = np.array([0, 0.75, 0.25])
"""The positive share of each kind of tissue."""
LOST_ROW = 7
IHC_FROM_HE = cv2.getRotationMatrix2D((1232, 1008), 35, 0.8)


def stained(*amounts_and_colours):
    density = sum(np.multiply.outer(amount, colour) for amount, colour in amounts_and_colours)
    return (GLASS * 10.0**-density).round().astype(np.uint8)


def cells_of(side):
    return np.argwhere(np.ones((side, side)))


def smooth(random, side, sigma):
    field = ndimage.gaussian_filter(random.normal(size=(side, side)), sigma, mode="wrap").ravel()
    return field / field.std()


@pytest.mark.parametrize(("name", "colour"), [(Chromogen.dab, BROWN), (Chromogen.red, RED)])
def test_deconvolution_recovers_planted_concentrations(name, colour):
    own, counterstain = np.random.default_rng(0).uniform(0, 0.7, (2, 500))
    density = chromogen.optical_density(stained((own, colour), (counterstain, BLUE)), GLASS)
    found = chromogen.unmixed(density, chromogen.CHROMOGENS[name], chromogen.HAEMATOXYLIN)
    assert found == pytest.approx(own, abs=0.03)


def test_nuclear_density_is_the_planted_area_however_dark_the_eosin(tmp_path, add):
    areas, eosin = np.array([0, 0.125, 0.5, 0.25]), np.repeat([0.7, 0.2, 0.3, 0.5], 256)
    nuclei = np.arange(256)[:, None] < 256 * np.repeat(areas, 256)
    rgb = stained((0.7 * nuclei, BLUE), (eosin, np.array([0.07, 0.99, 0.11])))
    write_svs(tmp_path / "he.svs", rgb, mpp=0.5)
    xy = np.c_[np.arange(4) * 256, np.zeros(4, int)]
    counts = chromogen.read_haematoxylin(add(tmp_path / "he.svs").info, GLASS, xy, 256, 64)
    assert chromogen.nuclear_density(counts) == pytest.approx(areas, abs=0.03)


def test_correlations_agree_with_scipy_despite_ties_and_gaps():
    random = np.random.default_rng(0)
    z = random.normal(size=400)
    x = (z + random.normal(size=400)).clip(0).round(1)
    y = (z + x + random.normal(size=400)).round()
    x[::7] = np.nan
    (_, xy, xz), (_, _, yz), _ = stats.spearmanr(np.c_[x, y, z][~np.isnan(x)]).statistic
    assert spearman(x, y, cells_of(20)).rho == pytest.approx(xy)
    partial = (xy - xz * yz) / np.sqrt((1 - xz**2) * (1 - yz**2))
    assert spearman(x, y, cells_of(20), given=z).rho == pytest.approx(partial)


def trial(random, sigma, rho, side):
    """Whether the interval covers the truth; None without one."""
    x, other = smooth(random, side, sigma), smooth(random, side, sigma)
    interval = spearman(x, rho * x + np.sqrt(1 - rho**2) * other, cells_of(side)).interval
    return interval and interval[0] <= 6 / np.pi * np.arcsin(rho / 2) <= interval[1]


@pytest.mark.parametrize(("sigma", "rho", "side"), [(0, 0, 16), (2, 0, 48), (2, 0.6, 48)])
def test_intervals_cover_the_truth_about_95_times_in_100(sigma, rho, side):
    random = np.random.default_rng(1)
    covered = [one for _ in range(200) if (one := trial(random, sigma, rho, side)) is not None]
    assert len(covered) > 180
    assert 0.91 <= np.mean(covered) <= 0.99


def test_blocks_grow_with_the_pattern_until_too_few_are_left():
    random = np.random.default_rng(0)
    found = [
        spearman(smooth(random, 48, sigma), smooth(random, 48, sigma), cells_of(48))
        for sigma in (0, 1, 2.5)
    ]
    assert 1 == found[0].block < found[1].block < found[2].block
    column, row = cells_of(20).T
    assert spearman(column, column + row / 2, cells_of(20)).interval is None
    assert spearman(column, np.zeros(400), cells_of(20)) is None
    assert spearman(column[:9], row[:9], cells_of(20)[:9]) is None


def test_a_rare_prototype_that_misses_a_sparse_stain_is_no_finding():
    share, rare = np.zeros((2, 1600))
    share[::11], rare[[100, 600, 1300]] = 0.5, 1
    low, high = spearman(share, rare, cells_of(40)).interval
    assert low < 0 < high


def test_a_correlation_that_is_due_to_density_vanishes_when_adjusted():
    random = np.random.default_rng(0)
    density = smooth(random, 60, 1.5)
    x, y = (density + smooth(random, 60, 1) for _ in range(2))
    assert spearman(x, y, cells_of(60)).interval[0] > 0.3
    low, high = spearman(x, y, cells_of(60), given=density).interval
    assert -0.2 < low < 0 < high < 0.2
    assert spearman(x, density, cells_of(60), given=density) is None


def write_section(path, colour):
    """Turned and shrunk, with stripes of chromogen, and without its last row of tissue."""
    kinds = KINDS.copy()
    kinds[LOST_ROW] = planted.GLASS
    kind = np.kron(kinds, np.ones((planted.SIDE, planted.SIDE), int))
    positive = (kind >= 0) & (np.arange(kind.shape[1]) % 112 < 112 * PLANTED[kind])
    colours = stained((np.array([0, 0.3, 0.3]), BLUE), (np.array([0, 0, 0.45]), colour))
    rgb = colours[(kind >= 0).astype(int) + positive]
    turned = cv2.warpAffine(rgb, IHC_FROM_HE, (2464, 2016), borderValue=GLASS.tolist())
    write_svs(path, turned, mpp=0.625)
    return path


def known_alignment():
    points = np.array([(0, 0), (2000, 0), (0, 2000)])
    return from_pairs(points, points @ IHC_FROM_HE[:, :2].T + IHC_FROM_HE[:, 2])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    return SimpleNamespace(
        he=planted.write_slide(folder / "he.svs", KINDS),
        brown=write_section(folder / "brown.svs", BROWN),
        red=write_section(folder / "red.svs", RED),
    )


@pytest.fixture
def paired(study, add, files):
    def paired(path=files.brown, stain="CD3"):
        ids = add(files.he).id, add(path).id
        study.slides.describe(ids, patient="One")
        study.slides.describe(ids[1:], stain=stain)
        he, section = map(study.slides.find, ids)
        write_registration(study, he, section, known_alignment())
        return he, section

    return paired


def planted_shares(xy):
    lost = xy[:, 1] // planted.SIDE == LOST_ROW
    return np.where(lost, np.nan, PLANTED[planted.kind_at(KINDS, xy)])


@pytest.mark.parametrize(("name", "file"), [(Chromogen.dab, "brown"), (Chromogen.red, "red")])
def test_a_planted_pattern_is_recovered_on_a_turned_section(
    engine, model, paired, files, name, file
):
    he, section = paired(getattr(files, file))
    stain, slide_map = measure(engine, model, he, section), analyse(engine, he, model)
    truth, prototype = planted_shares(slide_map.arrays["xy"]), slide_map.arrays["prototype"]
    assert stain.share(Scoring(name)) == pytest.approx(truth, abs=0.04, nan_ok=True)
    assert np.nanmax(stain.share(Scoring(name, THRESHOLDS[-2]))) < 0.02
    found, kept = relate(slide_map, stain, Scoring(name)), ~np.isnan(truth)
    assert found.matched == 54
    assert [one.measure for one in found.relations] == [0, 1, 2, "nuclei"]
    for one in found.relations[:3]:
        expected = stats.spearmanr(truth[kept], prototype[kept] == one.measure).statistic
        assert one.plain.rho == pytest.approx(expected, abs=0.05)


def test_a_new_alignment_is_measured_again_without_its_unmatched_fragment(engine, model, paired):
    he, section = paired()
    measure(engine, model, he, section)
    whole = known_alignment()
    halves = replace(
        whole,
        ihc_from_he=whole.ihc_from_he.repeat(2, axis=0),
        fragment=np.array([[0, 1]], np.uint8),
        to_tissue=np.zeros((1, 2), np.uint8),
        raster=replace(whole.raster, downsample=5 * planted.SIDE),
        verdicts=(Verdict.good, Verdict.unmatched),
    )
    write_registration(engine.study, he, section, halves)
    assert StainFile(engine.study, model, he, section).read() is None
    xy = analyse(engine, he, model).arrays["xy"]
    truth = np.where(xy[:, 0] < 5 * planted.SIDE, planted_shares(xy), np.nan)
    share = measure(engine, model, he, section).share(Scoring())
    assert share == pytest.approx(truth, abs=0.04, nan_ok=True)


def test_export_has_a_column_and_a_table_for_each_section(
    run, tmp_path, study, model, paired, files
):
    paired(files.red, AWKWARD[:40])
    he, lost = paired()
    verdict = Verdict.unreliable
    unreliable = replace(known_alignment(), verdict=verdict, verdicts=(verdict,))
    write_registration(study, he, lost, unreliable)
    said = run("export", "bands", "he", "-o", tmp_path / "out.csv", "--chromogen", "red")
    assert "brown: its alignment is unreliable" in said.err
    rows = table((tmp_path / "out.csv").read_bytes())
    truth = planted_shares(np.array([(int(row["x"]), int(row["y"])) for row in rows]))
    found = [float(row["ihc_share red (red > 0.2)"] or "nan") for row in rows]
    assert found == pytest.approx(truth, abs=0.04, nan_ok=True)
    assert {row["ihc_share brown (alignment unreliable)"] for row in rows} == {""}

    run("export", "bands", "he", "-o", tmp_path / "out.html")
    page = Page((tmp_path / "out.html").read_text(encoding="utf-8"))
    first, second = page.texts("concordance")
    assert "unreliable, so there are no figures" in first
    assert "54 of 63 patches. On average, 33% of their tissue is red-positive" in second
    assert len(page.texts("rho")) == 8
    assert not page.find("script")


def test_export_aligns_what_is_not_aligned_yet(run, tmp_path, study, model, paired):
    he, section = paired()
    next((study.folder / "registrations").iterdir()).unlink()
    run("export", "bands", "he", "-o", tmp_path / "out.csv")
    assert read_registration(study, he, section)


def test_the_page_has_it_measured_and_its_scoring_reaches_the_report(engine, models, model, paired):
    he, section = paired()
    path, query = f"/api/slides/{he.id}/concordance/{section.id}", {"model": "bands"}
    analyse(engine, he, model)
    with open_context(engine.study, models, engine.decoders) as context:
        client = TestClient(create_app(context, TOKEN), clinic.ORIGIN, headers=BEARER)

        def report():
            return client.get(f"/api/slides/{he.id}/report.html", params=query).text

        assert "not measured yet" in report()
        assert client.get(f"{path}/stain", params=query).status_code == 404
        assert client.post(f"{path}/watch", params=query).json()["job"]["state"] == "queued"
        assert Worker(engine).run_next()
        assert client.post(f"{path}/watch", params=query).json()["job"] is None
        assert client.get(path, params=query).json()["positive"] == pytest.approx(1 / 3, abs=0.02)
        assert client.get(path, params=query | {"threshold": 0.6}).json()["positive"] < 0.01
        assert client.get(path, params=query | {"threshold": "nan"}).status_code == 422
        assert client.get(path.replace(section.id, he.id), params=query).status_code == 404
        client.put(f"{path}/scoring", json={"chromogen": "DAB", "threshold": 0.3})
        assert "optical density over 0.3" in report()


def test_blind_mode_hides_it_and_presenting_hides_its_names(tmp_path, tmp_path_factory, encoder):
    with clinic.opened(tmp_path, tmp_path_factory, encoder) as place:
        study, model = place.study, place.models.find("marker")
        he, section = study.slides.all()[:2]
        study.slides.describe([section.id], stain="CD3")
        write_registration(study, he, section, from_pairs(*[np.eye(3)[:, :2] * 500] * 2))
        with Engine(study, download=False, readers=0) as engine:
            measure(engine, model, he, section)
        reader, client = Person("A editor", Role.editor), place.client(Role.editor)
        path, query = f"/api/slides/{he.id}/concordance/{section.id}", {"model": "marker"}

        def statuses():
            asked = (("GET", ""), ("GET", "/stain"), ("POST", "/watch"))
            return {client.request(how, path + end, params=query).status_code for how, end in asked}

        set_blind(study, reader, True)
        assert statuses() == {403}
        amend_review(study, model.id, he.id, reader, {"reading": "positive"})
        assert statuses() == {200}
        assert client.get(path, params=query).json()["relations"][0]["measure"] == "prediction"
        with open_context(study, place.models, Decoders(0), presenting=True) as context:
            shown = TestClient(create_app(context, TOKEN), clinic.ORIGIN)
            shown.post("/sign-in", data={"name": "A viewer", "password": PASSWORD})
            page = shown.get(f"/api/slides/{he.id}/report.html", params=query).text
        assert "DAB-positive" in page
        assert clinic.NAME not in page
