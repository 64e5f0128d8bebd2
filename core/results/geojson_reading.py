"""From a GeoJSON file to annotations, with a count of what cannot be one."""

import json
import uuid
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import shapely

from core.errors import MorphoscopeError
from core.files import digest
from core.results.geojson import EFFECT, NOTE, PROTOTYPE, VERSION, qupath_origin
from core.results.geojson_limits import (
    MAX_BRACKETS,
    MAX_CROSSINGS,
    MAX_FILE_CROSSINGS,
    MAX_FILE_POINTS,
    crossings,
)
from core.results.shapes import BadShape, as_json, read_shape, tidy
from core.slides.info import SlideInfo
from core.study.annotations import MAX_BYTES, MAX_NAME, MAX_NOTE, MAX_SHAPES, Annotation, Kind

# QuPath 0.2 gave the type as the feature's id.
_DETECTIONS = (
    "detection",
    "cell",
    "tile",
    "PathDetectionObject",
    "PathCellObject",
    "PathTileObject",
)
_REMEDY = "In QuPath, use File › Export objects as GeoJSON, without compression."


@dataclass(slots=True)
class Found:
    annotations: list[Annotation] = field(default_factory=list)
    """The `version` of each is the one that it was exported from, or 0."""
    skipped: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)
    """Why each unusable shape is so."""
    partly_off_slide: int = 0
    uncropped: int = 0
    """Shapes off the slide that would be on it if they counted from the canvas's corner."""


def read_annotations(name: str, content: bytes, info: SlideInfo) -> Found:
    features, origin, found = _features(name, content), qupath_origin(info), Found()
    scanned = shapely.box(info.bounds.left, info.bounds.top, info.bounds.right, info.bounds.bottom)
    ids: set[str] = set()
    shapes = points = crossed = 0
    for number, feature in enumerate(features, start=1):
        properties = _mapping(feature.get("properties"))
        if other := _other_kind(feature, properties):
            found.skipped[other] += 1
            continue
        shapes += 1
        _require_within(name, shapes, points, crossed)
        try:
            given = read_shape(feature.get("geometry"))
            points += shapely.get_num_coordinates(given)
            # A tangle counts as the most that is allowed.
            crossed += MAX_CROSSINGS
            crossed += crossings(given) - MAX_CROSSINGS
            geometry = tidy(given, *origin)
            one = _annotation(geometry, properties, _uuid(feature.get("id")), taken=ids)
        except BadShape as reason:
            found.skipped["unusable"] += 1
            found.problems.append(f"Shape {number} was left out: {reason}.")
            continue
        if not scanned.intersects(geometry):
            found.skipped["off_slide"] += 1
            found.uncropped += scanned.intersects(given.envelope)
            continue
        found.partly_off_slide += not scanned.covers(geometry)
        found.annotations.append(one)
        ids.add(one.id)
    _require_within(name, shapes, points, crossed)
    return found


def _require_within(name: str, shapes: int, points: int, crossed: int) -> None:
    if shapes > MAX_SHAPES or points > MAX_FILE_POINTS or crossed > MAX_FILE_CROSSINGS:
        raise MorphoscopeError(
            f"{name} holds over {MAX_SHAPES:,} annotations, {MAX_FILE_POINTS:,} points or "
            f"{MAX_FILE_CROSSINGS:,} places where an outline crosses itself. Export fewer, or "
            "simplify their outlines in QuPath."
        )


def shape_digest(geometry: shapely.Geometry) -> str:
    """The same wherever an outline starts, and whichever way it runs."""
    return digest((shapely.get_coordinates(shapely.normalize(geometry)) + 0.0).tolist())


def _features(name: str, content: bytes) -> list[dict]:
    if len(content) > MAX_BYTES or content.count(b"[") + content.count(b"{") > MAX_BRACKETS:
        raise MorphoscopeError(
            f"{name} is over {MAX_BYTES // 2**20} MB or {MAX_BRACKETS:,} points and objects. "
            "Export only the annotations, not detections."
        )
    try:
        return list(_flattened(json.loads(content)))
    except (ValueError, RecursionError) as error:
        raise MorphoscopeError(f"{name} is not GeoJSON ({error}). {_REMEDY}") from error


