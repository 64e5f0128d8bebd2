"""Pixels for analysis, in the colours that the file stores. Run these in a decoder process."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

from core.errors import SlideError
from core.geometry import Box, Raster
from core.slides.info import SlideInfo
from core.slides.mosaic import Mosaic
from core.slides.pyramid import best_level, stored_levels
from core.slides.regions import BLOCK_PX, DamagedTile, Regions
from core.slides.sources import Pixels


@dataclass(frozen=True, slots=True)
class Overview:
    rgb: NDArray[np.uint8]
    """[rows, columns, 3]"""
    scanned: NDArray[np.bool_]
    """[rows, columns]; False where the slide is transparent or no level can be read."""
    raster: Raster


def read_patches(
    info: SlideInfo, xy: NDArray[np.integer], side_px: int, out_px: int
) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
    """[n, 2] top-left corners -> patches [n, out_px, out_px, 3], and [n] which could be read.

    A patch is the same in any company and order, but is quickest soon after its neighbours.
    """
    patches = np.empty((len(xy), out_px, out_px, 3), np.uint8)
    readable = np.ones(len(xy), bool)
    with _squares(info, side_px, out_px) as read:
        for index, (x, y) in enumerate(xy.tolist()):
            try:
                if (square := read(int(x), int(y), patch := patches[index])) is not patch:
                    resize(square, into=patch)
            except DamagedTile:
                patches[index], readable[index] = 0, False
    return patches, readable


@contextmanager
def _squares(
    info: SlideInfo, side_px: int, out_px: int
) -> Iterator[Callable[[int, int, Pixels], Pixels]]:
    """Reads the patch at a corner as RGB, at the size that is quickest."""
    regions = Regions(info, rough=False)
    level = best_level(stored_levels(info.levels), side_px / out_px)
    # On a coarser level, a patch is taken to the nearest whole pixel.
    side = max(1, round(side_px / level.downsample))

    def square(x: int, y: int) -> Box:
        left, top = round(x / level.downsample), round(y / level.downsample)
        return Box(left, top, left + side, top + side)

    def general(box: Box) -> Pixels:
        return colours(regions.read_stored(level, box))

    if side > BLOCK_PX:
        yield lambda x, y, _: colours(regions.read(Raster(x, y, side_px / out_px), out_px, out_px))
    elif jpegs := info.jpeg_tiles_of(info.levels.index(level)):
        with Path(info.path).open("rb", buffering=0) as file:
            mosaic = Mosaic(info, jpegs, file, general)
            yield lambda x, y, spare: mosaic.read(square(x, y), spare)
    else:
        # These readers keep the tiles that they have lately decoded.
        yield lambda x, y, _: general(square(x, y))


def resize(square: Pixels, *, into: Pixels) -> None:
    """OpenCV's cubic filter aliases when it shrinks; its area filter is quick only for halving."""
    if 1.8 < len(square) / len(into) < 2.2:
        half = len(square) // 2
        # An odd side loses its last pixel, which is no more than rounding the side has cost.
        even = square[: 2 * half, : 2 * half]
        square = cast(Pixels, cv2.resize(even, (half, half), interpolation=cv2.INTER_AREA))
    method = cv2.INTER_CUBIC if len(square) < 1.1 * len(into) else cv2.INTER_AREA
    cv2.resize(square, into.shape[:2], into, interpolation=method)


def read_overview(info: SlideInfo, downsample: float, rows: range | None = None) -> Overview:
    """The scanned area, or some rows of it; the last row and column may reach past it."""
    bounds = info.bounds
    wanted = rows or range(math.ceil(bounds.height / downsample))
    raster = Raster(bounds.left, bounds.top + round(wanted.start * downsample), downsample)
    regions = Regions(info, rough=True)
    pixels = regions.read(raster, math.ceil(bounds.width / downsample), len(wanted))
    scanned = pixels[..., 3] >= 128
    if regions.damaged_tiles and not rows and not scanned.any():
        raise SlideError(f"No part of {info.name} can be read. Copy or export it again.")
    return Overview(colours(pixels), scanned, raster)


def colours(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return cast(NDArray[np.uint8], cv2.cvtColor(pixels, cv2.COLOR_RGBA2RGB))
