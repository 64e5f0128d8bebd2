"""Cutting the H&E into pieces that may have floated apart, and finding each on the IHC."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from core.ihc.matching import Part, refine, search
from core.ihc.sections import (
    Section,
    blur,
    distance_to,
    filled,
    mapped,
    scale_of,
    warp,
    zooming,
)

LONG_PX = 512
MAX_PIECES = 24
GLASS = 0.05
NECK = 0.78
"""Tissue is cut where it narrows to this part of its width on both sides."""


@dataclass(frozen=True, slots=True, eq=False)
class Fragments:
    labels: np.ndarray
    """The nearest fragment to each pixel, with the H&E `LONG_PX` long."""
    tissue: np.ndarray
    glass: np.ndarray
    """Open glass, not the gaps in lacy tissue."""
    free: tuple[bool, ...]
    """Whether each has enough glass around it to have moved alone. At most one has not."""


def find_fragments(he: Section) -> Fragments:
    density = he.picture(LONG_PX / he.long_px)
    tissue = filled(blur(density, 0.7) > he.solid, 0.002)
    basins = _basins(blur(distance_to(~np.pad(tissue, 1))[1:-1, 1:-1], 1))
    areas = np.bincount(basins.ravel())[1:]
    largest = np.argsort(-areas)[:MAX_PIECES]
    pieces = [basins == index + 1 for index in largest if areas[index] > 0.01 * tissue.sum()]
    glass = blur(density, 3) < GLASS
    free, held = list[np.ndarray](), list[np.ndarray]()
    for piece in pieces:
        distance = distance_to(piece)
        ring = (distance >= 6) & (distance <= 14)
        (free if glass[ring].sum() > 0.25 * ring.sum() else held).append(piece)
    held = [piece for piece in held if not _joined(piece, free)]
    if len(held) + len(free) < 2 or not free:
        return Fragments(np.zeros(tissue.shape, np.uint8), tissue, glass, (False,))
    pieces = [np.any(held, axis=0), *free] if held else free
    labels = np.argmin([distance_to(piece) for piece in pieces], axis=0).astype(np.uint8)
    return Fragments(labels, tissue, glass, (False,) * bool(held) + (True,) * len(free))


def _joined(piece: np.ndarray, others: list[np.ndarray]) -> bool:
    """Makes it part of the larger piece that it touches most, if there is one."""
    rim = distance_to(piece) < 2
    touching = [other for other in others if other.sum() > piece.sum() and (other & rim).any()]
    if touching:
        max(touching, key=lambda other: (other & rim).sum())[piece] = True
    return bool(touching)


def _basins(depth: np.ndarray) -> np.ndarray:
    """A watershed from the deepest tissue outwards, with a new label for each distinct summit."""
    labels = np.zeros(depth.shape, np.uint16)
    level, count = float(depth.max()), 0
    while level > 0.8:
        level = min(0.95 * level, level - 0.3)
        above = depth >= level
        while True:
            grown = cv2.dilate(labels, np.ones((3, 3), np.uint8))
            reached = above & (labels == 0) & (grown > 0)
            if not reached.any():
                break
            labels[reached] = grown[reached]
        summits = (labels == 0) & (depth >= max(3, level / NECK))
        if summits.any():
            islands = cv2.connectedComponents(above.astype(np.uint8))[1]
            for island in np.unique(islands[summits]):
                count += 1
                labels[islands == island] = count
    return labels


def place_fragments(
    he: Section, ihc: Section, fragments: Fragments, overall: np.ndarray
) -> list[np.ndarray | None]:
    """Each fragment's map, or None if the IHC has no tissue left that is like it."""
    zoom = LONG_PX / he.long_px
    ihc_zoom = zoom / scale_of(overall)
    claimed = np.zeros(ihc.picture(ihc_zoom).shape, bool)
    masks = [fragments.tissue & (fragments.labels == i) for i in range(len(fragments.free))]

    def landing(index: int, ihc_from_he: np.ndarray) -> np.ndarray:
        mask_from_ihc = zooming(zoom) @ np.linalg.inv(zooming(ihc_zoom) @ ihc_from_he)
        return warp(masks[index].astype(np.uint8), mask_from_ihc, claimed.shape) > 0

    maps: list[np.ndarray | None] = [None] * len(masks)
    offers = []
    for index, mask in enumerate(masks):
        if fragments.free[index]:
            for merit, affine in _places(he, ihc, fragments, index, overall):
                offers.append((merit * math.sqrt(mask.sum()), index, affine))
        else:
            maps[index] = overall
            claimed |= landing(index, overall)
    for _, index, affine in sorted(offers, key=lambda offer: -offer[0]):
        if maps[index] is None:
            covered = landing(index, affine)
            inside = covered.sum() >= 0.3 * masks[index].sum()
            if inside and (covered & claimed).sum() <= 0.3 * covered.sum():
                maps[index] = affine
                claimed |= covered
    vacant = (blur(ihc.picture(ihc_zoom), 3) >= GLASS) & ~claimed
    for index, mask in enumerate(masks):
        # A piece with no place of its own stays with the tissue that it is part of.
        if maps[index] is None and (host := host_of(fragments, index)) is not None:
            shared = maps[host]
            if shared is not None and vacant[landing(index, shared)].sum() >= 0.3 * mask.sum():
                maps[index] = shared
    return maps


def host_of(fragments: Fragments, index: int) -> int | None:
    """The fragment that this one is joined to by a long seam of tissue."""
    region = fragments.labels == index
    seam = (distance_to(region) <= 1) & ~region & ~fragments.glass
    lengths = np.bincount(fragments.labels[seam], minlength=1)
    joined = lengths.max() > 1.5 * math.sqrt((region & fragments.tissue).sum())
    return int(lengths.argmax()) if joined else None


def shift_of(fragments: Fragments, index: int, he: Section, moved: np.ndarray) -> float:
    """How far a map within the H&E moves a fragment, as a part of the H&E's length."""
    cells = np.argwhere(fragments.tissue & (fragments.labels == index))[::7, ::-1]
    if not len(cells):
        return 0
    xy = mapped(zooming(he.long_px / LONG_PX), cells)
    return float(np.linalg.norm(mapped(moved, xy) - xy, axis=1).mean() / he.long_px)


def _places(
    he: Section, ihc: Section, fragments: Fragments, index: int, overall: np.ndarray
) -> list[tuple[float, np.ndarray]]:
    """Believable maps for one fragment, with their merit. Staying with the rest is preferred."""
    scale, mirrored = scale_of(overall), bool(np.linalg.det(overall) < 0)
    region = fragments.labels == index
    found = search(Part(he, 224, region), ihc, [scale], [mirrored], keep=4)
    part, places = Part(he, 448, region), []
    for start in (overall, *found):
        correlation, affine = refine(part, ihc, start, blocks=40, rigid=True)
        moved = np.linalg.inv(overall) @ affine
        degrees = abs(math.degrees(math.atan2(moved[1, 0], moved[0, 0])))
        shift = shift_of(fragments, index, he, moved)
        merit = correlation - 0.05 * min(1, degrees / 45) - 0.05 * min(1, shift / 0.15)
        if merit >= (0.1 if shift < 0.02 else 0.2):
            # The deformation follows a slight shift without leaving a seam.
            places.append((merit, overall if shift < 0.01 else affine))
    return places
