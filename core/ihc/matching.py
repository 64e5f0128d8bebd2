"""Finding where a part of the H&E lies on the IHC: an exhaustive search, then block matching."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from core.ihc.sections import (
    Band,
    Section,
    blur,
    distance_to,
    fitted,
    mapped,
    moving,
    turning,
    warp,
    zooming,
)

SEARCH_BAND = Band(0.8, 5, 0.1)
MATCH_BAND = Band(0.8, 5)
TURN_STEP = 5
DISTINCT_DEGREES = 12
BLOCK_HALF_PX = 14
REACH_PX = 10
MIRROR = np.diag([-1.0, 1, 1])


class Part:
    """The H&E's tissue, or what of it lies in `region`, with the H&E `long_px` long."""

    def __init__(self, he: Section, long_px: float, region: np.ndarray | None = None) -> None:
        zoom = long_px / he.long_px
        mask = distance_to(blur(he.picture(zoom), 2) > 0.12) <= 3
        if region is not None:
            mask &= fitted(region, mask.shape)
        left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
        pad = BLOCK_HALF_PX + REACH_PX

        def cut(image: np.ndarray) -> np.ndarray:
            return np.pad(image[top : top + height, left : left + width], pad)

        self.zoom = zoom
        self.mask = cut(mask)
        self.coarse = cut(he.picture(zoom, SEARCH_BAND) * mask)
        self.detail = cut(he.picture(zoom, MATCH_BAND) * mask)
        self.he_from_part = zooming(1 / zoom) @ moving(left - pad, top - pad)
        self.centre = np.array([pad + width / 2, pad + height / 2])
        self.radius = math.hypot(width, height) / 2

    def seen_on(self, ihc: Section, ihc_from_he: np.ndarray) -> np.ndarray:
        return ihc.warped(ihc_from_he @ self.he_from_part, self.mask.shape, MATCH_BAND)

    def correlation(self, ihc: Section, ihc_from_he: np.ndarray) -> float:
        own, other = self.detail[self.mask], self.seen_on(ihc, ihc_from_he)[self.mask]
        return float(own @ other / (np.linalg.norm(own) * np.linalg.norm(other) + 1e-6))


class _Peak(NamedTuple):
    score: float
    mirrored: bool
    degrees: int
    ihc_from_part: np.ndarray


def search(
    part: Part, ihc: Section, scales: Sequence[float], mirrors: Sequence[bool], keep: int
) -> list[np.ndarray]:
    """The best distinct maps over every turn and shift. A scale is IHC pixels per H&E pixel."""
    zooms = [part.zoom / scale for scale in scales]
    pictures = [ihc.picture(zoom, SEARCH_BAND) for zoom in zooms]
    largest = np.max([picture.shape for picture in pictures], axis=0)
    # Enough that nothing wraps round while the part's centre is on the IHC.
    shape = tuple(
        cv2.getOptimalDFTSize(math.ceil(max(side, part.radius) + part.radius) + 1)
        for side in largest
    )
    size = np.array(shape[::-1])
    spectra = [
        cv2.dft(warp(picture, np.eye(3), shape) / (np.linalg.norm(picture) + 1e-6))
        for picture in pictures
    ]
    peaks = []
    for mirrored in mirrors:
        for degrees in range(0, 360, TURN_STEP):
            turn = turning(degrees) @ (MIRROR if mirrored else np.eye(3)) @ moving(*-part.centre)
            middle = math.ceil(part.radius)
            canvas = np.zeros(shape, np.float32)
            side = min(2 * middle, *shape)
            part_from_canvas = np.linalg.inv(moving(middle, middle) @ turn)
            canvas[:side, :side] = warp(part.coarse, part_from_canvas, (side, side))
            own = cv2.dft(canvas, nonzeroRows=side)
            for zoom, picture, spectrum in zip(zooms, pictures, spectra, strict=True):
                product = cv2.mulSpectrums(spectrum, own, 0, conjB=True)
                _, score, _, at = cv2.minMaxLoc(cv2.idft(product, flags=cv2.DFT_REAL_OUTPUT))
                slack = (size - picture.shape[::-1]) // 2
                centre = (np.array(at) + middle + slack) % size - slack
                ihc_from_part = zooming(1 / zoom) @ moving(*centre) @ turn
                peaks.append(_Peak(score, mirrored, degrees, ihc_from_part))
    best: list[_Peak] = []
    for peak in sorted(peaks, key=lambda peak: -peak.score):
        if len(best) < keep and not any(_alike(peak, other) for other in best):
            best.append(peak)
    return [peak.ihc_from_part @ np.linalg.inv(part.he_from_part) for peak in best]


