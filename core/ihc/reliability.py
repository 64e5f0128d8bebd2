"""Whether the inside of the tissue agrees better as placed than when shifted a little.

Outlines are left out, because any two blobs can be made to share one. So is the deformation,
which makes unrelated tissue agree.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from core.ihc.fragments import LONG_PX, Fragments
from core.ihc.sections import Band, Section, blur, distance_to, filled, fitted, moving, zooming
from core.ihc.transform import Verdict

BAND = Band(1.4, 5)
REACH_PX = 24
RIM_PX = 10
ENOUGH_PX = 50_000
TESTABLE_PX = 200
GOOD, CHECK = 10, 7
FRAGMENT_GOOD, FRAGMENT_CHECK = 5, 2


def scores(
    he: Section, ihc: Section, fragments: Fragments, maps: Sequence[np.ndarray | None]
) -> tuple[float, list[float | None]]:
    """In standard deviations: of the whole, and of each fragment that has an inside."""
    # Thin or scattered tissue is enlarged, or it would be all rim.
    enlarged = min(2, max(1, math.sqrt(ENOUGH_PX / (fragments.tissue.sum() + 1))))
    zoom = enlarged * LONG_PX / he.long_px
    own = he.picture(zoom, BAND) * _interior(he.picture(zoom))
    regions = fitted(fragments.labels, own.shape)
    surfaces = np.zeros((len(maps), 2 * REACH_PX + 1, 2 * REACH_PX + 1))
    for index, affine in enumerate(maps):
        piece = own * (regions == index)
        left, top, width, height = cv2.boundingRect((piece != 0).astype(np.uint8))
        if affine is None or not width:
            continue
        pad = REACH_PX + RIM_PX
        ihc_from_window = affine @ zooming(1 / zoom) @ moving(left - pad, top - pad)
        shape = (height + 2 * pad, width + 2 * pad)
        other = ihc.warped(ihc_from_window, shape, BAND)
        other *= _interior(ihc.warped(ihc_from_window, shape))
        surfaces[index] = cv2.matchTemplate(
            other[RIM_PX:-RIM_PX, RIM_PX:-RIM_PX],
            piece[top : top + height, left : left + width],
            cv2.TM_CCORR,
        )
    inside = np.bincount(regions[own != 0], minlength=len(maps))
    return _prominence(surfaces.sum(axis=0)), [
        _prominence(surface) if area >= TESTABLE_PX else None
        for surface, area in zip(surfaces, inside, strict=True)
    ]


def _interior(density: np.ndarray) -> np.ndarray:
    mask = (blur(density, 1) > 0.08).astype(np.uint8)
    solid = filled(cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((5, 5))) > 0, 0.01)
    return distance_to(~np.pad(solid, 1))[1:-1, 1:-1] > RIM_PX


def _prominence(surface: np.ndarray) -> float:
    shift = np.hypot(*(np.indices(surface.shape) - REACH_PX))
    far = surface[shift > 8]
    return float((surface[shift <= 1.5].max() - far.mean()) / (far.std() + 1e-3))


def overall_verdict(score: float) -> Verdict:
    return (
        Verdict.good if score >= GOOD else Verdict.check if score >= CHECK else Verdict.unreliable
    )


def fragment_verdict(score: float | None, overall: Verdict, *, strayed: bool) -> Verdict:
    """The whole vouches for its parts, so they need less; none is better than the whole."""
    if not overall.usable or (score is not None and score >= FRAGMENT_GOOD):
        return overall
    if strayed:
        # Somewhere on a slide, a control's above all, anything finds a fair likeness.
        return Verdict.unmatched
    return Verdict.check if score is None or score >= FRAGMENT_CHECK else Verdict.unreliable
