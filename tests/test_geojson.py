import json
import struct
import uuid
from dataclasses import replace

import numpy as np
import pytest
import shapely
import typer
from shapely.geometry import shape

from cli.annotations import import_annotations as command
from core.errors import MorphoscopeError
from core.results import geojson_reading
from core.results.geojson import merged_patches, slide_geojson
from core.results.geojson_import import import_annotations
from core.results.maps import SlideMap
from core.results.naming import named_prototypes
from core.results.shapes import BadShape, as_json, tidy
from core.study.annotations import annotations_of
from core.study.study import Study
from tests import slide_files
from tests.test_annotations import AWKWARD, amend, draw

RING = shapely.box(100, 100, 900, 900).difference(shapely.box(300, 300, 500, 500))
BOW_TIE = shapely.Polygon([(0, 0), (200, 200), (200, 0), (0, 200)])
BOX = shapely.box(10, 20, 110, 70)


def feature(geometry, feature_id=None, **properties):
    named = {"id": feature_id} if feature_id else {}
    return {"type": "Feature", **named, "geometry": as_json(geometry), "properties": properties}


def take(study, slide, document):
    content = document if isinstance(document, bytes) else json.dumps(document).encode()
    return import_annotations(study, slide, "in.geojson", content, "Bo").to_json()


def give(study, slide, model=None, slide_map=None):
    return json.loads(slide_geojson(study, slide, model, slide_map))["features"]


