"""The smooth stretching that is left once each fragment is in place."""

from collections.abc import Sequence

import cv2
import numpy as np

from core.ihc.sections import Band, Section, blur, fitted, zooming

BAND = Band(0.7, 4)
LEVELS = ((128, 4), (256, 4), (512, 3), (1024, 2))
"""The H&E's length, and how far to look, in pixels."""
CELL_PX = 4
SPREAD = 2
"""How many cells pool their evidence."""


def deformation(
    he: Section, ihc: Section, labels: np.ndarray, maps: Sequence[np.ndarray | None]
) -> np.ndarray:
    """[rows, columns, 2]: a coarse field over the H&E, in its pixels, to add before the maps."""
    field = np.zeros((1, 1, 2), np.float32)
    for long_px, reach in LEVELS:
        zoom = long_px / he.long_px
        own = he.picture(zoom, BAND)
        other, regions = np.zeros_like(own), fitted(labels, own.shape)
        for index, affine in enumerate(maps):
            if affine is not None:
                seen = ihc.warped(affine @ zooming(1 / zoom), own.shape, BAND)
                np.copyto(other, seen, where=regions == index)
        size = own.shape[::-1]
        so_far = cv2.resize(field, size) * zoom
        step = cv2.resize(_best_shifts(own, _displaced(other, so_far), reach), size)
        field = (step + _displaced(so_far, step, cv2.BORDER_REPLICATE)) / zoom
    return _cells(field, 2 * CELL_PX)


def _displaced(
    image: np.ndarray, field: np.ndarray, border: int = cv2.BORDER_CONSTANT
) -> np.ndarray:
    y, x = np.indices(field.shape[:2], np.float32)
    return cv2.remap(
        image, x + field[..., 0], y + field[..., 1], cv2.INTER_LINEAR, borderMode=border
    )


def _cells(image: np.ndarray, side_px: int) -> np.ndarray:
    rows, columns = (max(1, side // side_px) for side in image.shape[:2])
    return cv2.resize(image, (columns, rows), interpolation=cv2.INTER_AREA)


def _best_shifts(own: np.ndarray, other: np.ndarray, reach: int) -> np.ndarray:
    """A shift for each cell, drawn ever more firmly towards those of its confident neighbours."""
    rows, columns = own.shape
    padded = np.pad(other, reach)
    corners = [(x, y) for y in range(2 * reach + 1) for x in range(2 * reach + 1)]
    agreement = np.stack(
        [
            blur(_cells(own * padded[y : y + rows, x : x + columns], CELL_PX), SPREAD)
            for x, y in corners
        ]
    )
    shifts = np.array(corners, np.float32) - reach
    confidence = np.maximum(0, agreement.max(axis=0)) ** 2 + 1e-4
    field = np.zeros((*confidence.shape, 2), np.float32)
    for firmness in (0.003, 0.01, 0.03, 0.1):
        # |shift - field|², less the term that is the same for every shift.
        apart = (shifts**2).sum(axis=1)[:, None, None] - 2 * np.tensordot(shifts, field, (1, 2))
        merit = 30 * (agreement - firmness * apart)
        chance = np.exp(np.maximum(merit - merit.max(axis=0), -40))
        expected = np.tensordot(chance, shifts, (0, 0)) / chance.sum(axis=0)[..., None]
        field = blur(expected * confidence[..., None], SPREAD) / blur(confidence, SPREAD)[..., None]
    return field
