"""A section being drawn: stain amounts at full resolution, over its layout."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from core.demo.fields import Floats, blurred, noise, scatter
from core.demo.layout import CELL_PX, Layout
from core.demo.sprites import TURNS, Painter, bank

Amounts = tuple[float, float, float]
"""Haematoxylin, eosin and blood, from 0 to 255."""

_SUBPIXEL_BITS = 3


class Canvas:
    """Points are level-0 (x, y). A field is an array with a value for each cell of the layout."""

    def __init__(self, layout: Layout, rng: Generator) -> None:
        self.layout = layout
        self.rng = rng
        self.size = (layout.shape[1] * CELL_PX, layout.shape[0] * CELL_PX)
        self.amounts = np.zeros((*self.size[::-1], 3), np.uint8)
        self.flow = self._flow()

    def _flow(self) -> Floats:
        """The direction of fibres: along the nearest borders, and wandering between them."""
        # Squaring a direction as a complex number lets opposite ones add up instead of cancel.
        across = np.zeros(self.layout.shape, np.complex64)
        for value in np.unique(self.layout):
            down, right = np.gradient(blurred(self.layout == value, 3))
            across += (right + 1j * down) ** 2
        angle = np.arctan2(blurred(across.imag, 14), blurred(across.real, 14)) / 2
        return angle + np.pi / 2 + 0.25 * self.noise(200)

    def noise(self, scale_px: float, *, octaves: int = 1, fade: float = 0.55) -> Floats:
        return noise(self.rng, self.layout.shape, scale_px / CELL_PX, octaves=octaves, fade=fade)

    def at(self, field: NDArray, xy: Floats) -> NDArray:
        column, row = (xy / CELL_PX).astype(np.intp).T
        return field.take(row * field.shape[1] + column, mode="clip")

    def points(self, chance: NDArray, spacing: float, *, jitter: float = 0.5) -> Floats:
        """Points about `spacing` apart in random order, each kept with the field's chance."""
        left, top, width, height = cv2.boundingRect((chance > 0).view(np.uint8))
        xy = scatter(self.rng, (width * CELL_PX, height * CELL_PX), spacing, jitter=jitter)
        xy += (left * CELL_PX, top * CELL_PX)
        xy = xy[self.rng.random(len(xy), np.float32) < self.at(chance, xy)]
        return xy[self.rng.permutation(len(xy))]

    def stamp(self, painter: Painter, xy: Floats, angles: NDArray | None = None) -> None:
        """Puts one of the painter's pictures on each point; without angles they lie any way."""
        sprites = bank(painter)
        variants = self.rng.integers(len(sprites), size=len(xy))
        if angles is None:
            angles = self.rng.uniform(0, np.pi, len(xy))
        turns = np.rint(angles * TURNS / np.pi).astype(int) % TURNS
        for x, y, variant, turn in np.column_stack([xy.astype(int), variants, turns]).tolist():
            amounts, mask = sprites[variant][turn]
            height, width = mask.shape
            top, left = y - height // 2, x - width // 2
            cv2.copyTo(amounts, mask, self.amounts[top : top + height, left : left + width])

    def fill(self, outline: Floats, amounts: Amounts) -> None:
        cv2.fillPoly(self.amounts, [_fixed(outline)], amounts, cv2.LINE_8, _SUBPIXEL_BITS)

    def trace(self, outline: Floats, amounts: Amounts, width: int = 1) -> None:
        cv2.polylines(
            self.amounts, [_fixed(outline)], True, amounts, width, cv2.LINE_8, _SUBPIXEL_BITS
        )

    def flood(self, region: NDArray[np.bool_], amounts: Amounts) -> None:
        """Fills a region of the layout, with a frayed border."""
        contours, _ = cv2.findContours(region.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
        outlines = [(contour[:, 0] + 0.5) * CELL_PX for contour in contours]
        frayed = [_fixed(xy + self.rng.normal(0, 2.5, xy.shape)) for xy in outlines]
        cv2.fillPoly(self.amounts, frayed, amounts, cv2.LINE_8, _SUBPIXEL_BITS)


def _fixed(outline: Floats) -> NDArray[np.int32]:
    return (outline * 2**_SUBPIXEL_BITS).astype(np.int32)
