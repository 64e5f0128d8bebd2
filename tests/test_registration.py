"""Sections are moved by known maps, and the alignment has to find them."""

import cv2
import numpy as np
import pytest
import safetensors.numpy

from core.demo.layout import Tissue, biopsy
from core.demo.staining import GLASS_RGB, HAEMATOXYLIN_EOSIN_BLOOD, scanned
from core.demo.svs import write_svs
from core.demo.tissue import draw_tissue
from core.errors import MorphoscopeError
from core.ihc.transform import read_registration
from core.pipeline.register import register

MPP = 2.0
HAEMATOXYLIN_DAB = np.array([[0.3, 0.3, 0.12], [0.1, 0.13, 0.16], [0.05, 0.05, 0.05]])
SHARES = [(Tissue.GLANDULAR_TUMOUR, 0.4), (Tissue.STROMA, 0.4), (Tissue.LYMPHOID, 0.2)]


@pytest.fixture(scope="module", autouse=True)
def _one_thread():
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    yield
    cv2.setNumThreads(threads)


@pytest.fixture(scope="module")
def pieces():
    """Stain amounts of four different biopsies, at `MPP`."""
    rngs = map(np.random.default_rng, range(4))
    drawn = (draw_tissue(biopsy(rng, SHARES), rng) for rng in rngs)
    return [cv2.resize(one, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA) for one in drawn]


def placing(image, centre, degrees=0, *, mirror=False, zoom=1.0):
    affine = cv2.getRotationMatrix2D((0, 0), degrees, zoom)
    affine[:, 0] *= -1 if mirror else 1
    affine[:, 2] = centre - affine[:, :2] @ image.shape[1::-1] / 2
    return affine


def moved(affine, xy):
    return xy @ affine[:, :2].T + affine[:, 2]


def on_tissue(piece):
    inside = cv2.erode((piece.sum(axis=2) > 0).astype(np.uint8), np.ones((9, 9)))
    return np.argwhere(inside)[::199, ::-1].astype(float)


def mounted(size, *placed):
    return np.max([cv2.warpAffine(piece, affine, size) for piece, affine in placed], axis=0)


def distances(xy, truth):
    return np.linalg.norm(np.array(xy, float) - truth, axis=1)


def write_csv(path, header, rows):
    np.savetxt(path, rows, delimiter=",", header=header, comments="")
    return path


@pytest.fixture
def slide(tmp_path, add):
    def slide(name, amounts, mpp=MPP):
        stain = HAEMATOXYLIN_EOSIN_BLOOD if name == "he" else HAEMATOXYLIN_DAB
        write_svs(tmp_path / f"{name}.svs", scanned(amounts, stain), mpp=mpp)
        return add(tmp_path / f"{name}.svs")

    return slide


@pytest.mark.parametrize(
    ("degrees", "mirror", "zoom", "mpp"),
    [
        (90, False, 1, MPP),
        (180, False, 1, MPP),
        (37, False, 1, MPP),
        (0, True, 1, MPP),
        (0, False, 2, MPP / 2),
    ],
)
def test_a_turned_mirrored_or_rescaled_section_is_found(
    engine, slide, pieces, degrees, mirror, zoom, mpp
):
    piece, xy = pieces[0], on_tissue(pieces[0])
    truth = placing(piece, (600 * zoom, 650 * zoom), degrees, mirror=mirror, zoom=zoom)
    ihc = slide("ihc", mounted((1300 * zoom, 1300 * zoom), (piece, truth)), mpp)
    found = register(engine, slide("he", piece), ihc)
    assert found.verdict == "good"
    assert distances(found.to_ihc(xy), moved(truth, xy)).max() * MPP / zoom < 50


def test_bending_is_followed(engine, slide, pieces):
    def bend(xy):
        return xy + 12 * np.sin(xy[..., ::-1] / 80)

    piece, ihc_xy = pieces[1], on_tissue(pieces[1])
    grid = np.indices(piece.shape[:2], np.float32)[::-1].transpose(1, 2, 0)
    bent = cv2.remap(piece, np.ascontiguousarray(bend(grid)), None, cv2.INTER_LINEAR)
    found, xy = register(engine, slide("he", piece), slide("ihc", bent)), bend(ihc_xy)
    affine = np.linalg.lstsq(np.c_[xy, np.ones(len(xy))], ihc_xy)[0].T
    best_affine = np.median(distances(moved(affine, xy), ihc_xy))
    assert np.median(distances(found.to_ihc(xy), ihc_xy)) < best_affine / 4


