"""The patches that the 8-bit steps are chosen on.

They are drawn, so a compiled encoder holds nothing of a patient, and does not depend on which
slide came first.
"""

import cv2
import numpy as np
from numpy.random import Generator

from core.demo.layout import CELL_PX, GLASS, Tissue
from core.demo.staining import scanned, stain_batch
from core.demo.tissue import draw_tissue
from core.recipe import PATCH_PX


def sample_patches(count: int) -> np.ndarray:
    """Synthetic H&E of every kind, far more varied in size, stain and sharpness than the demo."""
    rng = np.random.default_rng(0)
    kinds = rng.permutation(np.resize([GLASS, *Tissue], 49)).reshape(7, 7).astype(np.int8)
    cells = PATCH_PX // CELL_PX
    amounts = draw_tissue(kinds.repeat(cells, 0).repeat(cells, 1), rng)
    return np.stack([_varied(amounts, rng) for _ in range(count)])


def _varied(amounts: np.ndarray, rng: Generator) -> np.ndarray:
    side = round(PATCH_PX * np.exp(rng.uniform(-0.3, 0.9)))
    top, left = rng.integers(len(amounts) - side, size=2)
    grid = np.mgrid[:PATCH_PX, :PATCH_PX] * side / PATCH_PX
    bent = grid + rng.uniform(0, 4) * np.stack([_noise(rng, 6), _noise(rng, 6)])
    y, x = (bent + np.reshape([top, left], (2, 1, 1))).astype(np.float32)
    patch = cv2.remap(amounts, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    grain = sum(rng.uniform(0, 0.3) * _noise(rng, size) for size in (0.8, 1.6, 4, 16))
    patch = (patch * np.exp(grain)[..., None]).clip(0, 255).astype(np.uint8)
    stains = stain_batch(rng) * np.exp(rng.normal(0, 0.35, (3, 1)) + rng.normal(0, 0.2, (3, 3)))
    rgb = scanned(patch, stains + rng.uniform(0, 0.25))
    sharpening = rng.uniform(-1, 1.5)
    sharp = cv2.addWeighted(rgb, 1 + sharpening, cv2.GaussianBlur(rgb, (0, 0), 1.2), -sharpening, 0)
    jpeg = cv2.imencode(".jpg", sharp, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(50, 95))])[1]
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR))


def _noise(rng: Generator, size_px: float) -> np.ndarray:
    field = cv2.GaussianBlur(rng.standard_normal((PATCH_PX, PATCH_PX), np.float32), (0, 0), size_px)
    return field / field.std()