def _alike(one: _Peak, other: _Peak) -> bool:
    apart = abs((one.degrees - other.degrees + 180) % 360 - 180)
    return one.mirrored == other.mirrored and apart <= DISTINCT_DEGREES


def refine(
    part: Part, ihc: Section, ihc_from_he: np.ndarray, *, blocks: int, rigid: bool
) -> tuple[float, np.ndarray]:
    """The best correlation, and its map, in a few rounds of matching about `blocks` blocks."""
    step = max(3, round(math.sqrt(part.mask.sum() / blocks)))
    centres = np.argwhere(part.mask[::step, ::step])[:, ::-1] * step
    part_from_he = np.linalg.inv(part.he_from_part)
    rounds = [(part.correlation(ihc, ihc_from_he), ihc_from_he)]
    for _ in range(2):
        other = part.seen_on(ihc, ihc_from_he)
        found = np.array([_match(part.detail, other, x, y) for x, y in centres]).reshape(-1, 3)
        if np.count_nonzero(found[:, 2]) < 6:
            break
        correction = _fit(centres, centres + found[:, :2], found[:, 2], rigid)
        if np.linalg.det(correction) < 0.5:
            break
        ihc_from_he = ihc_from_he @ part.he_from_part @ correction @ part_from_he
        rounds.append((part.correlation(ihc, ihc_from_he), ihc_from_he))
    return max(rounds, key=lambda each: each[0]) if rigid else rounds[-1]


def _match(own: np.ndarray, other: np.ndarray, x: int, y: int) -> tuple[float, float, float]:
    """One block's shift and weight."""
    near, far = BLOCK_HALF_PX, BLOCK_HALF_PX + REACH_PX
    block = own[y - near : y + near + 1, x - near : x + near + 1]
    window = other[y - far : y + far + 1, x - far : x + far + 1]
    scores = cv2.matchTemplate(window, block, cv2.TM_CCORR)
    _, peak, _, (column, row) = cv2.minMaxLoc(scores)
    if peak <= 0 or not (0 < column < 2 * REACH_PX and 0 < row < 2 * REACH_PX):
        return 0, 0, 0
    return (
        column - REACH_PX + _summit(*scores[row, column - 1 : column + 2].tolist()),
        row - REACH_PX + _summit(*scores[row - 1 : row + 2, column].tolist()),
        peak / block.size,
    )


def _summit(before: float, peak: float, after: float) -> float:
    return (after - before) / (2 * (2 * peak - before - after) + 1e-9)


def _fit(source: np.ndarray, target: np.ndarray, trust: np.ndarray, rigid: bool) -> np.ndarray:
    """Reweighted least squares. An affine is drawn towards a rotation where points are few."""
    weights, affine = trust, np.eye(3)
    for power in (1,) * 6 + (2,) * 6:
        weights = weights / weights.sum()
        source_mean, target_mean = weights @ source, weights @ target
        weighted = (source - source_mean) * weights[:, None]
        cross, spread = (target - target_mean).T @ weighted, (source - source_mean).T @ weighted
        angle = math.atan2(cross[1, 0] - cross[0, 1], cross[0, 0] + cross[1, 1])
        linear = turning(math.degrees(angle))[:2, :2]
        if not rigid:
            pull = 0.02 * np.trace(spread) + 1e-6
            linear = (cross + pull * linear) @ np.linalg.inv(spread + pull * np.eye(2))
        affine[:2, :2], affine[:2, 2] = linear, target_mean - linear @ source_mean
        missed = ((mapped(affine, source) - target) ** 2).sum(axis=1)
        weights = trust / (1 + missed / 9) ** power
    return affine
