"""Drawn and imported geometry, made valid at the precision that QuPath keeps."""

import json
from typing import Any

import numpy as np
import shapely
from shapely.geometry import shape

from core.errors import MorphoscopeError

DECIMALS = 2
MAX_POINTS = 100_000
MAX_COORDINATE = 2**30
# Shapely does not check GeoJSON, so it fails wherever a part is first used.
_MALFORMED = (
    shapely.errors.ShapelyError,
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    OverflowError,
    RecursionError,
)


class BadShape(MorphoscopeError):
    """A geometry cannot be an annotation."""


def read_shape(geometry: object) -> shapely.Geometry:
    try:
        with np.errstate(invalid="ignore"):
            found = shapely.force_2d(from_json(geometry))
    except _MALFORMED as error:
        raise BadShape("its geometry is not GeoJSON") from error
    points = shapely.get_coordinates(found)
    if not (np.abs(points) < MAX_COORDINATE).all():
        raise BadShape("its coordinates are not pixels")
    if len(points) > MAX_POINTS:
        raise BadShape(f"it has over {MAX_POINTS:,} points")
    return found


def moved(geometry: shapely.Geometry, x: float, y: float) -> shapely.Geometry:
    return shapely.transform(geometry, lambda xy: np.round(xy + np.array([x, y]), DECIMALS))


def tidy(geometry: shapely.Geometry, x: float = 0, y: float = 0) -> shapely.Geometry:
    """Moved by (x, y), rounded and valid. An outline that crosses itself keeps all it encloses."""
    if geometry.geom_type == "GeometryCollection":
        parts = shapely.get_parts(geometry)
        largest = parts[shapely.get_dimensions(parts) == shapely.get_dimensions(geometry)]
        geometry = shapely.union_all(_repaired(largest))
    result = moved(geometry, x, y)
    if not result.is_valid:
        # Repair makes new corners, and rounding those plainly could cross the outline again.
        result = moved(shapely.set_precision(_repaired(result), 10**-DECIMALS), 0, 0)
    if result.is_empty or shapely.get_dimensions(result) < 1:
        raise BadShape("it has no length or area")
    return result


def _repaired(geometry: shapely.Geometry) -> shapely.Geometry:
    return shapely.make_valid(geometry, method="structure", keep_collapsed=False)


def as_json(geometry: shapely.Geometry) -> dict:
    return json.loads(shapely.to_geojson(geometry))


def from_json(geometry: Any) -> shapely.Geometry:
    """Shapely converts lists point by point, and arrays at once."""
    if "coordinates" in geometry and geometry["type"] in ("Polygon", "MultiPolygon"):
        geometry = {**geometry, "coordinates": _as_arrays(geometry["coordinates"])}
    return shape(geometry)


def _as_arrays(nested: list) -> list | np.ndarray:
    if nested and nested[0] and isinstance(nested[0][0], int | float):
        return np.array(nested, float)
    return [_as_arrays(part) if isinstance(part, list) else part for part in nested]
