"""From a GeoJSON file to annotations, with a count of what cannot be one."""

import hashlib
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
    MAX_FILE_CROSSINGS,
    MAX_FILE_NEAR_PAIRS,
    MAX_FILE_POINTS,
    Tangles,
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
_SIMPLIFY = "Export fewer, or simplify their outlines in QuPath."


@dataclass(slots=True)
class Found:
    annotations: list[Annotation] = field(default_factory=list)
    """The `version` of each is the one that it was exported from, or 0, and its `imported` holds
    the digest of its geometry."""
    skipped: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)
    """Why each unusable shape is so."""
    partly_off_slide: int = 0
    uncropped: int = 0
    """Shapes off the slide that would be on it if they counted from the canvas's corner."""

    def leave_out(self, number: int, reason: BadShape) -> None:
        self.skipped["unusable"] += 1
        self.problems.append(f"Shape {number} was left out: {reason}.")


def read_annotations(name: str, content: bytes, info: SlideInfo) -> Found:
    found, tangles, ids = Found(), Tangles(), set[str]()
    shapes, origin = _shapes(name, _features(name, content), found), qupath_origin(info)
    scanned = shapely.box(info.bounds.left, info.bounds.top, info.bounds.right, info.bounds.bottom)
    for number, feature_id, properties, given in shapes:
        try:
            tangles.measure(given)
            geometry = tidy(given, *origin)
            one = _annotation(geometry, properties, feature_id, taken=ids)
        except BadShape as reason:
            found.leave_out(number, reason)
            continue
        finally:
            _require_untangled(name, tangles)
        if not scanned.intersects(geometry):
            found.skipped["off_slide"] += 1
            found.uncropped += scanned.intersects(given.envelope)
            continue
        found.partly_off_slide += not scanned.covers(geometry)
        found.annotations.append(one)
        ids.add(one.id)
    return found


def _shapes(
    name: str, features: list[dict], found: Found
) -> list[tuple[int, str | None, dict, shapely.Geometry]]:
    """Each one's number, id, properties and outline. All are counted before any is worked on."""
    shapes, points = [], 0
    for number, feature in enumerate(features, start=1):
        properties = _mapping(feature.get("properties"))
        if other := _other_kind(feature, properties):
            found.skipped[other] += 1
            continue
        try:
            given = read_shape(feature.get("geometry"))
            points += shapely.get_num_coordinates(given)
            shapes.append((number, _uuid(feature.get("id")), properties, given))
        except BadShape as reason:
            found.leave_out(number, reason)
        if len(shapes) + len(found.problems) > MAX_SHAPES or points > MAX_FILE_POINTS:
            raise MorphoscopeError(
                f"{name} holds over {MAX_SHAPES:,} annotations or {MAX_FILE_POINTS:,} points. "
                + _SIMPLIFY
            )
    return shapes


def _require_untangled(name: str, tangles: Tangles) -> None:
    if tangles.crossings > MAX_FILE_CROSSINGS or tangles.near_pairs > MAX_FILE_NEAR_PAIRS:
        raise MorphoscopeError(
            f"{name} holds over {MAX_FILE_CROSSINGS:,} places where an outline crosses itself, or "
            f"{MAX_FILE_NEAR_PAIRS:,} near misses. {_SIMPLIFY}"
        )


def shape_digest(geometry: shapely.Geometry) -> str:
    """The same wherever an outline starts, and whichever way it runs."""
    # Adding 0 makes -0.0 plain.
    xy = shapely.get_coordinates(shapely.normalize(geometry)) + 0.0
    return hashlib.sha256(xy.astype("<f8").tobytes()).hexdigest()[:20]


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
    outline = shape_digest(geometry)
    if given_id is None or given_id in taken:
        content = digest(outline, name, class_name, note)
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
        imported={"geometry": outline},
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
