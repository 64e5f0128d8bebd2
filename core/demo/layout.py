"""Where each tissue type lies on a synthetic slide: the truth that rendering follows."""

from collections.abc import Sequence
from enum import IntEnum

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from core.demo.fields import Floats, blurred, noise
from core.recipe import PATCH_PX

Layout = NDArray[np.int8]
"""A `Tissue` or `GLASS` for each square of `CELL_PX` level-0 pixels."""

CELL_PX = 16
GLASS = -1
PATCH = PATCH_PX // CELL_PX
MARGIN = PATCH + PATCH // 2


class Tissue(IntEnum):
    GLANDULAR_TUMOUR = 0
    PLEOMORPHIC_TUMOUR = 1
    STROMA = 2
    LYMPHOID = 3
    NECROSIS = 4
    FAT = 5


# Ellipses as (x, y, long radius, short radius, degrees), in patches.
_PIECES = (
    ((17, 15, 13.6, 10, -14), (9, 19, 6.5, 5.5, 20), (25, 10, 7, 5.8, -25), (21, 22, 6, 4.8, 0)),
    ((38.2, 18.5, 7.6, 3.9, -66), (35.5, 23, 4.2, 3.2, -15)),
    ((37.6, 6.8, 3.3, 2.2, 25),),
)
_REGIONS = (
    (Tissue.FAT, ((4, 21, 8.5, 5.2, 62), (9, 25, 6, 3, 0), (34, 24.5, 5.5, 3.6, 25))),
    (
        Tissue.GLANDULAR_TUMOUR,
        ((17, 14, 7.2, 5.8, -15), (14.5, 19, 3.4, 2.9, 60), (15, 9.2, 3.2, 2.5, 30)),
    ),
    (Tissue.GLANDULAR_TUMOUR, ((40.5, 14.5, 5.5, 4.4, 0),)),
    (Tissue.PLEOMORPHIC_TUMOUR, ((24, 11.5, 6.2, 5.2, -45), (26, 16.3, 3.2, 2.6, 30))),
    (Tissue.NECROSIS, ((20, 13.4, 4.6, 2.9, -25), (22, 11, 2.4, 1.7, -70))),
    (
        Tissue.LYMPHOID,
        ((7.8, 12.6, 2.7, 2, -55), (22, 22.8, 3.4, 2.1, -15), (37.6, 6.8, 5, 3.4, 25)),
    ),
)


def resection(rng: Generator) -> Layout:
    """Three pieces with every type: a tumour with a necrotic core, in stroma, in fat."""
    shape = (31 * PATCH, 48 * PATCH)
    x, y = _bent_grid(rng, shape, sway=0.46)
    types = np.full(shape, Tissue.STROMA, np.int8)
    for tissue, ellipses in _REGIONS:
        types[_covered(x, y, ellipses)] = tissue
    x, y = _bent_grid(rng, shape, sway=0.4)
    return _mounted(types, np.any([_covered(x, y, piece) for piece in _PIECES], axis=0))


def biopsy(rng: Generator, shares: Sequence[tuple[Tissue, float]]) -> Layout:
    """One bent piece of about 85 patches, with the types in order from end to end."""
    x, y = _bent_grid(rng, (24 * PATCH, 24 * PATCH), sway=0.5)
    x, y = x - 12, y - 12
    angle = rng.uniform(-0.6, 0.6) + np.pi * rng.integers(2)
    lengthwise = x * np.cos(angle) + y * np.sin(angle)
    across = y * np.cos(angle) - x * np.sin(angle) + rng.uniform(-0.05, 0.05) * lengthwise**2
    taper = np.exp(rng.uniform(-0.05, 0.05) * lengthwise)
    reach = np.abs(lengthwise) ** 2.4 + np.abs(across * taper * rng.uniform(1.3, 2.6)) ** 2.4
    area = rng.uniform(80, 88) * PATCH**2
    inside = reach < np.quantile(reach, area / reach.size)

    # The first type bulges into the next, as a growing tumour does.
    position = lengthwise + rng.uniform(-0.4, 0.4) * across + rng.uniform(0.08, 0.2) * across**2
    position += 0.35 * noise(rng, x.shape, 2.5 * PATCH, octaves=2)
    tissues, parts = zip(*shares, strict=True)
    borders = np.quantile(position[inside], np.cumsum(parts)[:-1] / sum(parts))
    return _mounted(np.array(tissues, np.int8)[np.digitize(position, borders)], inside)


def _bent_grid(rng: Generator, shape: tuple[int, int], *, sway: float) -> tuple[Floats, Floats]:
    """Each cell's x and y in patches, pushed about so that plain shapes come out organic."""
    y, x = np.indices(shape, np.float32) / PATCH
    push_x, push_y = (sway * noise(rng, shape, 4.5 * PATCH, octaves=6, fade=0.62) for _ in range(2))
    return x + push_x, y + push_y


def _covered(x: Floats, y: Floats, ellipses: Sequence[Sequence[float]]) -> NDArray[np.bool_]:
    inside = np.zeros(x.shape, bool)
    for centre_x, centre_y, long, short, degrees in ellipses:
        local = (x - centre_x + 1j * (y - centre_y)) * np.exp(-1j * np.radians(degrees))
        inside |= np.hypot(local.real / long, local.imag / short) < 1
    return inside


def _mounted(types: Layout, inside: NDArray[np.bool_]) -> Layout:
    """Cuts the tissue out and leaves an even margin of glass."""
    inside = blurred(inside, 0.8) > 0.5
    left, top, width, height = cv2.boundingRect(inside.astype(np.uint8))
    cut = np.where(inside, types, GLASS)[top : top + height, left : left + width]
    return np.pad(cut, MARGIN, constant_values=GLASS).astype(np.int8)


def majority(layout: Layout, xy: NDArray[np.integer], side_px: int) -> NDArray[np.int64]:
    """The commonest tissue in each square with its corner at `xy`; `GLASS` where it has none."""
    limit = layout.shape[::-1]
    left, top = np.clip(np.rint(xy / CELL_PX), 0, limit).astype(int).T
    right, bottom = np.clip(np.rint((xy + side_px) / CELL_PX), 0, limit).astype(int).T
    sums = np.stack([cv2.integral((layout == tissue).astype(np.uint8)) for tissue in Tissue])
    areas = sums[:, bottom, right] - sums[:, top, right] - sums[:, bottom, left]
    areas += sums[:, top, left]
    return np.where(areas.any(axis=0), areas.argmax(axis=0), GLASS)
