"""A slide's scanned area as one picture, and per-patch maps painted on it as in the viewer."""

import io
import math
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageColor

from core.geometry import Box

LONGER_SIDE_PX = 1100
OPACITY = 0.7
# The browser has its own copy, in heat.mjs. A test holds the two together.
EVIDENCE_STOPS = ("#0b5fd0", "#4c8fe8d0", "#ffffff20", "#f0704cd0", "#d81e12")
STAIN_STOPS = ("#fff7e0", "#f5c060", "#d9782d", "#96380f", "#401400")


@dataclass(frozen=True, slots=True)
class ScaleBar:
    length: float
    """In microns, or in level-0 pixels where the pixel size is unknown."""
    part: float
    """Of the picture's width."""


class Overview:
    def __init__(self, jpeg: bytes, bounds: Box, xy: np.ndarray, side_px: int) -> None:
        """`jpeg` shows `bounds`. `xy` holds patches' corners, which need not lie on a lattice."""
        self._grey = Image.open(io.BytesIO(jpeg)).convert("L")
        self._bounds = bounds
        self.size = self._grey.size
        self.scale = max(self.size) / max(bounds.width, bounds.height)
        starts = self.from_slide(xy).round().astype(int)
        # A patch that is smaller than a pixel still gets one.
        ends = np.maximum(self.from_slide(xy + side_px).round().astype(int), starts + 1)
        self._patch_at = np.full(self.size[::-1], -1, np.int32)
        for patch, (left, top, right, bottom) in enumerate(np.c_[starts, ends].clip(0).tolist()):
            self._patch_at[top:bottom, left:right] = patch

    def from_slide(self, xy: np.ndarray) -> np.ndarray:
        return (xy - (self._bounds.left, self._bounds.top)) * self.scale

    def painted(self, colours: np.ndarray) -> bytes:
        """A JPEG of the greyed tissue under each patch's RGBA colour, given as (patches, 4)."""
        # The added row is clear, and is the one that -1 picks.
        table = np.vstack([colours * (1, 1, 1, OPACITY), np.zeros(4)]).round().astype(np.uint8)
        overlay, picture = Image.fromarray(table[self._patch_at]), self._grey.convert("RGB")
        picture.paste(overlay, mask=overlay)
        file = io.BytesIO()
        picture.save(file, "JPEG", quality=90, subsampling="4:4:4")
        return file.getvalue()

    def scale_bar(self, mpp: float | None) -> ScaleBar:
        across = self._bounds.width * (mpp or 1)
        power = 10 ** math.floor(math.log10(across / 4))
        length = max(step * power for step in (1, 2, 5) if step == 1 or step * power <= across / 4)
        return ScaleBar(length, length / across)


def prototype_colours(prototype: np.ndarray, palette: list[str]) -> np.ndarray:
    """Patches that were not analysed are clear."""
    table = np.array([ImageColor.getcolor(colour, "RGBA") for colour in palette])
    return table[prototype.clip(0)] * (prototype >= 0)[:, None]


def evidence_top(percentiles: list[float]) -> float:
    """Where the colour bar ends, from the training cohort's patches."""
    return max(-percentiles[1], percentiles[99], 0.5)


def evidence_colours(log_odds: np.ndarray, top: float) -> np.ndarray:
    """NaN is clear."""
    return _ramp(EVIDENCE_STOPS, 0.5 + log_odds / top / 2)


def stain_colours(share: np.ndarray) -> np.ndarray:
    """On a square-root scale, so that scattered positive cells show. NaN is clear."""
    return _ramp(STAIN_STOPS, np.sqrt(share))


def _ramp(colours: tuple[str, ...], places: np.ndarray) -> np.ndarray:
    stops = np.array([ImageColor.getcolor(colour, "RGBA") for colour in colours])
    even = np.linspace(0, 1, len(stops))
    return np.nan_to_num(np.stack([np.interp(places, even, one) for one in stops.T], axis=1))


def typical_patches(
    xy: np.ndarray, distance: np.ndarray, side_px: int, count: int
) -> list[list[int]]:
    """The corners of those closest to their prototype, avoiding neighbours of each other."""
    closest = xy[np.argsort(distance)[: max(count, min(200, len(xy) // 2))]].tolist()
    apart: list[list[int]] = []
    for corner in closest:
        if len(apart) < count and all(math.dist(corner, one) >= 2 * side_px for one in apart):
            apart.append(corner)
    return [*apart, *(corner for corner in closest if corner not in apart)][:count]
