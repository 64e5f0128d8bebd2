"""Pixels for analysis, in the colours that the file stores. Run these in a decoder process."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

from core.errors import SlideError
from core.geometry import Raster
from core.slides.info import SlideInfo
from core.slides.regions import DamagedTile, Regions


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
    """[n, 2] top-left corners -> patches [n, out_px, out_px, 3], and [n] which could be read."""
    regions = Regions(info, rough=False)
    patches = np.zeros((len(xy), out_px, out_px, 3), np.uint8)
    readable = np.zeros(len(xy), bool)
    for index, (x, y) in enumerate(xy):
        with suppress(DamagedTile):
            raster = Raster(int(x), int(y), side_px / out_px)
            patches[index] = colours(regions.read(raster, out_px, out_px))
            readable[index] = True
    return patches, readable


def read_overview(info: SlideInfo, downsample: float) -> Overview:
    """The scanned area; the last row and column may reach past it."""
    bounds = info.bounds
    raster = Raster(bounds.left, bounds.top, downsample)
    regions = Regions(info, rough=True)
    width, height = math.ceil(bounds.width / downsample), math.ceil(bounds.height / downsample)
    pixels = regions.read(raster, width, height)
    scanned = pixels[..., 3] >= 128
    if regions.damaged_tiles and not scanned.any():
        raise SlideError(f"No part of {info.name} can be read. Copy or export it again.")
    return Overview(colours(pixels), scanned, raster)


def colours(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return cast(NDArray[np.uint8], cv2.cvtColor(pixels, cv2.COLOR_RGBA2RGB))
