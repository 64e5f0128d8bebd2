"""Operations on overview masks, with sizes in microns."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Plane = NDArray[np.floating]


@dataclass(frozen=True, slots=True)
class Scale:
    """Neighbourhood filters for an image of this pixel size. Sizes are full widths."""

    um_per_px: float

    def window(self, um: float) -> tuple[int, int]:
        side = max(3, 2 * int(um / self.um_per_px / 2) + 1)
        return side, side

    def pixels(self, mm2: float) -> float:
        return mm2 * 1e6 / self.um_per_px**2

    def mean(self, values: np.ndarray, um: float) -> Plane:
        return np.asarray(cv2.blur(values.astype(np.float32, copy=False), self.window(um)))

    def most(self, values: Plane, um: float) -> Plane:
        return np.asarray(cv2.dilate(values, np.ones(self.window(um), np.uint8)))

    def peaks(self, values: Plane, um: float) -> Plane:
        """The height of details narrower than this; a shadow's ramp or a seam's step has none."""
        square = np.ones(self.window(um), np.uint8)
        return np.asarray(cv2.morphologyEx(values, cv2.MORPH_TOPHAT, square))

    def grow(self, mask: Mask, um: float) -> Mask:
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, self.window(um))
        return cv2.dilate(mask.view(np.uint8), disc).view(np.bool_)

    def shrink(self, mask: Mask, um: float) -> Mask:
        return ~self.grow(~mask, um)

    def wider_than(self, mask: Mask, um: float) -> Mask:
        return self.grow(self.shrink(mask, um), um)

    def bridge(self, mask: Mask, um: float) -> Mask:
        return self.shrink(self.grow(mask, um), um)


class Regions:
    """The connected parts of a mask, with one entry per part in each array."""

    def __init__(self, mask: Mask, *, diagonal: bool = True) -> None:
        self._mask = mask
        count, ids = cv2.connectedComponents(mask.view(np.uint8), connectivity=8 if diagonal else 4)
        self._ids = np.asarray(ids, np.int32)
        self.areas = np.bincount(self._ids[mask], minlength=count)

    def overlap(self, other: Mask) -> NDArray[np.intp]:
        return np.bincount(self._ids[self._mask & other], minlength=len(self.areas))

    def at_border(self) -> Mask:
        border = np.ones_like(self._mask)
        border[1:-1, 1:-1] = False
        return self.overlap(border) > 0

    def where(self, chosen: Mask) -> Mask:
        return chosen.take(self._ids) & self._mask