def _flattened(value: object) -> Iterator[dict]:
    if isinstance(value, list):
        for item in value:
            yield from _flattened(item)
    elif not isinstance(value, dict):
        raise ValueError("it holds something other than features")
    elif "features" in value:
        yield from _flattened(value["features"])
    elif "geometry" in value:
        yield value
        yield from _flattened(_mapping(value.get("properties")).get("childObjects") or [])
    elif "coordinates" in value or "geometries" in value:
        yield {"geometry": value}
    else:
        raise ValueError("it holds an object with no features or geometry")


def _other_kind(feature: dict, properties: dict) -> str | None:
    measured = properties.get("measurements")
    names = [_mapping(one).get("name") for one in measured] if isinstance(measured, list) else []
    if PROTOTYPE in names or PROTOTYPE in _mapping(measured):
        return "prototype_regions"
    kind = properties.get("objectType") or properties.get("object_type") or feature.get("id")
    if kind in _DETECTIONS:
        return "detections"
    is_point = _mapping(feature.get("geometry")).get("type") in ("Point", "MultiPoint")
    return "points" if is_point else None


def _annotation(
    geometry: shapely.Geometry, properties: dict, given_id: str | None, *, taken: set[str]
) -> Annotation:
    metadata, kind = _mapping(properties.get("metadata")), _kind(geometry)
    given = properties.get("classification")
    classified = {"name": given} if isinstance(given, str) else _mapping(given)
    names = classified.get("names")
    class_name = ": ".join(map(str, names)) if isinstance(names, list) else classified.get("name")
    name = _text(properties.get("name"), "name", MAX_NAME)
    class_name = _text(class_name, "class", MAX_NAME)
    note = _text(metadata.get(NOTE), "description", MAX_NOTE)
    if given_id is None or given_id in taken:
        content = digest(shape_digest(geometry), name, class_name, note)
        given_id = str(uuid.uuid5(uuid.NAMESPACE_OID, content))
    effect, version = metadata.get(EFFECT), str(metadata.get(VERSION))
    return Annotation(
        given_id,
        kind,
        as_json(geometry),
        name,
        note,
        effect if effect in ("exclude", "add") and kind != "ruler" else "none",
        classification=class_name,
        class_colour=_colour(classified.get("color", classified.get("colorRGB"))),
        colour=_colour(properties.get("color")),
        version=int(version) if version.isdecimal() and len(version) < 16 else 0,
    )


def _kind(geometry: shapely.Geometry) -> Kind:
    if shapely.get_dimensions(geometry) == 1:
        return "ruler"
    if len(corners := shapely.get_coordinates(geometry)) != 5:
        return "polygon"
    # A rectangle's corners are all equally far from their middle.
    reach = np.hypot(*(corners[:4] - corners[:4].mean(axis=0)).T)
    return "rectangle" if np.ptp(reach) < 0.05 else "polygon"


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _uuid(value: object) -> str | None:
    try:
        return str(uuid.UUID(str(value)))
    except ValueError:
        return None


def _text(value: object, what: str, most: int) -> str:
    # JSON can spell half of a surrogate pair, which UTF-8 cannot.
    text = "" if value is None else str(value).encode(errors="replace").decode()
    if len(text) > most:
        raise BadShape(f"its {what} has over {most:,} letters")
    return text


def _colour(value: object) -> str:
    """From [red, green, blue], or the packed integer of QuPath before 0.4."""
    if isinstance(value, int):
        return f"#{value & 0xFFFFFF:06x}"
    try:
        red, green, blue, *_ = value if isinstance(value, list) else []
        return "#" + bytes(map(int, (red, green, blue))).hex()
    except (ValueError, TypeError, OverflowError):
        return ""