@pytest.mark.parametrize("mpp", [MPP, None])
def test_a_control_three_times_larger_is_ignored(engine, slide, pieces, mpp):
    piece, xy = pieces[0], on_tissue(pieces[0])
    truth = placing(piece, (2300, 600), 110)
    control = [(one, placing(one, (600, 450 + 330 * n))) for n, one in enumerate(pieces[1:])]
    ihc = slide("ihc", mounted((2900, 1600), (piece, truth), *control), mpp)
    found = register(engine, slide("he", piece), ihc)
    assert distances(found.to_ihc(xy), moved(truth, xy)).max() * MPP < 100


def test_matching_points_choose_between_two_copies(run, tmp_path, slide, pieces):
    piece, xy = pieces[0], on_tissue(pieces[0])
    copies = [placing(piece, (600, 600), 20), placing(piece, (1800, 600), 35)]
    slide("he", piece)
    slide("ihc", mounted((2400, 1200), *((piece, copy) for copy in copies)))
    mapping = ("register", "he", "ihc", "--points", write_csv(tmp_path / "xy.csv", "x,y", xy))
    found = run(*mapping, "--json").json
    misses = [distances(found["points"], moved(copy, xy)).max() * MPP for copy in copies]
    assert not found["reliable"] or min(misses) < 100
    for copy in copies:
        pairs = write_csv(tmp_path / "pairs.csv", "x,y,ihc_x,ihc_y", np.c_[xy, moved(copy, xy)])
        chosen = run(*mapping, "--pairs", pairs, "--json").json
        assert distances(chosen["points"], moved(copy, xy)).max() < 1


def test_fragments_move_alone_and_a_lost_one_takes_no_other_tissue(run, slide, pieces, tmp_path):
    centres = [(550, 450), (1500, 450), (1000, 1150)]
    before = [placing(one, centre) for one, centre in zip(pieces, centres, strict=False)]
    after = [placing(pieces[0], (1550, 1200), 165), placing(pieces[1], (550, 1050), 205)]
    control = (pieces[3], placing(pieces[3], (2300, 500), 70))
    slide("he", mounted((2100, 1600), *zip(pieces, before, strict=False)))
    slide("ihc", mounted((2800, 1700), *zip(pieces, after, strict=False), control))
    own = [on_tissue(piece) for piece in pieces]
    xy = np.vstack(list(map(moved, before, own)))
    truth = np.vstack(list(map(moved, after, own)))
    points = write_csv(tmp_path / "points.csv", "x,y", xy)
    done = run("register", "he", "ihc", "--points", points, "--json")
    found, lost = done.json["points"][: len(truth)], done.json["points"][len(truth) :]
    assert done.json["reliable"]
    assert distances(found, truth).max() * MPP < 50
    assert lost == [None] * len(own[2])
    assert "not found on the IHC" in done.err


def test_unrelated_tissue_transfers_nothing_until_points_replace_it(
    run, study, slide, pieces, tmp_path
):
    he, ihc = slide("he", pieces[0]), slide("ihc", pieces[1])
    points = tmp_path / "points.csv"
    points.write_text("\ufeff ;X;Y\r\n1;100,5;200\r\n", encoding="utf-8")
    command = ("register", "he", "ihc", "--points", points, "--json")
    done = run(*command)
    assert (done.json["reliable"], done.json["points"]) == (False, [None])
    assert "--pairs" in done.err
    assert np.isnan(read_registration(study, he, ihc).to_ihc(on_tissue(pieces[0]))).all()

    corners = np.array([[0, 0], [400, 0], [0, 300]])
    pairs = write_csv(tmp_path / "p.csv", "x,y,ihc_x,ihc_y", np.c_[corners, corners[:, ::-1] + 7])
    for done in (run(*command, "--pairs", pairs), run(*command)):
        assert (done.json["reliable"], done.json["points"]) == (True, [[207, 107.5]])
    assert not run(*command, "--again").json["reliable"]


