"""Registering two sections: as a whole, fragment by fragment, then a smooth deformation."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from core.geometry import Raster
from core.ihc import reliability
from core.ihc.deformation import deformation
from core.ihc.fragments import (
    LONG_PX,
    Fragments,
    find_fragments,
    host_of,
    place_fragments,
    shift_of,
)
from core.ihc.matching import MIRROR, Part, refine, search
from core.ihc.sections import Section, distance_to, moving
from core.ihc.transform import Registration, Verdict

SEARCH_PX = 112
STRAYED = 0.1
"""A fragment this far from the rest, as a part of the H&E's length, must prove its place."""
MAX_LENGTH_RATIO = 12
"""Sections whose lengths differ by more are not searched: the shorter would be a few pixels."""


class _Attempt(NamedTuple):
    score: float
    fragment_scores: list[float | None]
    overall: np.ndarray
    maps: list[np.ndarray | None]


def align(he: Section, ihc: Section, *, ihc_px_per_he_px: float | None) -> Registration:
    """Both sections must hold tissue. The ratio is of level-0 pixels, and only a first guess."""
    scale = ihc_px_per_he_px and ihc_px_per_he_px * he.raster.downsample / ihc.raster.downsample
    fragments = find_fragments(he)
    best = None
    for overall in _starts(he, ihc, fragments, scale):
        maps = place_fragments(he, ihc, fragments, overall)
        attempt = _Attempt(*reliability.scores(he, ihc, fragments, maps), overall, maps)
        # Each further attempt is one more chance of a fluke, so it must be clearly better.
        if best is None or attempt.score > max(best.score + 1, reliability.CHECK + 1):
            best = attempt
        if best.score >= reliability.GOOD:
            break
    count = len(fragments.free)
    best = best or _Attempt(0, [None] * count, np.eye(3), [None] * count)
    return _in_slide_pixels(he, ihc, fragments, best)


def _starts(
    he: Section, ihc: Section, fragments: Fragments, scale: float | None
) -> Iterator[np.ndarray]:
    """Maps of the whole, likeliest first."""
    by_area = math.sqrt(ihc.density.sum() / he.density.sum())
    # Sections shrink and stretch, so even a known scale is searched around.
    ranges = [scale * 1.1 ** np.arange(-1, 2)] if scale else []
    ranges.append(by_area * 1.12 ** np.arange(-4, 5))
    if not scale:
        # Control tissue makes the IHC seem magnified.
        ranges.append(by_area * 1.12 ** np.arange(-9, -4))
    for scales in ranges:
        middle = float(np.median(scales))
        ratio = ihc.long_px / middle / he.long_px
        if not 1 / MAX_LENGTH_RATIO < ratio < MAX_LENGTH_RATIO:
            continue
        yield _whole(he, ihc, scales.tolist(), max(80, SEARCH_PX / math.sqrt(ratio)))
        if scales is ranges[0] and sum(fragments.free) > 1:
            # Fragments may have been rearranged so much that no map suits the whole.
            he_middle, ihc_middle = (np.array(s.density.shape[::-1]) / 2 for s in (he, ihc))
            for flip in (np.eye(3), MIRROR):
                linear = np.diag([middle, middle, 1]) @ flip
                yield moving(*ihc_middle) @ linear @ moving(*-he_middle)


def _whole(he: Section, ihc: Section, scales: Sequence[float], long_px: float) -> np.ndarray:
    found = search(Part(he, long_px), ihc, scales, (False, True), keep=6)
    part = Part(he, 224)
    refined = [refine(part, ihc, start, blocks=100, rigid=False) for start in found]
    _, best = max(refined, key=lambda each: each[0])
    return refine(Part(he, 448), ihc, best, blocks=150, rigid=False)[1]


def _verdicts(
    he: Section, fragments: Fragments, attempt: _Attempt, overall: Verdict
) -> list[Verdict]:
    verdicts, he_from_ihc = [], np.linalg.inv(attempt.overall)
    for index, affine in enumerate(attempt.maps):
        if affine is None:
            verdicts.append(Verdict.unmatched if overall.usable else overall)
        else:
            strayed = shift_of(fragments, index, he, he_from_ihc @ affine) > STRAYED
            score = attempt.fragment_scores[index]
            verdicts.append(reliability.fragment_verdict(score, overall, strayed=strayed))
    for index, affine in enumerate(attempt.maps):
        host = None if verdicts[index].usable else host_of(fragments, index)
        if host is not None and verdicts[host] is Verdict.good and attempt.maps[host] is affine:
            verdicts[index] = Verdict.check
    return verdicts


def _in_slide_pixels(
    he: Section, ihc: Section, fragments: Fragments, attempt: _Attempt
) -> Registration:
    verdict = reliability.overall_verdict(attempt.score)
    verdicts = _verdicts(he, fragments, attempt, verdict)
    field = np.zeros((1, 1, 2), np.float32)
    if verdict.usable:
        field = deformation(he, ihc, fragments.labels, attempt.maps) * he.raster.downsample
    maps = np.array([attempt.overall if affine is None else affine for affine in attempt.maps])
    return Registration(
        ihc_from_he=(ihc.slide_from_pixel @ maps @ np.linalg.inv(he.slide_from_pixel))[:, :2],
        fragment=fragments.labels,
        to_tissue=np.minimum(np.ceil(distance_to(fragments.tissue)), 255).astype(np.uint8),
        raster=Raster(he.raster.left, he.raster.top, he.raster.downsample * he.long_px / LONG_PX),
        displacement=field,
        verdict=verdict,
        verdicts=tuple(verdicts),
        score=attempt.score,
    )
