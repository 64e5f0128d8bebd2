"""How much geometry is taken. Repairing an outline takes time by its crossings, not its points."""

import numpy as np
import shapely

from core.results.shapes import BadShape

MAX_FILE_POINTS = 1_000_000
MAX_CROSSINGS = 5_000
MAX_FILE_CROSSINGS = 50_000
# Of edges whose boxes meet, which is what finding the crossings costs. An edge has about 3.
MAX_NEAR_PAIRS = 2_000_000
# Parsing holds some 100 bytes for each list or object, however little is in it.
MAX_BRACKETS = 4_000_000
EDGES_AT_ONCE = 64


def crossings(geometry: shapely.Geometry) -> int:
    """How often its edges cross each other. Raises BadShape for a tangle."""
    edges = _edges(geometry)
    tree, near, crossed = shapely.STRtree(edges), 0, 0
    for start in range(0, len(edges), EDGES_AT_ONCE):
        own, other = tree.query(edges[start : start + EDGES_AT_ONCE])
        own += start
        near += len(own)
        apart = other > own + 1
        if near <= MAX_NEAR_PAIRS:
            crossed += int(shapely.crosses(edges[own[apart]], edges[other[apart]]).sum())
        if near > MAX_NEAR_PAIRS or crossed > MAX_CROSSINGS:
            raise BadShape(f"it is a tangle, with over {MAX_CROSSINGS:,} crossings or near misses")
    return crossed


def _edges(geometry: shapely.Geometry) -> np.ndarray:
    parts = shapely.get_parts(geometry)
    while (shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT).any():
        parts = shapely.get_parts(parts)
    lines = np.append(shapely.get_rings(parts), parts[shapely.get_dimensions(parts) == 1])
    xy, line = shapely.get_coordinates(lines, return_index=True)
    joined = (line[:-1] == line[1:]) & (xy[:-1] != xy[1:]).any(axis=1)
    return np.asarray(shapely.linestrings(np.stack([xy[:-1], xy[1:]], axis=1)[joined]))
