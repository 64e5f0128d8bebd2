"""How much geometry is taken. Repairing an outline takes time by its crossings, not its points."""

from dataclasses import dataclass

import numpy as np
import shapely

from core.results.shapes import BadShape

MAX_FILE_POINTS = 1_000_000
MAX_CROSSINGS = 5_000
MAX_FILE_CROSSINGS = 50_000
# Of edges whose boxes meet, which is what finding the crossings costs. An edge has about 3.
MAX_NEAR_PAIRS = 2_000_000
MAX_FILE_NEAR_PAIRS = 10_000_000
# Parsing holds some 100 bytes for each list or object, however little is in it.
MAX_BRACKETS = 4_000_000
EDGES_AT_ONCE = 64
FEW_OVERLAPS = 20


@dataclass(slots=True)
class Tangles:
    """Of all the shapes measured so far."""

    crossings: int = 0
    near_pairs: int = 0

    def measure(self, geometry: shapely.Geometry) -> None:
        """Raises BadShape for one that is too tangled by itself."""
        if _is_quickly_checked(geometry) and geometry.is_valid:
            return
        ends = _edges(geometry)
        edges = np.asarray(shapely.linestrings(ends))
        tree = shapely.STRtree(edges)
        most_near, most_crossed = self.near_pairs + MAX_NEAR_PAIRS, self.crossings + MAX_CROSSINGS
        for start in range(0, len(edges), EDGES_AT_ONCE):
            own, other = tree.query(edges[start : start + EDGES_AT_ONCE])
            own += start
            self.near_pairs += len(own)
            if self.near_pairs <= most_near and (apart := other > own + 1).any():
                one, two = ends[own[apart]], ends[other[apart]]
                self.crossings += int((_straddles(one, two) & _straddles(two, one)).sum())
            if self.near_pairs > most_near or self.crossings > most_crossed:
                raise BadShape(
                    f"it is a tangle, with over {MAX_CROSSINGS:,} crossings or near misses"
                )


def _is_quickly_checked(geometry: shapely.Geometry) -> bool:
    """Whether each edge overlaps few others in x, which bounds the pairs that GEOS compares."""
    x = shapely.get_coordinates(geometry)[:, 0]
    lefts, rights = np.sort(np.minimum(x[:-1], x[1:])), np.sort(np.maximum(x[:-1], x[1:]))
    overlaps = np.searchsorted(lefts, rights, "right") - np.arange(1, len(x))
    return bool(overlaps.sum() <= FEW_OVERLAPS * len(x))


def _straddles(edges: np.ndarray, lines: np.ndarray) -> np.ndarray:
    """Whether each edge has an end on either side of its line."""
    along, to = lines[:, 1:] - lines[:, :1], edges - lines[:, :1]
    sides = along[..., 0] * to[..., 1] - along[..., 1] * to[..., 0]
    return sides[:, 0] * sides[:, 1] < 0


def _edges(geometry: shapely.Geometry) -> np.ndarray:
    """[edge, end, (x, y)]"""
    parts = shapely.get_parts(geometry)
    while (shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT).any():
        parts = shapely.get_parts(parts)
    lines = np.append(shapely.get_rings(parts), parts[shapely.get_dimensions(parts) == 1])
    xy, line = shapely.get_coordinates(lines, return_index=True)
    joined = (line[:-1] == line[1:]) & (xy[:-1] != xy[1:]).any(axis=1)
    return np.stack([xy[:-1], xy[1:]], axis=1)[joined]
