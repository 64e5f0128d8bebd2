"""Tissue detection on painted overviews, where the truth is what was painted."""

import tracemalloc

import cv2
import numpy as np
import pytest

from core.geometry import Box, Raster
from core.patches.grid import tissue_patches
from core.patches.tissue import GLASS, PEN, TISSUE, detect_tissue, overview_downsample
from core.recipe import TissueSettings

UM_PER_PX = 16
SHAPE = (420, 560)
CELL_PX = 7

TISSUES = {
    "dark H&E": (150, 70, 150),
    "pale H&E": (238, 222, 233),
    "eosin": (235, 110, 160),
    "lymphoid": (75, 45, 135),
    "blood": (200, 40, 70),
    "orange blood": (215, 65, 75),
    "faint counterstain": (222, 223, 232),
    "blue counterstain": (110, 125, 185),
    "sky-blue counterstain": (150, 175, 215),
    "DAB": (150, 100, 60),
    "dense DAB": (75, 42, 25),
    "DAB with counterstain": (150, 145, 148),
}
INKS = {
    "blue": (30, 60, 180),
    "navy": (20, 30, 100),
    "pale blue": (90, 140, 220),
    "green": (30, 140, 100),
    "pale green": (130, 205, 180),
    "black": (22, 20, 18),
    "worn black": (70, 70, 72),
    "red": (205, 20, 25),
}


class Overview:
    """Each layer multiplies the light, as stain and ink do."""

    def __init__(self, glass=(243, 243, 243), seed=0):
        self.random = np.random.default_rng(seed)
        self.light = np.full((*SHAPE, 3), glass, np.float32)

    def absorb(self, amount, colour):
        self.light *= (np.float32(colour) / 243) ** np.float32(amount)[..., None]

    def tissue(self, where, colour):
        grain = cv2.GaussianBlur(self.random.normal(size=SHAPE), (0, 0), 0.7)
        self.absorb(where * (1 + 0.2 * grain / grain.std()).clip(0), colour)
        return where

    def fat(self, where, colour):
        """The walls between cells of about 80 µm, drawn finer than a pixel."""
        centres = self.random.random((SHAPE[0] * 4, SHAPE[1] * 4)) > 1 / 400
        _, cells = cv2.distanceTransformWithLabels(centres.view(np.uint8), cv2.DIST_L2, 3)
        walls = (cells != np.roll(cells, 1, 0)) | (cells != np.roll(cells, 1, 1))
        self.absorb(where * shares(walls, 4), colour)
        return where

    def ink(self, where, colour):
        self.absorb(cv2.GaussianBlur(np.float32(where), (0, 0), 1.2), colour)
        return where

    def rgb(self, noise=0.7, quality=90):
        noisy = self.light + self.random.normal(0, noise, self.light.shape)
        bgr = noisy.round().clip(0, 255).astype(np.uint8)[..., ::-1]
        _, stored = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])
        return cv2.imdecode(stored, cv2.IMREAD_COLOR_RGB)


def disc(x, y, radius):
    rows, columns = np.indices(SHAPE)
    return np.hypot(columns - x, rows - y) <= radius


def stroke(start, end, width):
    return cv2.line(np.zeros(SHAPE, np.uint8), start, end, 1, width) > 0


