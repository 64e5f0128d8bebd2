"""Small files that claim or unpack to far too much are refused before the memory is spent."""

import io
import json
import tracemalloc
import uuid
import zipfile
from contextlib import contextmanager
from dataclasses import replace

import h5py
import numpy as np
import openpyxl
import pytest
import shapely
import tifffile

from core.errors import MorphoscopeError
from core.geometry import Box
from core.ihc.points import read_columns
from core.labels.table import read_tables
from core.pipeline.extract import plan
from core.results import geojson_reading
from core.results.geojson_limits import MAX_BRACKETS, Tangles
from core.results.geojson_reading import read_annotations
from core.slides.probe import probe
from tests import slide_files as files


@contextmanager
def refused(words):
    tracemalloc.start()
    try:
        with pytest.raises(MorphoscopeError, match=words):
            yield
        assert tracemalloc.get_traced_memory()[1] < 50 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("tile", "tags", "words"),
    [
        (None, {"ImageWidth": 90_000}, "cut short|no tiles"),
        ((256, 256), {"ImageWidth": 1_900_000, "ImageLength": 1_900_000}, "cut short"),
        ((256, 256), {"TileWidth": 60_000, "TileLength": 60_000}, "no tiles"),
    ],
)
def test_a_tiff_header_that_claims_too_much(tmp_path, tile, tags, words):
    path = files.write_tiff(tmp_path / "a.tif", files.texture(256, 1024), tile=tile, metadata=None)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for name, value in tags.items():
            tiff.pages[0].tags[name].overwrite(value)
    with refused(words):
        probe(path)


def test_an_ome_description_that_claims_too_much(tmp_path):
    path = files.write_ome(tmp_path / "a.ome.tif", files.texture(256, 256))
    claim = tifffile.tiffcomment(path).replace('SizeZ="1"', 'SizeZ="20000000"')
    tifffile.tiffcomment(path, claim.encode())
    with refused("100,000 planes"):
        probe(path)


def test_a_flat_slide_too_large_for_an_overview(tmp_path):
    side, jpeg = 4096 * 55, files.plain_jpeg(files.PINK, 64)
    layout = {"shape": (side, side, 3), "dtype": "u1", "tile": (4096, 4096)}
    with refused("50 gigapixels.*vips"):
        probe(files.write_tiff(tmp_path / "a.tif", iter([jpeg] * 55**2), **layout))


def test_a_pixel_size_that_makes_too_many_patches(engine, add, model, banded_slide):
    slide = add(banded_slide)
    wide = replace(slide.info, bounds=Box(0, 0, 100_000, 100_000))
    with refused("10,000,000 patches"):
        plan(engine, replace(slide, image=wide, typed_mpp=5), model.recipe)


@pytest.mark.parametrize("shape", [(10**11, 768), (100, 10**9), (4 * 10**6, 4096)])
def test_a_feature_file_that_claims_too_much(run, tmp_path, shape):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("features", shape, "f4", chunks=(1, 768))
    assert "over the limit" in run("import-features", tmp_path, "--encoder", "x", status=1).err


@pytest.mark.parametrize(
    ("end", "stuffing", "words"),
    [
        (b"</cellXfs>", b"<xf/>" * 1_100_000, "styles.xml"),
        (b"</row></sheetData>", b"<c/>" * 2_000_000, "cells in a row"),
    ],
    ids=["styles", "row"],
)
def test_a_stuffed_workbook(end, stuffing, words):
    book, plain, stuffed = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    book.active.append(["slide", "ER"])
    book.save(plain)
    with (
        zipfile.ZipFile(plain) as source,
        zipfile.ZipFile(stuffed, "w", zipfile.ZIP_DEFLATED) as to,
    ):
        for name in source.namelist():
            to.writestr(name, source.read(name).replace(end, stuffing + end))
    with refused(words):
        read_tables("a.xlsx", stuffed.getvalue())


def test_tangled_and_hollow_geojson(banded_slide):
    info, random = probe(banded_slide), np.random.default_rng(0)

    def scribbles(count, points):
        rings = random.uniform(0, 1500, (count, 1, points, 2)).tolist()
        return json.dumps([{"type": "Polygon", "coordinates": ring} for ring in rings]).encode()

    assert len(read_annotations("a", scribbles(1, 30), info).annotations) == 1
    assert "tangle" in read_annotations("a", scribbles(1, 2000), info).problems[0]
    many, hollow = scribbles(30, 400), b"[" + b"[]," * MAX_BRACKETS + b"[]]"
    with pytest.raises(MorphoscopeError, match="crosses itself"):
        read_annotations("a", many, info)
    with refused("4,000,000 points and objects"):
        read_annotations("a", hollow, info)


def test_crossings_are_those_of_a_star_polygon():
    # The star {n/k} crosses itself n × (k − 1) times.
    turns = np.arange(101) * 7 * 2 * np.pi / 101
    (tangles := Tangles()).measure(shapely.Polygon(1000 * np.c_[np.cos(turns), np.sin(turns)]))
    assert tangles.crossings == 101 * 6


def test_points_are_counted_before_any_work_and_near_misses_add_up(banded_slide, monkeypatch):
    # Long slanted teeth: no two edges cross, and all of their boxes meet.
    comb = {
        "type": "LineString",
        "coordinates": [[n + n % 2 * 900, n % 2 * 900] for n in range(81)],
    }
    info, content = probe(banded_slide), json.dumps([comb] * 3).encode()
    monkeypatch.setattr(geojson_reading, "MAX_FILE_NEAR_PAIRS", 2 * 80**2)
    with refused("near misses"):
        read_annotations("a", content, info)
    monkeypatch.setattr(geojson_reading, "MAX_FILE_POINTS", 100)
    monkeypatch.delattr(Tangles, "measure")
    with refused("100 points"):
        read_annotations("a", content, info)


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ('x,y\n"1,234",310\n88,"20,456"', None),
        ("x;y\n1.234;310\n88;20.456", None),
        ("x;y\n1,234;310,5\n88;20,456", 1.234),
        ("x;y\n1,234;4310\n88;20,456", 1.234),
        ("x,y\n1.234,310\n88,20.456", 1.234),
    ],
)
def test_a_mark_that_may_part_thousands_is_never_guessed(tmp_path, text, first):
    (path := tmp_path / "points.csv").write_text(text)
    if first:
        assert read_columns(path, ("x", "y"))[0, 0] == first
    else:
        with refused("could be 1234"):
            read_columns(path, ("x", "y"))


def test_a_request_that_is_too_large_is_told_its_own_limit(client, slide):
    edit = f"/api/slides/{slide.id}/annotations/{uuid.uuid4()}"
    for path, content, limit in [
        ("/_dash-update-component", bytes(2**20 + 1), "1,048,576"),
        (edit, bytes(6 * 2**20), "5,242,880"),
        # A body in chunks declares no length.
        (edit, iter([bytes(2**20)] * 6), "5,242,880"),
    ]:
        answer = client.post(path, content=content)
        assert answer.status_code == 413
        assert f"over {limit} bytes" in answer.json()["error"]
