"""Stain in patches, by colour deconvolution. Run the readers in a decoder process."""

import math
from contextlib import suppress

import cv2
import numpy as np

from core.geometry import Raster
from core.ihc.scoring import THRESHOLDS, Chromogen
from core.ihc.sections import glass_colour
from core.slides.info import SlideInfo
from core.slides.pixels import colours, read_overview, read_patches
from core.slides.regions import DamagedTile, Regions

# Absorbance in red, green and blue, as commonly used with Ruifrok and Johnston's method.
HAEMATOXYLIN = (0.650, 0.704, 0.286)
EOSIN = (0.072, 0.990, 0.105)
CHROMOGENS = {Chromogen.dab: (0.268, 0.570, 0.776), Chromogen.red: (0.214, 0.851, 0.478)}
TISSUE_OD = 0.025
MIN_TISSUE = 0.15
"""The part of a matched place that must be tissue."""
_HAEMATOXYLIN_EDGES = np.r_[-np.inf, np.linspace(0, 1.5, 61)[1:-1], np.inf]
_GLASS_PX = 512


def optical_density(rgb: np.ndarray, glass: np.ndarray) -> np.ndarray:
    return np.log10(glass / np.maximum(rgb, 1))


def unmixed(density: np.ndarray, stain: tuple[float, ...], other: tuple[float, ...]) -> np.ndarray:
    """[..., 3] optical densities of a mixture of two stains -> [...] the amount of `stain`."""
    own, second = np.array(stain), np.array(other)
    apart = own - second * (own @ second) / (second @ second)
    return density @ apart / (apart @ own)


def read_glass(info: SlideInfo) -> np.ndarray:
    seen = read_overview(info, max(1, max(info.bounds.width, info.bounds.height) / _GLASS_PX))
    return glass_colour(seen.rgb, cv2.cvtColor(seen.rgb, cv2.COLOR_RGB2GRAY), seen.scanned)


def read_shares(info: SlideInfo, glass: np.ndarray, outlines: np.ndarray, px: int) -> np.ndarray:
    """[n, 4, 2] corners -> [n, chromogens, thresholds]: the positive part of the tissue in each.

    Each is read about `px` pixels across. NaN for NaN corners, too little tissue, or damage.
    """
    regions = Regions(info, rough=False)
    shares = np.full((len(outlines), len(Chromogen), len(THRESHOLDS)), np.nan, np.float32)
    for row in np.flatnonzero(np.isfinite(outlines).all(axis=(1, 2))):
        with suppress(DamagedTile):
            density = optical_density(_pixels_within(regions, outlines[row], px), glass)
            tissue = density[density.mean(axis=1) > TISSUE_OD]
            if len(tissue) > MIN_TISSUE * len(density):
                amounts = [unmixed(tissue, CHROMOGENS[one], HAEMATOXYLIN) for one in Chromogen]
                shares[row] = (np.array(amounts)[..., None] > THRESHOLDS).mean(axis=1)
    return shares


def _pixels_within(regions: Regions, corners: np.ndarray, px: int) -> np.ndarray:
    """[pixels, 3] inside a parallelogram."""
    sides = corners[[1, 3]] - corners[0]
    step = max(1.0, float(np.linalg.norm(sides, axis=1).max()) / px)
    left, top = map(math.floor, corners.min(axis=0))
    width, height = np.ceil((corners.max(axis=0) - (left, top)) / step).astype(int).clip(1).tolist()
    rgb = colours(regions.read(Raster(left, top, step), width, height))
    centres = (np.dstack(np.meshgrid(np.arange(width), np.arange(height))) + 0.5) * step
    along = (centres - (corners[0] - (left, top))) @ np.linalg.pinv(sides)
    return rgb[((along >= 0) & (along < 1)).all(axis=2)]


def read_haematoxylin(
    info: SlideInfo, glass: np.ndarray, xy: np.ndarray, side_px: int, px: int
) -> np.ndarray:
    """[n, 2] corners of H&E patches -> [n, bins]: their tissue's pixels, by haematoxylin."""
    density = optical_density(read_patches(info, xy, side_px, px)[0], glass)
    amounts, tissue = unmixed(density, HAEMATOXYLIN, EOSIN), density.mean(axis=3) > TISSUE_OD
    pairs = zip(amounts, tissue, strict=True)
    return np.array([np.histogram(one[kept], _HAEMATOXYLIN_EDGES)[0] for one, kept in pairs])


def nuclear_density(counts: np.ndarray) -> np.ndarray:
    """[n, bins] -> [n]: the part of each patch's tissue above the slide's Otsu threshold."""
    whole = counts.sum(axis=0, dtype=float)
    below, mass = whole.cumsum(), (whole * np.arange(len(whole))).cumsum()
    between = (mass[-1] * below - mass * below[-1]) ** 2 / (below * (below[-1] - below)).clip(1)
    return counts[:, between.argmax() + 1 :].sum(axis=1) / counts.sum(axis=1).clip(1)