def shares(mask, side):
    return mask.reshape(mask.shape[0] // side, side, -1, side).mean(axis=(1, 3))


def detect(rgb, scanned=None, um_per_px=UM_PER_PX, **settings):
    scanned = np.ones(rgb.shape[:2], bool) if scanned is None else scanned
    return detect_tissue(rgb, scanned, um_per_px=um_per_px, settings=TissueSettings(**settings))


def kept_cells(labels):
    x, y = tissue_patches(labels, Raster(0, 0, 1), side_px=CELL_PX, settings=TissueSettings()).T
    kept = np.zeros((SHAPE[0] // CELL_PX, SHAPE[1] // CELL_PX), bool)
    kept[y // CELL_PX, x // CELL_PX] = True
    return kept


def assert_finds(result, *pieces):
    for piece in pieces:
        assert (result.labels[piece] == TISSUE).mean() >= 0.95
    assert (result.labels[~np.any(pieces, axis=0)] == TISSUE).mean() < 0.02
    assert not (result.labels == PEN).any()
    assert result.warnings == ()


@pytest.mark.parametrize("glass", [(255, 255, 255), (205, 200, 185)])
@pytest.mark.parametrize("kind", TISSUES)
def test_every_stain_is_kept_beside_dark_tissue(kind, glass):
    slide = Overview(glass)
    piece = slide.tissue(disc(170, 210, 130), TISSUES[kind])
    dark = slide.tissue(disc(390, 210, 110) & ~piece, TISSUES["dark H&E"])
    assert_finds(detect(slide.rgb()), piece, dark)


@pytest.mark.parametrize("walls", [(215, 130, 180), (170, 170, 180)], ids=["H&E", "IHC"])
@pytest.mark.parametrize("um_per_px", [8, 16, 25])
def test_fat_is_kept(walls, um_per_px):
    slide = Overview()
    dark = slide.tissue(disc(330, 210, 70), TISSUES["dark H&E"])
    fat = slide.fat(disc(250, 210, 170) & ~dark, walls)
    assert_finds(detect(slide.rgb(), um_per_px=um_per_px), fat, dark)


@pytest.mark.parametrize("kind", TISSUES)
@pytest.mark.parametrize("size", [(24, 28), SHAPE])
def test_an_image_without_glass_is_kept_whole(kind, size):
    slide = Overview()
    slide.tissue(np.ones(SHAPE, bool), TISSUES[kind])
    assert (detect(slide.rgb()[: size[0], : size[1]]).labels == TISSUE).mean() > 0.99


@pytest.mark.parametrize(
    ("ink", "kind"),
    [
        (ink, kind)
        for ink in INKS
        for kind in ["pale H&E", "blue counterstain", "dark H&E", "DAB"]
        # Pale ink over a dark stain gives colours that tissue has too, and is missed.
        if not (ink.startswith("pale") and kind in ["dark H&E", "DAB"])
    ],
)
def test_pen_is_dropped_and_clean_tissue_stays(ink, kind):
    slide = Overview()
    tissue = slide.tissue(disc(280, 210, 170), TISSUES[kind])
    marks = stroke((20, 60), (540, 330), 30) | stroke((40, 380), (120, 390), 24)
    slide.ink(marks, INKS[ink])
    result = detect(slide.rgb())
    kept = kept_cells(result.labels)
    assert (shares(marks, CELL_PX)[kept] > 0.5).mean() < 0.02
    assert kept[shares(tissue & ~marks, CELL_PX) == 1].mean() >= 0.95
    assert (result.labels[marks] == PEN).mean() > 0.9
    assert result.warnings == ()


@pytest.mark.parametrize("ink", ["blue", "green", "black"])
def test_pen_over_most_tissue_warns_and_can_be_kept(ink):
    slide = Overview()
    tissue = slide.tissue(disc(280, 210, 100), TISSUES["eosin"])
    slide.ink(disc(280, 210, 85), INKS[ink])
    (warning,) = detect(slide.rgb()).warnings
    assert "pen filter" in warning and "--keep-pen" in warning
    assert_finds(detect(slide.rgb(), drop_pen=False), tissue)


def test_a_pen_circle_does_not_enclose_glass():
    slide = Overview()
    slide.ink(disc(280, 210, 150) & ~disc(280, 210, 135), INKS["blue"])
    assert not (detect(slide.rgb()).labels == TISSUE).any()


@pytest.mark.parametrize("glass", [(255,) * 3, (190,) * 3, (240, 225, 235)], ids=str)
@pytest.mark.parametrize(("noise", "quality"), [(0, 100), (6, 95), (3, 70), (4, 30)])
@pytest.mark.parametrize("vignette", [0, 1])
def test_a_blank_slide_has_no_tissue(glass, noise, quality, vignette):
    slide = Overview(glass)
    rows, columns = np.indices(SHAPE)
    slide.absorb(vignette * (np.hypot(rows - 150, columns - 200) / 450) ** 2, (200, 196, 190))
    result = detect(slide.rgb(noise, quality))
    assert (result.labels == GLASS).all()
    assert result.warnings == ()


def test_coverslip_edges_dust_and_shadows_are_not_tissue():
    slide = Overview()
    tissue = slide.tissue(disc(280, 210, 80), TISSUES["pale H&E"])
    slide.absorb(stroke((30, 0), (38, 420), 3), (90, 90, 95))
    slide.absorb(stroke((0, 30), (560, 25), 2) | stroke((0, 38), (560, 33), 2), (170, 168, 165))
    slide.absorb(stroke((0, 400), (560, 400), 14), (235, 230, 200))
    slide.absorb(cv2.GaussianBlur(np.float32(disc(460, 300, 40)), (0, 0), 10), (170, 170, 170))
    for x, y in slide.random.integers(0, SHAPE[::-1], (80, 2)):
        slide.absorb(disc(x, y, slide.random.uniform(0.5, 3)), (110, 105, 100))
    result = detect(slide.rgb())
    assert (result.labels[tissue] == TISSUE).mean() >= 0.95
    assert not kept_cells(result.labels)[shares(disc(280, 210, 95), CELL_PX) == 0].any()


@pytest.mark.parametrize(
    ("fill", "declared"), [(0, True), (0, False), (255, True), (255, False), ((200, 0, 200), True)]
)
def test_unscanned_areas_and_black_borders_are_glass(fill, declared):
    slide = Overview((232, 218, 228))
    tissue = slide.tissue(disc(280, 210, 80), TISSUES["pale H&E"])
    scanned = np.zeros(SHAPE, bool)
    scanned[80:340, 145:415] = True
    rgb = slide.rgb()
    rgb[~scanned] = fill
    result = detect(rgb, scanned if declared else None)
    assert_finds(result, tissue)
    assert (result.labels[~scanned] == GLASS).all()


def test_nothing_scanned_is_no_tissue():
    result = detect(np.zeros((40, 50, 3), np.uint8), np.zeros((40, 50), bool))
    assert (result.labels == GLASS).all()


@pytest.mark.parametrize(
    ("settings", "filled"),
    [
        ({}, [True, False]),
        ({"fill_holes": False}, [False, False]),
        ({"max_hole_mm2": 1}, [True] * 2),
    ],
)
def test_holes_are_filled_up_to_a_set_area(settings, filled):
    slide = Overview()
    lumen_of_0_02_mm2, cyst_of_0_5_mm2 = disc(220, 210, 5), disc(320, 210, 25)
    slide.tissue(disc(280, 210, 150) & ~lumen_of_0_02_mm2 & ~cyst_of_0_5_mm2, TISSUES["eosin"])
    labels = detect(slide.rgb(), **settings).labels
    assert [labels[210, 220] == TISSUE, labels[210, 320] == TISSUE] == filled


@pytest.mark.parametrize("kind", ["dark H&E", "pale H&E", "faint counterstain", "DAB"])
def test_small_and_thin_biopsies_survive(kind):
    slide = Overview()
    crumb_of_200_um = slide.tissue(disc(105, 105, 6), TISSUES[kind])
    core_of_110_um = slide.tissue(stroke((200, 301), (500, 301), 6), TISSUES[kind])
    kept = kept_cells(detect(slide.rgb()).labels)
    assert kept[shares(crumb_of_200_um, CELL_PX) > 0].any()
    assert kept[:, 30:70][shares(core_of_110_um, CELL_PX)[:, 30:70].any(axis=1)].any(axis=0).all()


def test_debris_filter_warns_when_it_takes_most_of_the_tissue():
    slide = Overview()
    slide.tissue(disc(100, 100, 30), TISSUES["eosin"])
    for x in range(200, 500, 60):
        slide.tissue(disc(x, 300, 18), TISSUES["eosin"])
    result = detect(slide.rgb(), min_piece_mm2=0.5)
    assert "debris filter" in result.warnings[0]
    assert (result.labels[100, 100], result.labels[300, 200]) == (TISSUE, GLASS)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (3, 2)])
@pytest.mark.parametrize("um_per_px", [16, 500])
def test_an_overview_of_a_few_pixels_is_labelled(shape, um_per_px):
    rgb = np.full((*shape, 3), TISSUES["eosin"], np.uint8)
    assert (detect(rgb, um_per_px=um_per_px).labels == TISSUE).all()


def test_overview_has_one_physical_resolution_and_is_never_enlarged():
    box = Box(-500, 0, 20_000, 20_000)
    assert overview_downsample(box, 0.25) == 2 * overview_downsample(box, 0.5)
    assert overview_downsample(Box(0, 0, 900, 900), 40) == 1


def test_a_huge_slide_needs_under_300_mb():
    downsample = overview_downsample(Box(0, 0, 100_000, 100_000), 0.5)
    slide = Overview()
    slide.fat(disc(280, 210, 170), (215, 130, 180))
    slide.ink(stroke((20, 60), (540, 330), 30), INKS["blue"])
    side = round(100_000 / downsample)
    rgb = np.pad(slide.rgb(), [(0, side - SHAPE[0]), (0, side - SHAPE[1]), (0, 0)], "wrap")
    tracemalloc.start()
    detect(rgb, um_per_px=0.5 * downsample)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 300e6
