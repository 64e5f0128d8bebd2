"""Tissue detection on real scans. Pixel sizes of the PNG and JPEG images are estimates."""

import cv2
import numpy as np
import openslide
import pytest
import tifffile

from core.geometry import Box, Raster
from core.patches.grid import tissue_patches
from core.patches.tissue import GLASS, PEN, TISSUE, overview_downsample
from core.recipe import TissueSettings
from tests.test_tissue import INKS, detect, shares


def reduced(pixels, um_per_px):
    factor = overview_downsample(Box(0, 0, *pixels.shape[1::-1]), um_per_px)
    small = cv2.resize(pixels, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
    return small, um_per_px * factor


def image_labels(path, um_per_px):
    rgb, um_per_px = reduced(cv2.imread(str(path), cv2.IMREAD_COLOR_RGB), um_per_px)
    return detect(rgb, um_per_px=um_per_px).labels


def slide_overview(path):
    with openslide.OpenSlide(path) as slide:
        top = slide.read_region((0, 0), slide.level_count - 1, slide.level_dimensions[-1])
        um_per_px = float(slide.properties["openslide.mpp-x"]) * slide.level_downsamples[-1]
    return reduced(np.array(top.convert("RGB")), um_per_px)


def patches(labels, side_px, downsample=1):
    raster = Raster(0, 0, downsample)
    return tissue_patches(labels, raster, side_px=side_px, settings=TissueSettings())


def test_brain_slide_gives_the_expected_patches(real_data):
    rgb, um_per_px = slide_overview(real_data / "slides/brain_HE.svs")
    labels = detect(rgb, um_per_px=um_per_px).labels
    assert len(patches(labels, 222, um_per_px / 0.5048)) == pytest.approx(3300, rel=0.07)


@pytest.mark.parametrize("name", ["brain_HE", "duodenum_HE", "duodenum_chromogranin"])
@pytest.mark.parametrize("strength", [0.4, 1, 2])
def test_faded_and_overstained_slides_keep_their_tissue(real_data, name, strength):
    rgb, um_per_px = slide_overview(real_data / f"slides/{name}.svs")
    visible = cv2.medianBlur(rgb.min(axis=2), 5) < 215
    far_from_it = cv2.dilate(visible.view(np.uint8), np.ones((15, 15), np.uint8)) == 0
    restained = (244 * (rgb / 244) ** strength).round().clip(0, 255).astype(np.uint8)
    result = detect(restained, um_per_px=um_per_px)
    assert (result.labels[visible] == TISSUE).mean() > 0.97
    assert (result.labels[far_from_it] == GLASS).mean() > 0.98
    assert not (result.labels == PEN).any()
    assert result.warnings == ()


@pytest.mark.parametrize("ink", ["blue", "green", "black", "red"])
def test_pen_painted_on_the_brain_slide_is_dropped(real_data, ink):
    rgb, um_per_px = slide_overview(real_data / "slides/brain_HE.svs")
    marks = cv2.line(np.zeros(rgb.shape[:2], np.float32), (300, 0), (450, 900), 1, 35)
    passed = (np.float32(INKS[ink]) / 243) ** cv2.GaussianBlur(marks, (0, 0), 1.5)[..., None]

    def ink_shares(overview):
        found = patches(detect(overview, um_per_px=um_per_px).labels, 7)
        return np.array([marks[y : y + 7, x : x + 7].mean() for x, y in found])

    before, after = ink_shares(rgb), ink_shares((rgb * passed).round().astype(np.uint8))
    assert (before > 0.5).mean() > 0.05
    assert (after > 0.5).mean() < 0.02
    assert (after == 0).sum() >= 0.95 * (before == 0).sum()


@pytest.mark.parametrize(
    ("name", "um_per_px"), [("black", 2), ("black", 4), ("black", 16), ("green", 16), ("green", 32)]
)
def test_real_pen_is_found(real_data, name, um_per_px):
    labels = image_labels(real_data / f"overviews/pen_{name}.png", um_per_px)
    marked = cv2.imread(str(real_data / f"overviews/pen_{name}_mask.png"), cv2.IMREAD_GRAYSCALE)
    marked = reduced(marked, um_per_px)[0] > 127
    assert (labels[marked] == PEN).mean() > 0.95
    assert (labels == PEN).sum() < 2.5 * marked.sum()
    assert (labels == TISSUE).any() == (name == "green")


def test_red_pen_is_dropped_and_the_tumour_beside_it_stays(real_data):
    labels = image_labels(real_data / "overviews/tcga-red-pen.png", 4)
    assert (labels[40:75, 10:35] == PEN).all()
    assert (labels[25:, 70:] == TISSUE).mean() > 0.98


def test_counterstained_lymph_node_and_its_fat_are_kept(real_data):
    labels = image_labels(real_data / "overviews/lymph-node-fat-IHC.jpg", 16)
    node, fat, glass = np.s_[200:450, 120:400], np.s_[100:550, 520:680], np.s_[860:, 1000:]
    assert (labels[node] == TISSUE).mean() > 0.99
    assert (labels[fat] == TISSUE).mean() > 0.95
    assert (labels[glass] == GLASS).all()


def test_a_field_without_glass_is_kept_whole(real_data):
    rgb, um_per_px = reduced(tifffile.imread(real_data / "formats/OS-1-detail.ome.tif"), 0.2271)
    assert (detect(rgb, um_per_px=um_per_px).labels == TISSUE).all()


def test_breast_fields_keep_every_patch_that_is_mostly_stained(real_data):
    paths = sorted((real_data / "ucsb-breast/images").glob("*.jpg"))
    assert len(paths) == 58
    for path in paths:
        rgb, um_per_px = reduced(cv2.imread(str(path), cv2.IMREAD_COLOR_RGB), 0.5)
        kept = patches(detect(rgb, um_per_px=um_per_px).labels, 7) // 7
        stained = np.argwhere(shares(rgb[:21, :28, 1] < 215, 7).T > 0.6)
        assert set(map(tuple, stained)) <= set(map(tuple, kept)), path.name