def write_mrxs_at(path, x, y):
    """512 px of scan, which the table of camera positions puts at (x, y)."""
    column, row = max(0, x // 256), max(0, y // 256)
    across = max(column, row) + 4
    slide_files.write_mrxs(
        path, np.full((512, 512, 3), 99, np.uint8), corner=(column, row), across=across
    )
    positions = np.zeros((across, across), [("flag", "u1"), ("x", "<i4"), ("y", "<i4")])
    for down, right in np.ndindex(2, 2):
        positions[row + down, column + right] = (1, x + 256 * right, y + 256 * down)
    data, index, settings = (
        path.with_suffix("") / name for name in ("Data0000.dat", "Index.dat", "Slidedat.ini")
    )
    old, start = index.read_bytes(), data.stat().st_size
    end, root = len(old), len(b"01.02synthetic") + 4
    record = struct.pack("<10i", end + 4, 0, end + 12, 1, 0, 0, 0, start, positions.nbytes, 0)
    index.write_bytes(old[:root] + struct.pack("<i", end) + old[root + 4 :] + record)
    data.write_bytes(data.read_bytes() + positions.tobytes())
    text = settings.read_text().replace("_NAME=None", "_NAME=VIMSLIDE_POSITION_BUFFER")
    settings.write_text(text.replace("_VAL_0=None", "_VAL_0=default"))
    return path


@pytest.mark.parametrize("corner", [(32_752, 109_084), (-40, -8)])
def test_qupath_counts_from_the_scanned_bounds(study, add, model, tmp_path, corner):
    scan = add(write_mrxs_at(tmp_path / "m.mrxs", *corner))
    assert [scan.info.bounds.left, scan.info.bounds.top] == [max(0, edge) for edge in corner]
    take(study, scan, feature(shapely.box(50.25, 60, 150, 90)))
    [stored] = annotations_of(study, scan.id)
    assert shape(stored.geometry).bounds[:2] == (corner[0] + 50.25, corner[1] + 60)

    arrays = {"xy": np.array([corner]) + 100, "prototype": np.array([0])}
    one_patch = SlideMap(arrays, {"side_px": 224, "shares": [1, 0, 0], "call": None})
    exported = [shape(one["geometry"]).bounds for one in give(study, scan, model, one_patch)]
    assert exported == [(100, 100, 324, 324), (50.25, 60, 150, 90)]


def test_a_file_that_counts_from_the_canvas_is_recognised(study, add, tmp_path):
    scan = add(write_mrxs_at(tmp_path / "m.mrxs", 2000, 3000))
    report = take(study, scan, feature(shapely.box(2100, 3100, 2200, 3200)))
    assert (report["added"], report["skipped"]["off_slide"]) == (0, 1)
    assert "whole canvas" in report["lines"][-1]


@pytest.mark.parametrize("seed", range(12))
def test_merged_patches_are_valid_and_cover_exactly_their_cells(seed):
    rows, columns = np.indices((14, 17))
    patterns = [(rows + columns) % 2 == 0, np.maximum(abs(rows - 6), abs(columns - 6)) % 3 == 2]
    marked = patterns[seed] if seed < 2 else np.random.default_rng(seed).random(rows.shape) < 0.6
    region = merged_patches(np.c_[columns[marked], rows[marked]] * 7, 7)
    assert region.is_valid
    assert region.area == 49 * marked.sum()
    assert (shapely.contains_xy(region, 7 * columns + 3.5, 7 * rows + 3.5) == marked).all()


def test_scribbles_stay_valid_after_rounding_and_moving():
    assert tidy(BOW_TIE).area == 20_000
    random = np.random.default_rng(0)
    for size in [0.05, 1, 5000] * 40:
        try:
            stored = tidy(shapely.Polygon(size * random.random((12, 2))), 32_752, 109_084)
        except BadShape:
            assert size < 1
            continue
        for geometry in (stored, tidy(stored, -32_752, -109_084)):
            written = json.loads(
                json.dumps(as_json(geometry)), parse_float=lambda t: round(float(t), 2)
            )
            assert shape(written).is_valid
            assert written["type"] in ("Polygon", "MultiPolygon")


def test_everything_survives_a_round_trip_except_our_own_prototypes(study, slide, model, tmp_path):
    draw(study, slide, RING, name=AWKWARD, note="Two\nlines", effect="exclude", colour="#010203")
    draw(study, slide, tidy(BOW_TIE), classification="Tumor: Positive", class_colour="#c80000")
    draw(study, slide, shapely.LineString([(1, 2), (30.25, 40)]), classification="Margin")
    arrays = {"xy": np.array([[0, 0], [224, 0], [448, 0]]), "prototype": np.array([2, 2, -2])}
    slide_map = SlideMap(arrays, {"side_px": 224, "shares": [0, 0, 1], "call": None})
    features = give(study, slide, model, slide_map)
    named = named_prototypes(study, model)[2]
    region = features[0]["properties"]["classification"]
    assert (region["name"], f"#{bytes(region['color']).hex()}") == (named.name, named.colour)
    assert shape(features[0]["geometry"]).equals(shapely.box(0, 0, 448, 224))
    assert features[1]["properties"]["metadata"]["ANNOTATION_DESCRIPTION"] == "Two\nlines"
    # QuPath throws on a null, and on a class that is an object without a colour.
    assert "null" not in json.dumps(features)
    assert features[3]["properties"]["classification"] == "Margin"

    other = Study(tmp_path / "other")
    report = take(other, other.slides.record(slide.info, "stamp"), features)
    assert (report["added"], report["skipped"]["prototype_regions"]) == (3, 1)
    assert report["analysis_changed"]
    unsigned = {"author": "", "written_at": "", "imported": {}}
    here, there = (
        [replace(one, **unsigned) for one in annotations_of(it, slide.id)] for it in (study, other)
    )
    assert here == there
    assert take(study, slide, features)["unchanged"] == 3


def test_every_form_of_file_is_read_and_none_twice(study, slide):
    old = feature(
        BOX, "PathAnnotationObject", classification={"name": "A: B", "colorRGB": -3670016}
    )
    assert take(study, slide, old)["added"] == 1
    [one] = annotations_of(study, slide.id)
    assert (one.kind, one.classification, one.class_colour) == ("rectangle", "A: B", "#c80000")
    classification = {"names": ["A", "B"], "color": [200, "0", 0, 128]}
    new = feature(BOX.reverse(), str(uuid.uuid4()), classification=classification)
    with_mark = json.dumps([old]).encode("utf-8-sig")
    for document in (old, [old, old], {"type": "FeatureCollection", "features": [new]}, with_mark):
        take(study, slide, document)
    assert annotations_of(study, slide.id) == [one]
    amend(study, slide, one, name="Renamed here")
    assert take(study, slide, old)["unchanged"] == 1
    amend(study, slide, one, deleted=True)
    assert take(study, slide, old)["added"] == 1
    assert [one.name for one in annotations_of(study, slide.id)] == ["Renamed here"]


def test_edits_in_qupath_merge_with_those_made_here(study, slide):
    one = draw(study, slide, BOX, name="First", note="Before")
    [theirs] = give(study, slide)
    amend(study, slide, one, note="Written here")
    theirs["geometry"] = as_json(RING)
    assert take(study, slide, theirs)["updated"] == 1
    [merged] = annotations_of(study, slide.id)
    assert (shape(merged.geometry), merged.note, merged.contested) == (RING, "Written here", False)

    for name in ("Second", "First"):
        theirs["properties"]["name"] = name
        take(study, slide, theirs)
        assert [(it.name, it.contested) for it in annotations_of(study, slide.id)] == [
            (name, False)
        ]
    theirs["properties"]["metadata"]["ANNOTATION_DESCRIPTION"] = "Written there"
    take(study, slide, theirs)
    assert annotations_of(study, slide.id)[0].contested


def test_equal_outlines_with_different_notes_are_both_kept(study, slide):
    features = [feature(BOX, metadata={"ANNOTATION_DESCRIPTION": note}) for note in "ab"]
    assert (take(study, slide, features)["added"], take(study, slide, features)["unchanged"]) == (
        2,
        2,
    )
    assert [one.note for one in annotations_of(study, slide.id)] == ["a", "b"]


def test_a_note_outlives_a_qupath_that_drops_it(study, slide):
    one = draw(study, slide, BOX, note="Kept")
    take(study, slide, feature(RING, one.id))
    [merged] = annotations_of(study, slide.id)
    assert (shape(merged.geometry), merged.note) == (RING, "Kept")


def test_the_command_counts_what_it_leaves_out(study, slide, tmp_path, capsys):
    mixed = shapely.GeometryCollection([BOW_TIE, shapely.Point(5, 5)])
    features = [
        feature(BOX, childObjects=[feature(RING), feature(BOX, objectType="cell")]),
        feature(BOX, "PathDetectionObject"),
        feature(shapely.MultiPoint([(1, 1), (2, 2)])),
        feature(shapely.box(9000, 0, 9100, 100)),
        feature(shapely.box(-50, 0, 50, 100), name="half \ud83d"),
        feature(mixed),
        {"type": "Feature", "geometry": None, "properties": None},
        {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [[[0, 0], "x"]]}},
        feature(BOX, name="x" * 201),
    ]
    (tmp_path / "in.json").write_text(json.dumps(features))
    with pytest.raises(typer.Exit):
        command("banded", tmp_path / "in.json", study.folder, as_json=True)
    out, err = capsys.readouterr()
    report = json.loads(out)
    assert (report["added"], report["partly_off_slide"]) == (4, 1)
    skipped = {"points": 1, "detections": 2, "prototype_regions": 0, "off_slide": 1, "unusable": 3}
    assert report["skipped"] == skipped
    assert "Shape 11 was left out: its name has over 200 letters." in err
    assert annotations_of(study, slide.id)[2].name == "half ?"


@pytest.mark.parametrize(
    "content",
    [b"", b"PK\x03\x04\xff", b'{"features": [', b"[1]", b'{"a": 1}', b"[" * 99_999],
    ids=["empty", "zip", "cut short", "numbers", "other JSON", "deep"],
)
def test_other_files_are_refused_by_name(study, slide, content):
    with pytest.raises(MorphoscopeError, match=r"in\.geojson is not GeoJSON"):
        take(study, slide, content)


@pytest.mark.parametrize("limit", [("MAX_BYTES", 200), ("MAX_SHAPES", 1), ("MAX_FILE_POINTS", 14)])
def test_a_file_over_a_limit_adds_nothing(study, slide, monkeypatch, limit):
    monkeypatch.setattr(geojson_reading, *limit)
    with pytest.raises(MorphoscopeError, match=" over "):
        take(study, slide, [feature(BOX), feature(RING)])
    assert annotations_of(study, slide.id) == []
