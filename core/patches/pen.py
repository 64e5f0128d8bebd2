"""Find marker ink: colours that stains do not reach, or a wash that has no grain."""

import numpy as np

from core.patches.masks import Mask, Plane, Regions, Scale

MIN_STROKE_UM = 110
FRINGE_UM = 200
"""How far a stroke's pale edge reaches: ink lies on the coverslip, out of focus."""


def find_pen(density: list[Plane], smooth: Mask, stained: Mask, scale: Scale) -> Mask:
    """From red, green and blue optical densities (natural log, 0 on glass).

    `smooth` marks what has no grain, and `stained` what would otherwise count as tissue.
    """
    red, green, blue = density
    pen = np.zeros_like(smooth)
    for ink in (_green, _blue, _black, _red):
        sure, likely = ink(red, green, blue, smooth)
        # Pigment, calcium and single dark nuclei have ink's colours, but not a stroke's width.
        sure = scale.wider_than(sure, MIN_STROKE_UM)
        if sure.any():
            # A stroke is followed across tissue, but not into a larger stain of a similar colour.
            parts = Regions(likely | sure)
            pen |= sure | parts.where(parts.overlap(sure) >= 0.2 * parts.areas)
            # The same pen's lighter touches are too pale to tell by colour alone.
            pen |= scale.wider_than(likely & smooth, MIN_STROKE_UM)
    if not pen.any():
        return pen
    # A stroke's pale edge has lost the ink's colour, and would remain as a sliver of tissue.
    pen = scale.grow(pen, 50)
    slivers = stained & ~scale.wider_than(stained & ~pen, FRINGE_UM)
    return pen | (slivers & scale.grow(pen, 2 * FRINGE_UM))


def _green(red: Plane, green: Plane, blue: Plane, smooth: Mask) -> tuple[Mask, Mask]:
    """Haematoxylin, eosin and DAB all absorb green more than either red or blue."""
    likely = (red - green > 0.08) & (blue > 0.6 * green)
    return likely & ((red - green > 0.35) | (blue > green)), likely


def _blue(red: Plane, green: Plane, blue: Plane, smooth: Mask) -> tuple[Mask, Mask]:
    """A blued counterstain has the same hue, but is paler, and grainy with nuclei."""
    depth = red - blue
    likely = (red > 0.8 * green) & (depth > 0.6)
    wash = ((depth > 0.7) & (red > green)) | ((depth > 0.3) & (red > 1.5 * green))
    return (likely & (depth > 1.3)) | (smooth & wash), likely


def _black(red: Plane, green: Plane, blue: Plane, smooth: Mask) -> tuple[Mask, Mask]:
    """Dense haematoxylin still passes blue, and dense DAB red."""
    least = np.minimum(np.minimum(red, green), blue)
    colour = np.maximum(np.maximum(red, green), blue) - least
    likely = (least > 0.7) & (colour < 0.6 * least)
    return (least > 2) | (likely & smooth & (colour < 0.25 * least)), likely


def _red(red: Plane, green: Plane, blue: Plane, smooth: Mask) -> tuple[Mask, Mask]:
    """Eosin, even in packed red cells, passes more blue than green; red ink stops both."""
    likely = (green - red > 0.2) & (blue > 0.75 * green) & (red < 0.35 * green)
    return likely & smooth & (blue > 1.8) & (blue > 0.85 * green), likely
