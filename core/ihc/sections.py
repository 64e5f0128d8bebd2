"""A slide's overview as a picture that looks alike in any stain, at any size.

Maps in this package are 3 × 3 and work on pixel indices, so a pixel's centre is a whole number.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from core.geometry import Box, Raster

TISSUE = 0.25
"""The least blurred density that is surely tissue."""
STAINED = 0.04
"""The least optical density that is."""
_RANKS = np.linspace(0, 1, 21)


class Band(NamedTuple):
    """Detail between two blurs, in pixels. Contrast below `floor` is not amplified."""

    fine: float
    coarse: float
    floor: float = 0.03


class Section:
    def __init__(self, rgb: np.ndarray, scanned: np.ndarray, raster: Raster) -> None:
        optical = _optical_density(rgb, scanned)
        stained = optical[optical > STAINED]
        steps = [STAINED / 2, *np.quantile(stained if stained.size else [1], _RANKS)]
        values = [0, *(0.2 + 0.8 * _RANKS)]
        self.density = np.interp(optical, steps, values).astype(np.float32)
        """0 on glass; on tissue, the rank of its optical density, from 0.2 to 1."""
        self.solid = max(TISSUE, np.interp(np.median(steps) / 4, steps, values))
        """Above the density of the haze between dark fragments."""
        self.raster = raster
        self.long_px = max(self.density.shape)
        self._pictures: dict[tuple[float, Band | None], np.ndarray] = {}

    @property
    def slide_from_pixel(self) -> np.ndarray:
        step = self.raster.downsample
        return moving(self.raster.left + step / 2, self.raster.top + step / 2) @ np.diag(
            [step, step, 1]
        )

    def picture(self, zoom: float, band: Band | None = None) -> np.ndarray:
        """The density, or its detail in a band, in the frame `zooming(zoom)`."""
        if (zoom, band) not in self._pictures:
            self._pictures[zoom, band] = (
                detail(self.picture(zoom), band) if band else _resized(self.density, zoom)
            )
        return self._pictures[zoom, band]

    def warped(
        self, own_from_target: np.ndarray, shape: tuple[int, ...], band: Band | None = None
    ) -> np.ndarray:
        """`picture` as seen in another frame; zero beyond the section."""
        # Zooms are rounded so that maps of nearly one scale share a picture.
        zoom = 2 ** (round(-8 * math.log2(scale_of(own_from_target))) / 8)
        return warp(self.picture(zoom, band), zooming(zoom) @ own_from_target, shape)

    def tissue_box(self) -> Box | None:
        """Around all but specks, with a margin, in level-0 pixels."""
        mask = (blur(self.density, 1) > TISSUE).astype(np.uint8)
        stats = cv2.connectedComponentsWithStats(mask)[2][1:]
        if not len(stats):
            return None
        areas = stats[:, cv2.CC_STAT_AREA]
        stats = stats[areas >= min(0.005 * areas.sum(), areas.max())]
        low, high = stats[:, :2].min(axis=0), (stats[:, :2] + stats[:, 2:4]).max(axis=0)
        margin = 0.04 * (high - low).max() + 2
        corners = np.clip([low - margin, high + margin], 0, mask.shape[::-1])
        corners = corners * self.raster.downsample + (self.raster.left, self.raster.top)
        return Box(*map(round, corners.ravel().tolist()))


def _optical_density(rgb: np.ndarray, scanned: np.ndarray) -> np.ndarray:
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    # Picture editors fill the corners of a turned image with black, which no stain reaches.
    black = cv2.morphologyEx((grey < 8).astype(np.uint8), cv2.MORPH_OPEN, np.ones((5, 5)))
    scanned = scanned & (cv2.dilate(black, np.ones((5, 5))) == 0)
    if not scanned.any():
        return np.zeros(grey.shape, np.float32)
    levels = np.arange(256)[:, None, None]
    table = np.maximum(0, np.log((glass_colour(rgb, grey, scanned) + 1) / (levels + 1)))
    optical = cv2.transform(cv2.LUT(rgb, table.astype(np.float32)), np.full((1, 3), 1 / 3))
    return optical * scanned


def glass_colour(rgb: np.ndarray, grey: np.ndarray, scanned: np.ndarray) -> np.ndarray:
    """The colour of bare glass. Pure white may be padding, so even off-white areas come first."""
    even = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((5, 5))) <= 4
    glass = scanned & even & (grey > 215) & (grey < 252)
    if glass.mean() < 0.01:
        glass = scanned & (grey >= np.quantile(grey[scanned], 0.8))
    return np.median(rgb[glass][::7], axis=0)


def _resized(image: np.ndarray, zoom: float) -> np.ndarray:
    # Padding keeps a sliver of a slide from shrinking to nothing.
    rows, columns = (max(0, math.ceil(2 / zoom) - side) for side in image.shape)
    method = cv2.INTER_AREA if zoom < 1 else cv2.INTER_LINEAR
    padded = np.pad(image, ((0, rows), (0, columns)))
    return cv2.resize(padded, None, fx=zoom, fy=zoom, interpolation=method)


def blur(image: np.ndarray, sigma: float) -> np.ndarray:
    side = 2 * math.ceil(3 * sigma) + 1
    return cv2.GaussianBlur(image, (side, side), sigma)


def detail(image: np.ndarray, band: Band) -> np.ndarray:
    """Scaled by the local contrast, so that pale and dark tissue count alike."""
    difference = blur(image, band.fine) - blur(image, band.coarse)
    return difference / np.sqrt(blur(difference**2, band.coarse) + band.floor**2)


def warp(image: np.ndarray, image_from_target: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, image_from_target[:2], (shape[1], shape[0]), flags=flags)


def fitted(labels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A mask or labels at another size."""
    size, method = (shape[1], shape[0]), cv2.INTER_NEAREST_EXACT
    return cv2.resize(labels.astype(np.uint8), size, interpolation=method).astype(labels.dtype)


def filled(mask: np.ndarray, share: float) -> np.ndarray:
    """Without the holes that are smaller than a share of the mask."""
    _, holes, stats, _ = cv2.connectedComponentsWithStats((~mask).astype(np.uint8), connectivity=4)
    return mask | (stats[:, cv2.CC_STAT_AREA] < share * mask.sum())[holes]


def distance_to(mask: np.ndarray) -> np.ndarray:
    return cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, 5)


def zooming(zoom: float) -> np.ndarray:
    return moving((zoom - 1) / 2, (zoom - 1) / 2) @ np.diag([zoom, zoom, 1])


def moving(x: float, y: float) -> np.ndarray:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1.0]])


def turning(degrees: float) -> np.ndarray:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def scale_of(affine: np.ndarray) -> float:
    return math.sqrt(abs(np.linalg.det(affine[:2, :2])))


def mapped(affine: np.ndarray, xy: np.ndarray) -> np.ndarray:
    return xy @ affine[:2, :2].T + affine[:2, 2]