def test_what_is_stored_belongs_to_these_pixels_and_this_format(
    run, study, slide, pieces, tmp_path
):
    he, ihc = slide("he", pieces[0]), slide("ihc", pieces[0])
    rows = [[0, 0, 0, 0], [9, 0, 9, 0], [0, 9, 0, 9]]
    run("register", "he", "ihc", "--pairs", write_csv(tmp_path / "p.csv", "x,y,ihc_x,ihc_y", rows))
    assert read_registration(study, he, ihc)
    assert read_registration(study, ihc, he) is None
    assert read_registration(study, he, slide("ihc", pieces[1])) is None
    [path] = (study.folder / "registrations").iterdir()
    safetensors.numpy.save_file({}, path, {"facts": '{"format": 99}'})
    with pytest.raises(MorphoscopeError, match="newer Morphoscope"):
        read_registration(study, he, ihc)


@pytest.mark.parametrize(
    ("option", "text", "complaint"),
    [
        ("--points", "a,b\n1,2", "no column x"),
        ("--points", "x,y\n1,2\n3,nan", "y of point 2"),
        ("--pairs", "x,y,ihc_x,ihc_y\n0,0,0,0\n5,9,5,9", "three or more"),
        ("--pairs", "x,y,ihc_x,ihc_y\n0,0,0,0\n5,5,5,5\n9,9,9,9", "not in a line"),
        ("--pairs", "x,y,ihc_x,ihc_y\n0,0,0,0\n9,0,9,0\n0,9,0,9\n9,9,4,3", "do not fit"),
        ("--points", "x,y\n1,2", "No tissue was found on he"),
    ],
)
def test_bad_input_is_named_and_stores_nothing(
    run, study, slide, tmp_path, option, text, complaint
):
    for name in ("he", "ihc"):
        slide(name, np.zeros((300, 300, 3), np.uint8))
    (tmp_path / "given.csv").write_text(text)
    assert complaint in run("register", "he", "ihc", option, tmp_path / "given.csv", status=1).err
    assert not (study.folder / "registrations").exists()


@pytest.mark.parametrize(
    ("pair", "degrees", "mirror", "limit_px"),
    [("lung-lesion", 0, False, 6.2), ("lung-lesion", 37, True, 6.2), ("rat-kidney", 180, False, 3)],
)
def test_landmarks_that_people_placed(
    run, add, real_data, tmp_path, pair, degrees, mirror, limit_px
):
    folder = real_data / "landmarks" / pair
    truth = np.loadtxt(folder / "IHC.csv", delimiter=",", skiprows=1)
    path = folder / "IHC.jpg"
    if degrees:
        image, path = cv2.imread(str(path)), tmp_path / "IHC.png"
        affine = placing(image, (700, 700), degrees, mirror=mirror)
        cv2.imwrite(str(path), cv2.warpAffine(image, affine, (1400, 1400), borderValue=GLASS_RGB))
        truth = moved(affine, truth)
    add(folder / "HE.jpg")
    add(path)
    done = run("register", "HE", "IHC", "--points", folder / "HE.csv", "--json").json
    assert done["reliable"]
    assert np.median(distances(done["points"], truth)) <= limit_px


def test_real_fragments_align_and_another_organ_does_not(engine, add, real_data):
    he, ihc, brain = (
        add(real_data / "slides" / f"{name}.svs")
        for name in ("duodenum_HE", "duodenum_chromogranin", "brain_HE")
    )
    found = register(engine, he, ihc)
    kept = [(5300, 3300), (9100, 4500), (4600, 7700), (3300, 10300), (3400, 14200), (3700, 17000)]
    assert all(verdict.usable for verdict in found.verdicts_at(np.array(kept)))
    assert found.verdicts_at(np.array([[12000, 2500]])) == ["unmatched"]
    assert register(engine, brain, ihc).verdict == "unreliable"
