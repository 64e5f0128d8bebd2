"""Tell tissue from glass and pen on a slide's overview."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from core.geometry import Box
from core.recipe import TissueSettings

GLASS = 0
TISSUE = 1
PEN = 2

OVERVIEW_UM_PER_PX = 16.0
MAX_OVERVIEW_PIXELS = 4_000_000


@dataclass(frozen=True, slots=True)
class Tissue:
    labels: NDArray[np.uint8]
    """GLASS, TISSUE or PEN for each pixel of the overview."""
    warnings: tuple[str, ...]


def overview_downsample(bounds: Box, um_per_px: float) -> float:
    """Level-0 pixels per pixel of the overview that `detect_tissue` should be given."""
    affordable = math.sqrt(bounds.width * bounds.height / MAX_OVERVIEW_PIXELS)
    return max(1.0, OVERVIEW_UM_PER_PX / um_per_px, affordable)


def detect_tissue(
    rgb: NDArray[np.uint8],
    scanned: NDArray[np.bool_],
    *,
    um_per_px: float,
    settings: TissueSettings,
) -> Tissue:
    """Label an overview [h, w, 3] whose own pixels measure `um_per_px`."""
    colour = cv2.medianBlur(np.ptp(rgb, axis=2), 3)
    return Tissue(((colour > 8) & scanned).astype(np.uint8), ())
