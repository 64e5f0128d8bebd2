"""A slide's prototype regions and annotations as GeoJSON, in the form that QuPath writes."""

import json
import uuid
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.geometry import shape

from core.errors import MorphoscopeError, SlideError
from core.results.maps import SlideMap
from core.results.models import Model
from core.results.naming import named_prototypes
from core.results.shapes import as_json, tidy
from core.slides.decoders import Decoders
from core.slides.info import SlideInfo
from core.study.annotations import Annotation, annotations_of
from core.study.slides import Slide
from core.study.study import Study

NOTE = "ANNOTATION_DESCRIPTION"
"""Where QuPath keeps an annotation's description."""
PROTOTYPE = "Morphoscope prototype"
"""A measurement, since QuPath before 0.5 writes no metadata back."""
EFFECT, VERSION = "morphoscope.effect", "morphoscope.version"


def slide_geojson(
    study: Study,
    slide: Slide,
    model: Model | None,
    slide_map: SlideMap | None,
    *,
    anonymous: bool = False,
) -> bytes:
    """`anonymous` leaves out what people typed about the slide."""
    x, y = qupath_origin(slide.info)
    features = list(_prototypes(study, model, slide_map, (x, y))) if model and slide_map else []
    for one in annotations_of(study, slide.id):
        properties = _properties(one.anonymous() if anonymous else one)
        features.append(_feature(one.id, tidy(shape(one.geometry), -x, -y), properties))
    collection = {"type": "FeatureCollection", "features": features}
    return json.dumps(collection, separators=(",", ":"), allow_nan=False).encode()


def qupath_origin(info: SlideInfo) -> tuple[int, int]:
    """The level-0 point that QuPath calls (0, 0): the corner of the bounds, even if negative."""
    corner = (info.bounds.left, info.bounds.top)
    # MIRAX places each camera image freely, so its bounds can start off the canvas.
    if min(corner) > 0 or Path(info.path).suffix.lower() != ".mrxs":
        return corner
    with closing(Decoders(1)) as decoders:
        return decoders.call(_unclipped_corner, info)


def _unclipped_corner(info: SlideInfo) -> tuple[int, int]:
    import openslide

    try:
        with openslide.OpenSlide(info.path) as file:
            x, y = (int(file.properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy")
    except openslide.OpenSlideError as error:
        raise SlideError(
            "The slide's file is needed to place shapes for QuPath, and cannot be opened. "
            "Put it back, or add it again from where it is now."
        ) from error
    return x, y


def merged_patches(xy: np.ndarray, side_px: int) -> shapely.Geometry:
    """Joining each row's neighbours, and then each island apart, is many times quicker."""
    x, y = xy[np.lexsort(xy.T)].T
    starts = np.r_[True, (np.diff(y) != 0) | (np.diff(x) > side_px)]
    ends = np.roll(starts, -1)
    return shapely.disjoint_subset_union_all(
        shapely.box(x[starts], y[starts], x[ends] + side_px, y[ends] + side_px)
    )


def _prototypes(
    study: Study, model: Model, slide_map: SlideMap, origin: tuple[int, int]
) -> Iterator[dict]:
    summary, labels = slide_map.summary, slide_map.arrays["prototype"]
    if not summary["side_px"]:
        raise MorphoscopeError(
            "These features have no known place on the slide, so they make no regions. "
            "Import them with their coordinates, or export CSV."
        )
    for index, named in enumerate(named_prototypes(study, model)):
        if not len(xy := slide_map.arrays["xy"][labels == index]):
            continue
        measurements = {PROTOTYPE: index, "Share of tissue": summary["shares"][index]}
        if summary["call"]:
            measurements["Evidence (log-odds)"] = summary["call"]["evidence"][index]
        properties = {
            "classification": {"name": named.name, "color": _rgb(named.colour)},
            "isLocked": True,
            "measurements": measurements,
            "metadata": {NOTE: named.description} if named.description else None,
        }
        region = merged_patches(xy - origin, summary["side_px"])
        yield _feature(
            str(uuid.uuid5(uuid.NAMESPACE_OID, f"{model.id} {index}")), region, properties
        )


def _properties(one: Annotation) -> dict[str, Any]:
    # QuPath reads a class without a colour only as plain text.
    coloured = one.class_colour and {"name": one.classification, "color": _rgb(one.class_colour)}
    metadata = {NOTE: one.note, EFFECT: one.effect, VERSION: str(one.version)}
    return {
        "name": one.name,
        "color": _rgb(one.colour),
        "classification": one.classification and (coloured or one.classification),
        "metadata": {key: value for key, value in metadata.items() if value},
    }


def _feature(feature_id: str, geometry: shapely.Geometry, properties: dict[str, Any]) -> dict:
    # QuPath fails on a name that is null.
    given = {key: value for key, value in properties.items() if value}
    return {
        "type": "Feature",
        "id": feature_id,
        "geometry": as_json(geometry),
        "properties": {"objectType": "annotation", **given},
    }


def _rgb(colour: str) -> list[int]:
    return list(bytes.fromhex(colour[1:]))
