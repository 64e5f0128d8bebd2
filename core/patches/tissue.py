"""Label a slide's overview as glass, tissue or pen."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from core.geometry import Box
from core.patches.masks import Mask, Plane, Regions, Scale
from core.patches.pen import find_pen
from core.patches.stained import FAINT_STAIN, find_stained, stain_colour
from core.recipe import TissueSettings

GLASS = 0
TISSUE = 1
PEN = 2

OVERVIEW_UM_PER_PX = 16.0
MAX_OVERVIEW_PIXELS = 4_000_000
TYPICAL_GLASS = (243.0, 243.0, 243.0)

# The most that each can have, in grey levels.
INK_ROUGHNESS = 0.8
GLASS_ROUGHNESS = 2.0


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
    scale = Scale(um_per_px)
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    scanned = scanned & ~_black_border(grey)
    roughness = _roughness(grey, scale)
    glass, noise = _glass(rgb, grey, scanned, roughness)
    density = [_density(rgb[..., channel], glass[channel], scanned) for channel in range(3)]

    found = find_stained(density, noise, scale, with_spaces=settings.fill_holes)
    if settings.fill_holes:
        found = _fill_holes(found, settings.max_hole_mm2, scale)
    found &= scanned

    smooth = roughness < INK_ROUGHNESS + 2 * noise * max(glass)
    pen = find_pen(density, smooth, found, scale) & scanned
    warnings = []
    if settings.drop_pen:
        if (share := _share(pen, found | pen)) > 0.5:
            warnings.append(
                f"The pen filter removed {share:.0%} of the stained area. "
                "If that is tissue and not ink, run again with --keep-pen."
            )
        found &= ~pen
    else:
        found, pen = found | pen, np.zeros_like(pen)

    pieces = Regions(found)
    tissue = pieces.where(pieces.areas >= min(scale.pixels(settings.min_piece_mm2), found.size / 2))
    if tissue.any() and (share := _share(~tissue, found)) > 0.5:
        warnings.append(
            f"The debris filter removed {share:.0%} of the stained area, in pieces under "
            f"{settings.min_piece_mm2:g} mm². Check the tissue layer before relying on this slide."
        )

    labels = np.full(grey.shape, GLASS, np.uint8)
    labels[tissue] = TISSUE
    labels[pen] = PEN
    return Tissue(labels, tuple(warnings))


def _share(part: Mask, whole: Mask) -> float:
    return int(np.count_nonzero(part & whole)) / max(1, int(np.count_nonzero(whole)))


def _black_border(grey: np.ndarray) -> Mask:
    """Padding that a converter left black, where the file no longer says what was scanned."""
    parts = Regions(grey < 8)
    return parts.where(parts.at_border())


def _roughness(grey: np.ndarray, scale: Scale) -> Plane:
    """Local mean contrast in grey levels, of details that are larger than pixel noise."""
    fine = cv2.GaussianBlur(grey.astype(np.float32), (3, 3), 0)
    # A median follows the soft edge of a pen stroke, which a mean would count as detail.
    return scale.mean(np.abs(fine - cv2.medianBlur(fine, 5)), 80)


def _glass(
    rgb: np.ndarray, grey: np.ndarray, scanned: Mask, roughness: Plane
) -> tuple[tuple[float, ...], float]:
    """The colour of empty glass and its noise in optical density, from the brightest flat areas."""
    step = max(1, round(math.sqrt(grey.size / 50_000)))
    sample = np.s_[::step, ::step]
    colours, light, rough = rgb[sample], grey[sample], roughness[sample]
    pale = (light > 140) & (np.ptp(colours, axis=2) < 0.16 * light)
    flat = scanned[sample] & pale & (rough < GLASS_ROUGHNESS)
    if _share(flat, scanned[sample]) < 0.02:
        return TYPICAL_GLASS, 0.0
    # Scanners fill what they skip with pure white, which is brighter and cleaner than their glass.
    if _share(light < 255, flat) > 0.1:
        flat &= light < 255
    flat &= light >= 0.95 * np.percentile(light[flat], 95)
    noise = np.percentile(rough[flat], 15) / np.median(light[flat])
    colour = np.median(colours[flat], axis=0)

    # An image with no glass still has a palest area. Unlike tinted glass, it has both a stain's
    # colour and a grain that is coarser than the noise of single pixels.
    speckle = cv2.absdiff(grey, cv2.GaussianBlur(grey, (3, 3), 0))[sample]
    grainy = noise > 0.002 and speckle[flat].mean() < 2 * rough[flat].mean()
    if grainy and stain_colour(*np.log(colour.max() / colour)) > FAINT_STAIN:
        return TYPICAL_GLASS, 0.0
    return tuple(colour), float(noise)


def _density(channel: np.ndarray, glass: float, scanned: Mask) -> Plane:
    table = np.log(glass / np.clip(np.arange(256), 4, glass)).astype(np.float32)
    return np.asarray(cv2.LUT(channel, table), np.float32) * scanned


def _fill_holes(found: Mask, max_hole_mm2: float, scale: Scale) -> Mask:
    holes = Regions(~found, diagonal=False)
    return found | holes.where((holes.areas <= scale.pixels(max_hole_mm2)) & ~holes.at_border())
