import numpy as np
import pytest

from core.geometry import Raster
from core.patches.grid import tissue_patches
from core.patches.tissue import PEN, TISSUE
from core.recipe import TissueSettings


def patches(labels, raster, side_px, **settings):
    found = tissue_patches(labels, raster, side_px=side_px, settings=TissueSettings(**settings))
    assert found.dtype == np.int64 and found.shape[1:] == (2,)
    return {(x, y) for x, y in found.tolist()}


def naive_share(mask, raster, x, y, side_px):
    def overlaps(start, origin, count):
        edges = origin + raster.downsample * np.arange(count + 1)
        return np.diff(edges.clip(start, start + side_px)) / side_px

    height, width = mask.shape
    return overlaps(y, raster.top, height) @ mask @ overlaps(x, raster.left, width)


@pytest.mark.parametrize("seed", range(30))
def test_patches_agree_with_exact_areas(seed):
    random = np.random.default_rng(seed)
    blocks = random.choice(3, (4, 3), p=[0.4, 0.5, 0.1]).astype(np.uint8)
    blocks[1, 1] = TISSUE
    labels = blocks.repeat(3, axis=0).repeat(3, axis=1)
    raster = Raster(*random.integers(-200_000, 200_000, 2).tolist(), random.uniform(8, 40))
    side = round(raster.downsample * random.uniform(0.6, 1.5))
    min_share = random.uniform(0.2, 0.9)
    found = patches(labels, raster, side, min_share=min_share)

    cells = [
        ((raster.left // side + column) * side, (raster.top // side + row) * side)
        for column in range(-1, 18)
        for row in range(-1, 23)
    ]
    share = {cell: naive_share(labels == TISSUE, raster, *cell, side) for cell in cells}
    assert found and found <= set(cells)
    for x, y in cells:
        ink = naive_share(labels == PEN, raster, x, y, side)
        steps = (-side, 0, side)
        nearby = max(share.get((x + dx, y + dy), 0) for dx in steps for dy in steps)
        if ink > 0.251 or share[x, y] < min_share / 5:
            assert (x, y) not in found
        elif ink < 0.249 and nearby > min_share + 1e-3 and abs(share[x, y] - min_share) > 1e-3:
            assert ((x, y) in found) == (share[x, y] > min_share)


def test_lattice_is_anchored_at_zero_and_outside_is_glass():
    labels = np.full((10, 10), TISSUE, np.uint8)
    found = patches(labels, Raster(-130, 109_070, 25.0), 100)
    assert found == {(x, y) for x in (-100, 0) for y in (109_100, 109_200)}


def test_full_cells_reach_a_share_of_one():
    labels = np.full((100, 100), TISSUE, np.uint8)
    assert len(patches(labels, Raster(0, 0, 31.696), 222, min_share=1)) == 14 * 14


def test_glass_gives_no_patch_even_with_no_minimum_share():
    assert patches(np.zeros((9, 9), np.uint8), Raster(5, 5, 3.3), 7, min_share=0) == set()


@pytest.mark.parametrize("shift", range(0, 224, 16))
def test_a_piece_smaller_than_a_patch_survives_anywhere(shift):
    labels = np.zeros((30, 30), np.uint8)
    labels[10:16, 10:16] = TISSUE
    assert patches(labels, Raster(shift, shift, 32.0), 224)


@pytest.mark.parametrize("shift", range(0, 224, 16))
def test_a_core_thinner_than_half_a_patch_is_covered_along_its_length(shift):
    labels = np.zeros((30, 140), np.uint8)
    labels[10:13] = TISSUE
    assert {x for x, _ in patches(labels, Raster(0, shift, 32.0), 224)} == set(range(0, 4480, 224))


def test_a_million_cells_smaller_than_mask_pixels():
    labels = np.zeros((250, 250), np.uint8)
    labels[::2] = TISSUE
    found = tissue_patches(labels, Raster(0, 0, 400.0), side_px=100, settings=TissueSettings())
    assert len(found) == 500_000
    assert (found[:, 1] // 400 % 2 == 0).all()
