import pickle
from itertools import pairwise

import cv2
import numpy as np
import openslide
import pytest
from PIL import ImageCms
from sklearn.metrics import roc_auc_score

from core.demo.cohort import TISSUE_TYPES, case_layout, cohort, planted_types, write_case
from core.demo.layout import CELL_PX, GLASS, PATCH, Tissue, majority
from core.demo.section import to_section, write_section
from core.demo.staining import GLASS_RGB, HAEMATOXYLIN_EOSIN_BLOOD, scanned
from core.demo.svs import write_svs

SIDE = 224


def lattice(width, height):
    rows, columns = np.mgrid[: height // SIDE, : width // SIDE]
    return SIDE * np.column_stack([columns.ravel(), rows.ravel()])


def tissue_patches(layout):
    return (layout != GLASS).sum() * CELL_PX**2 / SIDE**2


def test_openslide_reads_colours_and_scale_at_every_level(tmp_path):
    rgb = np.full((600, 4200, 3), (220, 90, 160), np.uint8)
    rgb[:, 2100:] = (40, 120, 200)
    write_svs(tmp_path / "halves.svs", rgb, mpp=0.25)
    with openslide.OpenSlide(tmp_path / "halves.svs") as slide:
        assert slide.properties["openslide.vendor"] == "aperio"
        assert float(slide.properties["openslide.mpp-x"]) == 0.25
        assert "synthetic" in slide.properties["openslide.comment"]
        assert slide.level_downsamples == pytest.approx((1, 4, 16), rel=0.01)
        for level in range(3):
            for x in (500, 3500):
                pixel = slide.read_region((x, 300), level, (1, 1)).getpixel((0, 0))
                assert pixel[:3] == pytest.approx(rgb[300, x].tolist(), abs=3)


def test_slide_can_have_a_profile_and_no_scale(tmp_path):
    icc = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    write_svs(tmp_path / "tiny.svs", np.zeros((20, 30, 3), np.uint8), mpp=None, icc=icc)
    with openslide.OpenSlide(tmp_path / "tiny.svs") as slide:
        assert "openslide.mpp-x" not in slide.properties
        assert slide.read_region((0, 0), 0, (1, 1)).info["icc_profile"] == icc


def test_colour_follows_beer_lambert():
    for amounts in np.random.default_rng(0).integers(0, 120, (20, 3)):
        rgb = scanned(np.full((8, 8, 3), amounts, np.uint8), HAEMATOXYLIN_EOSIN_BLOOD)
        expected = GLASS_RGB * np.exp(-amounts / 100 @ HAEMATOXYLIN_EOSIN_BLOOD)
        assert rgb[4, 4] == pytest.approx(expected, abs=2)


def test_majority_agrees_with_counting_pixels():
    rng = np.random.default_rng(0)
    layout = np.pad(rng.integers(len(Tissue), size=(9, 12)), 3, constant_values=GLASS)
    pixels = np.kron(layout, np.ones((CELL_PX, CELL_PX), int))
    side = 3 * CELL_PX
    xy = CELL_PX * rng.integers(-4, 22, (300, 2))
    for (x, y), found in zip(xy, majority(layout, xy, side), strict=True):
        patch = pixels[max(y, 0) : max(y + side, 0), max(x, 0) : max(x + side, 0)]
        tissue = patch[patch != GLASS]
        assert found == (np.bincount(tissue).argmax() if tissue.size else GLASS)


def test_cohort_is_seeded_and_can_be_sent_to_another_process():
    assert pickle.loads(pickle.dumps(cohort(3))) == cohort(3) != cohort(4)
    assert len({case.name for case in cohort()}) == len({case.patient for case in cohort()}) == 16


@pytest.mark.parametrize("seed", range(5))
def test_the_first_four_biopsies_have_four_different_hosts(seed):
    resection, *biopsies = cohort(seed)[:5]
    assert resection.shares is None
    assert len({case.shares[-1][0] for case in biopsies}) == 4


@pytest.mark.parametrize("seed", range(2))
def test_biomarker_follows_pleomorphic_tumour_but_not_perfectly(seed):
    cases = cohort(seed)
    layouts = [case_layout(case) for case in cases]
    shares = [np.mean(layout[layout != GLASS] == Tissue.PLEOMORPHIC_TUMOUR) for layout in layouts]
    assert sum(case.positive for case in cases) == 8
    assert 0.9 < roc_auc_score([case.positive for case in cases], shares) < 1
    assert all(74 <= tissue_patches(layout) <= 94 for layout in layouts[1:])


def test_first_slide_is_large_and_has_every_type():
    case = cohort()[0]
    layout = case_layout(case)
    height, width = CELL_PX * np.array(layout.shape)
    types = planted_types(case, lattice(width, height), SIDE)
    assert width > height
    assert 600 < tissue_patches(layout) < 700
    assert np.bincount(types[types != GLASS], minlength=len(TISSUE_TYPES)).min() >= 30


def test_a_case_is_rendered_the_same_every_time(tmp_path):
    first, second = (write_case(cohort()[1], tmp_path / folder) for folder in "ab")
    assert first.name == "synthetic-02.svs"
    assert first.read_bytes() == second.read_bytes()


def test_pixels_show_the_planted_types(tmp_path):
    case = cohort()[0]
    with openslide.OpenSlide(write_case(case, tmp_path)) as slide:
        assert float(slide.properties["openslide.mpp-x"]) == 0.5
        xy = lattice(*slide.dimensions)
        corners = [tuple(corner) for corner in xy.tolist()]
        patches = np.stack([slide.read_region(at, 1, (SIDE // 4,) * 2) for at in corners])
    types = planted_types(case, xy, SIDE)
    red = np.array([cv2.mean(patch)[0] for patch in patches])

    layout = case_layout(case)
    glass = np.array(
        [np.mean(layout[y : y + PATCH, x : x + PATCH] == GLASS) for x, y in xy // CELL_PX]
    )
    off_the_edge = np.isin(glass, (0, 1))

    # Haematoxylin absorbs red, so the types rank by how crowded their nuclei are.
    ranked = [Tissue.LYMPHOID, Tissue.GLANDULAR_TUMOUR, Tissue.STROMA, Tissue.FAT, GLASS]
    for darker, paler in pairwise(ranked):
        pair = off_the_edge & np.isin(types, (darker, paler))
        assert roc_auc_score(types[pair] == paler, red[pair]) > 0.95


def tissue_points(layout):
    return CELL_PX * (np.argwhere(layout != GLASS)[:, ::-1] + 0.5)


def colours_at(path, xy):
    with openslide.OpenSlide(path) as slide:
        rgb = np.asarray(slide.read_region((0, 0), 0, slide.dimensions))[..., :3]
    columns, rows = xy.astype(int).T
    return cv2.blur(rgb, (9, 9))[rows, columns].astype(float)


def test_a_section_is_brown_in_the_pleomorphic_tumour_and_shares_its_glands(tmp_path):
    case = next(case for case in cohort()[1:] if case.positive and len(case.shares) == 3)
    layout = case_layout(case)
    xy, types = tissue_points(layout), layout[layout != GLASS]
    he = colours_at(write_case(case, tmp_path), xy)
    ihc = colours_at(write_section(case, tmp_path), to_section(case, xy))
    brown = ihc[:, 0] > ihc[:, 2] + 10
    assert brown[types == Tissue.PLEOMORPHIC_TUMOUR].mean() > 0.5
    assert brown[types != Tissue.PLEOMORPHIC_TUMOUR].mean() < 0.02
    glands = types == Tissue.GLANDULAR_TUMOUR
    assert np.corrcoef(he[glands, 0], ihc[glands, 0])[0, 1] > 0.9


@pytest.mark.parametrize("positive", [True, False])
def test_a_section_is_turned_and_bent_and_a_negative_one_is_mirrored(positive):
    case = next(case for case in cohort()[1:] if case.positive == positive)
    xy = tissue_points(case_layout(case))
    design, moved = np.column_stack([xy, np.ones(len(xy))]), to_section(case, xy)
    affine = np.linalg.lstsq(design, moved)[0]
    assert np.linalg.det(affine[:2]) == pytest.approx(1 if positive else -1, abs=0.1)
    assert abs(affine[0, 1]) > 0.2
    assert 10 < np.hypot(*(design @ affine - moved).T).max() < 100
