"""Find what looks like tissue: a stain's colour, or a fine grain over some area.

Shadows and tinted glass have neither; dust, scratches and coverslip edges have no colour and no
area. No threshold depends on how dark the rest of the section is, so pale tissue is judged alike
on every slide.
"""

import numpy as np

from core.patches.masks import Mask, Plane, Regions, Scale

# Optical densities are natural logarithms, so a small one is the part of the light that is lost.
CLEAR_STAIN = 0.05
FAINT_STAIN = 0.02
FAINT_GRAIN = 0.008
PALEST_SHEET = 0.03

FAT_CELL_UM = 200
MIN_COLOURLESS_MM2 = 1.0


def find_stained(density: list[Plane], noise: float, scale: Scale, *, with_spaces: bool) -> Mask:
    """From red, green and blue optical densities, and the noise of glass in the same unit."""
    stain = stain_colour(*density)
    darkness = (density[0] + density[1] + density[2]) / 3
    grain = _grain(darkness, noise, scale)
    above_surroundings = scale.peaks(stain, 500)
    faint = max(FAINT_STAIN, 8 * noise)

    # JPEG stores colour more coarsely than brightness, so it bleeds onto the glass around tissue.
    absorbing = darkness > np.clip(0.2 * scale.most(darkness, 48), PALEST_SHEET, 0.1)
    clear = stain > max(CLEAR_STAIN, 16 * noise)

    # A faint colour may be the glass's own, so it has to have grain or an outline.
    textured = (stain > faint) & scale.wider_than(scale.bridge(grain, 150), 80)
    outlined = (above_surroundings > 1.5 * faint) & (scale.peaks(darkness, 500) > PALEST_SHEET)
    sheet = scale.mean(absorbing & (clear | textured | outlined), 48) > 0.5

    mesh = _mesh(grain, above_surroundings / faint, scale.mean(clear, 48) > 0.5, scale)
    return sheet | (mesh if with_spaces else mesh & (darkness > PALEST_SHEET))


def stain_colour(red: Plane, green: Plane, blue: Plane) -> Plane:
    """How strongly optical densities have the colour of a stain; 0 for anything grey."""
    # Haematoxylin, eosin and DAB all absorb green more than one of its neighbours. Yellowed
    # mountant does not, and a grey object's slight cast grows with its darkness.
    common = green - 1.15 * np.minimum(red, blue)
    # Trichrome's green counts only when strong, since glass can be faintly green as well.
    return np.maximum(common, red - 1.15 * np.minimum(green, blue) - 0.15).clip(0)


def _grain(darkness: Plane, noise: float, scale: Scale) -> Mask:
    """Nuclei, fibres and cell walls: small details that stand out from noise."""
    # JPEG ringing disturbs the glass around anything dark, as far as one block of 8 px.
    ringing = np.minimum(0.1 * scale.most(darkness, 17 * scale.um_per_px), 0.02)
    # The same noise is a larger part of the light where the light is dim.
    floor = np.maximum(FAINT_GRAIN, 20 * noise * np.exp(darkness))
    return scale.peaks(darkness, 80) > np.maximum(ringing, floor)


def _mesh(grain: Mask, tint: Plane, solid: Mask, scale: Scale) -> Mask:
    """Fat, lung and unstained stroma, spaces included. A `tint` of 1 is just visible."""
    # Solid tissue is left out of the count, or its grain would vouch for the glass beside it.
    loose = ~scale.grow(scale.wider_than(solid, 110), 48)
    grain = grain & loose
    grain &= scale.mean(grain, 300) > 0.1 * scale.mean(loose, 300)
    sheet = scale.bridge(grain, FAT_CELL_UM)

    # Scratches and smears have grain too, so what has no colour at all needs width and area.
    tinted = scale.wider_than(sheet, 80) & (scale.mean(tint * loose, 150) > 1)
    parts = Regions(tinted | (sheet & scale.wider_than(sheet | ~loose, 300)))
    large = parts.areas >= min(scale.pixels(MIN_COLOURLESS_MM2), sheet.size / 2)
    kept = parts.where(large | (parts.overlap(tinted) > 0.02 * parts.areas))
    return scale.grow(kept, FAT_CELL_UM) & scale.bridge(kept | solid, FAT_CELL_UM)
