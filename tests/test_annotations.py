import json
import uuid

import pytest
import shapely

from core.errors import MorphoscopeError
from core.results.shapes import as_json
from core.study import annotations
from core.study.annotations import amend_annotation, annotations_of, history
from core.study.study import Study
from tests.serving import page_client

SQUARE = as_json(shapely.box(300, 300, 700, 700))
LINE = {"type": "LineString", "coordinates": [[0, 0], [30, 40]]}
AWKWARD = '<script>"=SUM(A1)" 腫瘍'


def draw(study, slide, geometry, author="Ann", **fields):
    """`geometry` is Shapely's."""
    kind = "polygon" if geometry.area else "ruler"
    changes = {"kind": kind, "geometry": as_json(geometry), **fields}
    return amend_annotation(study, slide.id, str(uuid.uuid4()), author, changes, {})


def amend(study, slide, seen, author="Ann", **changes):
    versions = dict.fromkeys(changes, seen.version)
    return amend_annotation(study, slide.id, seen.id, author, changes, versions)


def test_edits_of_different_fields_merge_and_edits_of_one_are_both_kept(study, slide):
    first = draw(study, slide, shapely.box(0, 0, 9, 9))
    amend(study, slide, first, "Ann", note="Necrosis")
    merged = amend(study, slide, first, "Bo", geometry=SQUARE)
    assert (merged.note, merged.geometry, merged.contested) == ("Necrosis", SQUARE, False)
    assert amend(study, slide, first, "Bo", note="Fibrin").contested

    versions = history(Study(study.folder), slide.id, first.id)
    assert [(one.author, one.note) for one in versions] == [
        ("Bo", "Fibrin"),
        ("Bo", "Necrosis"),
        ("Ann", "Necrosis"),
        ("Ann", ""),
    ]


def test_a_save_that_is_sent_twice_is_one_version(study, slide):
    first = draw(study, slide, shapely.box(0, 0, 9, 9))
    assert amend(study, slide, first, note="Once") == amend(study, slide, first, note="Once")


def test_deletion_is_undone_by_asking_or_by_an_edit_that_crossed_it(study, slide):
    first = draw(study, slide, shapely.box(0, 0, 9, 9), name="Kept")
    gone = amend(study, slide, first, note="Typed last", deleted=True)
    assert annotations_of(study, slide.id) == []
    assert amend(study, slide, gone, deleted=False).note == "Typed last"
    amend(study, slide, first, "Bo", deleted=True)
    amend(study, slide, first, name="Renamed")
    assert [one.name for one in annotations_of(study, slide.id)] == ["Renamed"]


def test_only_the_shapes_that_count_change_the_result_key(study, slide):
    def key():
        return study.slides.get(slide.id).result_key

    one, other = (draw(study, slide, shapely.box(x, 0, x + 9, 9)) for x in (50, 0))
    assert key() == slide.result_key
    one, other = (amend(study, slide, it, effect="exclude") for it in (one, other))
    both = key()
    one = amend(study, slide, one, note="A fold", name="Fold")
    assert key() == both != slide.result_key
    amend(study, slide, one, deleted=True)
    assert key() not in (both, slide.result_key)
    draw(study, slide, shapely.box(50, 0, 59, 9), effect="exclude")
    assert key() == both


def test_a_full_slide_refuses_more_but_deleted_ones_take_no_room(study, slide, monkeypatch):
    monkeypatch.setattr(annotations, "MAX_SHAPES", 1)
    first = draw(study, slide, shapely.box(0, 0, 9, 9))
    with pytest.raises(MorphoscopeError, match="at most 1 annotations"):
        draw(study, slide, shapely.box(0, 0, 8, 8))
    amend(study, slide, first, deleted=True)
    second = draw(study, slide, shapely.box(0, 0, 8, 8))
    assert annotations_of(study, slide.id) == [second]


def test_the_page_is_sent_only_what_changed(client, study, slide):
    path = f"/api/slides/{slide.id}/annotations"
    first = draw(study, slide, shapely.box(0, 0, 9, 9))
    changes = {"kind": "ruler", "geometry": LINE, "name": AWKWARD}
    ruler = client.post(f"{path}/{uuid.uuid4()}", json={"changes": changes}).json()
    assert (ruler["name"], ruler["author"]) == (AWKWARD, "Owner")
    assert client.get(path, params={"after": first.version}).json() == [ruler]
    amend(study, slide, first, deleted=True)
    [gone] = client.get(path, params={"after": ruler["version"]}).json()
    assert (gone["id"], gone["deleted"]) == (first.id, True)


def test_senseless_edits_are_refused(client, study, slide):
    def polygon(*corners):
        return {"kind": "polygon", "geometry": {"type": "Polygon", "coordinates": [corners]}}

    for changes in [
        {"name": "Nothing drawn"},
        {"kind": "polygon", "geometry": {}},
        {"kind": "polygon", "geometry": LINE},
        {"kind": "ruler", "geometry": LINE, "effect": "exclude"},
        {"kind": "ruler", "geometry": LINE, "note": "x" * 10_001},
        {"kind": "ruler", "geometry": LINE, "author": "Somebody else"},
        {"kind": "ruler", "geometry": {"type": "Point", "coordinates": [1, 2]}},
        polygon([0, 0], [5, 5], [9, 9]),
        polygon([0, 0], [5, 0], [float("nan"), 9]),
        polygon([0, 0], [5, 0], [1e300, 9]),
        polygon([0, 0], [5, 0], [10**400, 9]),
        polygon([0, 0], [5], ["a", 9]),
    ]:
        path = f"/api/slides/{slide.id}/annotations/{uuid.uuid4()}"
        assert client.post(path, content=json.dumps({"changes": changes})).status_code == 422
    assert study.database.run("SELECT * FROM annotations") == []


def test_an_audience_sees_shapes_but_no_words_and_changes_nothing(engine, models, slide):
    words = dict.fromkeys(["name", "note", "classification", "author"], "Mrs Secret")
    one = draw(engine.study, slide, shapely.box(0, 0, 9, 9), **words)
    path = f"/api/slides/{slide.id}/annotations"
    with page_client(engine, models, presenting=True) as client:
        for response in (client.get(path), client.get(f"{path}.geojson")):
            assert one.id in response.text
            assert "Secret" not in response.text
            assert "banded" not in str(response.headers)
        assert client.get(f"{path}/{one.id}").status_code == 403
        assert client.post(f"{path}/{one.id}", json={"changes": {}}).status_code == 403
        assert client.post(f"{path}.geojson", content="[]").status_code == 403
