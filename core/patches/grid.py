"""From a tissue mask to the patches that an encoder sees."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from core.geometry import Raster
from core.patches.tissue import PEN, TISSUE
from core.recipe import TissueSettings

MAX_INK_SHARE = 0.25
"""Of the pen label, which includes a margin around each stroke."""


def tissue_patches(
    labels: NDArray[np.uint8], raster: Raster, *, side_px: int, settings: TissueSettings
) -> NDArray[np.int64]:
    """Level-0 (x, y) corners, [n, 2], row by row, on the lattice that is anchored at (0, 0)."""
    height, width = labels.shape
    xs = _lattice_lines(raster.left, width * raster.downsample, side_px)
    ys = _lattice_lines(raster.top, height * raster.downsample, side_px)
    columns = (xs - raster.left) / raster.downsample
    rows = (ys - raster.top) / raster.downsample

    share = _cell_shares(labels == TISSUE, rows, columns)
    fullest_nearby = cv2.dilate(share, np.ones((3, 3), np.uint8))
    # The lattice can cut a small or thin piece so that none of its cells is full enough. Such
    # cells are judged against the fullest one beside them; a corner splits a piece four ways.
    needed = np.where(
        fullest_nearby >= settings.min_share,
        settings.min_share,
        settings.min_share * np.maximum(fullest_nearby, 0.25),
    )
    clean = _cell_shares(labels == PEN, rows, columns) <= MAX_INK_SHARE
    row, column = np.nonzero((share >= needed) & (share > 0) & clean)
    return np.stack([xs[column], ys[row]], axis=1)


def _lattice_lines(start: int, length: float, side_px: int) -> NDArray[np.int64]:
    last = math.ceil((start + length) / side_px)
    return np.arange(start // side_px, last + 1, dtype=np.int64) * side_px


def _cell_shares(
    mask: NDArray[np.bool_], rows: NDArray[np.floating], columns: NDArray[np.floating]
) -> NDArray[np.floating]:
    """The part of each cell that the mask covers, for cell edges given in mask pixels."""
    # A summed-area table is bilinear within a pixel, so interpolating it gives exact areas.
    table = cv2.integral(mask.view(np.uint8))
    areas = _between(_between(table, rows).T, columns).T
    # Unrounded, a full cell can come out a hair under 1 and an empty one a hair over 0.
    return np.round(areas / np.outer(np.diff(rows), np.diff(columns)), 4)


def _between(sums: np.ndarray, edges: NDArray[np.floating]) -> NDArray[np.floating]:
    """Differences of running sums between fractional rows; nothing lies beyond either end."""
    edges = np.clip(edges, 0, len(sums) - 1)
    below = np.minimum(edges.astype(int), len(sums) - 2)
    part = (edges - below)[:, None]
    return np.diff(sums[below] + part * (sums[below + 1] - sums[below]), axis=0)
