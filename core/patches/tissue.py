"""Tell tissue from glass and pen on a slide's overview.

Tissue has a stain's colour, or a fine grain over some area. Shadows and tinted glass have neither;
dust, scratches and coverslip edges have no colour and no area. No threshold depends on how dark
the rest of the section is, so pale tissue is judged alike beside any neighbour.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from core.geometry import Box
from core.patches.masks import Mask, Plane, Regions, Scale
from core.patches.pen import find_pen
from core.recipe import TissueSettings

GLASS = 0
TISSUE = 1
PEN = 2

OVERVIEW_UM_PER_PX = 16.0
MAX_OVERVIEW_PIXELS = 4_000_000
TYPICAL_GLASS = (243.0, 243.0, 243.0)

# Optical densities are natural logarithms, so a small one is the part of the light that is lost.
CLEAR_STAIN = 0.06
FAINT_STAIN = 0.02
FAINT_GRAIN = 0.008

FAT_CELL_UM = 200
MIN_COLOURLESS_MM2 = 1.0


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

    stain = _stain(*density)
    darkness = (density[0] + density[1] + density[2]) / 3
    solid = scale.mean(stain > max(CLEAR_STAIN, 16 * noise), 48) > 0.5
    loose = _loose_tissue(darkness, stain, solid, noise, scale)
    found = solid | (loose if settings.fill_holes else loose & (darkness > FAINT_STAIN))

    pen = find_pen(density, roughness < 2.5, scale) & scanned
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

    if settings.fill_holes:
        found = _fill_holes(found, settings.max_hole_mm2, scale)
    found &= scanned & ~pen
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
    return np.count_nonzero(part & whole) / max(1, np.count_nonzero(whole))


def _black_border(grey: np.ndarray) -> Mask:
    """Padding that a converter left black, where the file no longer says what was scanned."""
    parts = Regions(grey < 8)
    return parts.where(parts.at_border())


def _roughness(grey: np.ndarray, scale: Scale) -> Plane:
    """Local mean contrast in grey levels, of details that are larger than pixel noise."""
    fine = cv2.GaussianBlur(grey.astype(np.float32), (3, 3), 0)
    return scale.mean(np.abs(fine - scale.mean(fine, 80)), 80)


def _glass(
    rgb: np.ndarray, grey: np.ndarray, scanned: Mask, roughness: Plane
) -> tuple[tuple[float, ...], float]:
    """The colour of empty glass and its noise in optical density, from the brightest flat areas."""
    step = max(1, round(math.sqrt(grey.size / 50_000)))
    sample = np.s_[::step, ::step]
    colours, light, rough = rgb[sample], grey[sample], roughness[sample]
    flat = scanned[sample] & (rough < 2) & (light > 140) & (np.ptp(colours, axis=2) < 0.16 * light)
    if _share(flat, scanned[sample]) < 0.02:
        return TYPICAL_GLASS, 0.0
    # Scanners fill what they skip with pure white, which is brighter and cleaner than their glass.
    if _share(light < 255, flat) > 0.1:
        flat &= light < 255
    flat &= light >= 0.95 * np.percentile(light[flat], 95)
    noise = np.percentile(rough[flat], 10) / np.median(light[flat])
    return tuple(np.median(colours[flat], axis=0)), float(noise)


def _density(channel: np.ndarray, glass: float, scanned: Mask) -> Plane:
    table = np.log(glass / np.clip(np.arange(256), 4, glass)).astype(np.float32)
    return np.asarray(cv2.LUT(channel, table)) * scanned


def _stain(red: Plane, green: Plane, blue: Plane) -> Plane:
    """How strongly a pixel has the colour of a stain; 0 for anything grey."""
    # Haematoxylin, eosin and DAB all absorb green more than one of its neighbours. Yellowed
    # mountant does not, and a grey object's slight cast grows with its darkness.
    common = green - 1.15 * np.minimum(red, blue)
    # Trichrome's green counts only when strong, since glass can be faintly green as well.
    return np.maximum(common, red - 1.15 * np.minimum(green, blue) - 0.15).clip(0)


def _loose_tissue(darkness: Plane, stain: Plane, solid: Mask, noise: float, scale: Scale) -> Mask:
    """Fat, lung and barely stained sections, with the spaces between their threads."""
    # JPEG ringing disturbs the glass around anything dark, for the width of a block.
    ringing = np.minimum(0.1 * cv2.dilate(darkness, np.ones((17, 17), np.uint8)), 0.02)
    # Solid tissue is left out of the count, or its grain would vouch for the glass beside it.
    loose = ~scale.grow(scale.wider_than(solid, 80), 48)
    grain = loose & (scale.peaks(darkness, 80) > np.maximum(ringing, max(FAINT_GRAIN, 16 * noise)))
    grain &= scale.mean(grain, 300) > 0.1 * scale.mean(loose, 300)
    sheet = scale.bridge(grain, FAT_CELL_UM)

    tint = scale.mean(scale.peaks(stain, 500) * loose, 150)
    faint = scale.wider_than(sheet, 80) & (tint > max(FAINT_STAIN, 6 * noise))
    # Scratches and smears have grain too, so what has no colour at all needs width and area.
    parts = Regions(faint | scale.wider_than(sheet, 300))
    large = parts.areas >= min(scale.pixels(MIN_COLOURLESS_MM2), sheet.size / 2)
    kept = parts.where(large | (parts.overlap(faint) > 0.02 * parts.areas))
    return scale.grow(kept, FAT_CELL_UM) & scale.bridge(kept | solid, FAT_CELL_UM)


def _fill_holes(found: Mask, max_hole_mm2: float, scale: Scale) -> Mask:
    holes = Regions(~found, diagonal=False)
    return found | holes.where((holes.areas <= scale.pixels(max_hole_mm2)) & ~holes.at_border())
