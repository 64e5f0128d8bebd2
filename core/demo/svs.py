"""Writes an image as a slide in Aperio's format."""

from pathlib import Path

import cv2
import numpy as np
import tifffile
from numpy.typing import NDArray

from core.files import publishing

TILE_PX = 256
LEVEL_STEP = 4
JPEG_QUALITY = 85


def write_svs(
    path: Path, rgb: NDArray[np.uint8], *, mpp: float | None, icc: bytes | None = None
) -> None:
    """Writes `rgb` [h, w, 3] as a tiled JPEG pyramid that says it is synthetic."""
    height, width = rgb.shape[:2]
    # OpenSlide knows the format by the first word, and reads `key = value` after each bar.
    description = (
        f"Aperio format, synthetic slide\n{width}x{height} ({TILE_PX}x{TILE_PX}) "
        f"JPEG/YCC Q={JPEG_QUALITY}|Synthetic = yes"
    )
    if mpp is not None:
        description += f"|MPP = {mpp}"
    with publishing(path) as draft, tifffile.TiffWriter(draft) as tiff:
        for level in _pyramid(rgb):
            tiff.write(
                level,
                tile=(TILE_PX, TILE_PX),
                photometric="rgb",
                compression="jpeg",
                compressionargs={"level": JPEG_QUALITY},
                description=description,
                iccprofile=icc,
                metadata=None,
            )


def _pyramid(rgb: NDArray[np.uint8]) -> list[NDArray[np.uint8]]:
    levels = [rgb]
    while max(levels[-1].shape[:2]) > LEVEL_STEP * TILE_PX:
        height, width = (max(1, side // LEVEL_STEP) for side in levels[-1].shape[:2])
        smaller = cv2.resize(levels[-1], (width, height), interpolation=cv2.INTER_AREA)
        levels.append(np.asarray(smaller, np.uint8))
    return levels
