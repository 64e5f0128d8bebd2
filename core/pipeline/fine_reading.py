"""The places and pixels of a finer heatmap's cells. A decoder process runs what reads files."""

from dataclasses import replace

import numpy as np

from core.patches.prepare import prepare_patches
from core.patches.tissue import TISSUE
from core.recipe import PATCH_PX, Recipe
from core.results.regions import drawn, inside
from core.results.tissue import TissueMask
from core.slides.info import SlideInfo
from core.study.slides import Slide


def cell_centres(xy: np.ndarray, side_px: int, cells: int) -> np.ndarray:
    """[n, 2] corners of patches -> [n, rows, columns, 2]."""
    along = (np.arange(cells) + 0.5) * side_px / cells
    return xy[:, None, None] + np.stack(np.meshgrid(along, along), axis=-1)


def on_tissue(mask: TissueMask, slide: Slide, centres: np.ndarray) -> np.ndarray:
    """[..., 2] -> [...]: on tissue that was found or added, and in no excluded region."""
    labels, raster, points = mask.labels(), mask.raster, centres.reshape(-1, 2)
    places = ((points - (raster.left, raster.top)) // raster.downsample).astype(int)
    within = ((places >= 0) & (places < labels.shape[::-1])).all(axis=1)
    kept = within.copy()
    kept[within] = labels[places[within, 1], places[within, 0]] == TISSUE
    for region in drawn(slide, "add"):
        kept |= inside(region, points, 0)
    for region in drawn(slide, "exclude"):
        kept &= ~inside(region, points, 0)
    return kept.reshape(centres.shape[:-1])


def read_mosaic(
    info: SlideInfo, corner: np.ndarray, extent: np.ndarray, side_px: int, recipe: Recipe
) -> np.ndarray:
    """`extent` (across, down) patches from `corner`, as one image.

    Each is resampled and stain-normalised alone, so it is the same in any block, and as in
    training. A damaged one is glass.
    """
    columns, rows = extent
    places = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), axis=-1).reshape(-1, 2)
    xy = corner + side_px * places
    read = prepare_patches(info, xy, side_px, replace(recipe, reject_blank=False))
    patches = np.full((len(xy), PATCH_PX, PATCH_PX, 3), info.background, np.uint8)
    patches[read.kept] = read.patches
    grid = patches.reshape(rows, columns, PATCH_PX, PATCH_PX, 3)
    return grid.swapaxes(1, 2).reshape(rows * PATCH_PX, columns * PATCH_PX, 3)
