"""Slide files that move, are replaced, are still being copied or go."""

import os
import shutil
import uuid
from contextlib import suppress

import numpy as np
import pytest
import tifffile

from core.study.annotations import amend_annotation, annotations_of
from core.study.people import OWNER
from core.study.reviews import amend_review, reviews_of
from tests import planted
from tests import slide_files as files

RGB = files.texture(700, 600)
CORNER = {"type": "Polygon", "coordinates": [[[224, 224], [448, 224], [448, 448], [224, 448]]]}


def write(path, rows):
    path.parent.mkdir(exist_ok=True)
    return planted.write_slide(path, planted.bands(rows, 3), seed=rows)


def mark(study, model, slide_id):
    amend_review(study, model.id, slide_id, OWNER, {"verdict": "agree"})
    drawn = {"kind": "polygon", "geometry": CORNER, "effect": "exclude"}
    amend_annotation(study, slide_id, str(uuid.UUID(int=1)), "A", drawn, {})


def is_marked(study, model, name):
    slide = study.slides.find(name)
    found = reviews_of(study, model.id, slide.id), annotations_of(study, slide.id), slide.regions
    assert all(found) or not any(found)
    return all(found)


def patches(run, *names, status=0):
    rows = run("predict", "bands", *names, "--json", status=status).json or []
    return {row["name"]: row["patches"] for row in rows}


def test_a_slide_moved_to_a_read_only_folder_keeps_everything(run, study, model, tmp_path):
    path = write(tmp_path / "old" / "a.svs", 2)
    [added] = run("add", path, "--json").json
    mark(study, model, added["id"])
    assert patches(run) == {"a": 5}
    (folder := tmp_path / "Слайды и 標本").mkdir()
    moved = path.rename(folder / "ä b.svs")
    assert "file of a is missing" in run("slides").err
    assert patches(run) == {"a": 5}
    folder.chmod(0o555)
    assert run("add", folder, "--json").json[0]["id"] == added["id"]
    assert run("extract", "--json").json[0]["encoded"] == 0
    assert is_marked(study, model, "ä b")
    assert list(folder.iterdir()) == [moved]
    folder.chmod(0o755)


def test_a_replaced_slide_starts_afresh_and_the_earlier_one_can_return(run, study, model, tmp_path):
    path, table = write(tmp_path / "in" / "a.svs", 2), tmp_path / "labels.csv"
    [first] = run("add", path, "--json").json
    table.write_text("slide,patient,ER\na,P1,pos\n")
    run("labels", table)
    mark(study, model, first["id"])
    assert patches(run) == {"a": 5}
    kept = shutil.copy(path, tmp_path / "kept.svs")
    whole = write(tmp_path / "b.svs", 3).read_bytes()

    path.write_bytes(whole[: len(whole) // 2])
    assert "still being copied" in run("predict", "bands", "a", status=1).err
    assert "has changed" in run("export", "bands", "a", "-o", tmp_path / "a.csv", status=1).err
    path.write_bytes(whole)
    assert patches(run, "a") == {"a": 9}
    [second] = study.slides.all()
    assert not is_marked(study, model, "a")
    assert (second.patient, study.labels.of("ER")) == ("P1", {second.id: "pos"})

    assert run("add", kept, "--json").json[0]["id"] == first["id"]
    assert is_marked(study, model, "kept")
    assert patches(run) == {"a": 9, "kept": 5}


def test_reviews_go_with_the_pixels_when_two_files_swap_names(run, study, model, tmp_path):
    a, b = write(tmp_path / "in" / "a.svs", 2), write(tmp_path / "in" / "b.svs", 3)
    mark(study, model, run("add", a, b, "--json").json[0]["id"])
    spare = a.rename(tmp_path / "spare")
    b.rename(a)
    spare.rename(b)
    assert patches(run) == {"a": 9, "b": 5}
    assert (is_marked(study, model, "a"), is_marked(study, model, "b")) == (False, True)
    assert not study.slides.former()


def test_a_slide_whose_header_was_cleaned_stays_itself(run, study, model, tmp_path):
    path = write(tmp_path / "a.svs", 4)
    mark(study, model, run("add", path, "--json").json[0]["id"])
    tifffile.tiffcomment(path, "Aperio Image Library\nanonymous|MPP = 0.5")
    run("add", path)
    assert is_marked(study, model, "a")


def test_the_original_of_a_cleaned_slide_does_not_take_its_place(run, study, tmp_path):
    path = write(tmp_path / "in" / "a.svs", 4)
    original = shutil.copy(path, tmp_path)
    [added] = run("add", path, "--json").json
    tifffile.tiffcomment(path, "Aperio Image Library\nanonymous|MPP = 0.5")
    run("add", path)
    run("add", original)
    assert study.slides.find(added["id"]).info.path == str(path)
    assert len(study.slides.all()) == 2


def test_namesakes_that_move_together_keep_their_own_ids(run, tmp_path):
    (tmp_path / "old").mkdir()
    for folder, rows in ("x", 2), ("y", 3):
        write(tmp_path / "old" / folder / "s.svs", rows)
    before = run("add", tmp_path / "old", "--json").json
    assert run("add", (tmp_path / "old").rename(tmp_path / "new"), "--json").json == before
    assert len(run("slides", "--json").json) == 2


def test_a_removed_slide_fails_no_run_and_comes_back_whole(run, study, model, tmp_path):
    gone = write(tmp_path / "in" / "gone.svs", 2)
    write(tmp_path / "in" / "here.svs", 3)
    mark(study, model, run("add", gone.parent, "--json").json[0]["id"])
    found = gone.rename(tmp_path / "gone.svs")
    assert patches(run, status=1) == {"here": 9}
    run("remove", "gone")
    assert patches(run) == {"here": 9}
    run("add", found)
    assert is_marked(study, model, "gone")


def test_a_removed_slide_without_an_image_comes_back_as_itself(study):
    slide = study.slides.record_imageless("features only")
    study.slides.describe([slide.id], patient="P")
    study.slides.remove(slide.id)
    again = study.slides.record_imageless("features only")
    assert (again.id, again.patient, study.slides.former()) == (slide.id, "P", [])


def test_the_server_shows_nothing_of_a_slide_once_another_has_its_place(client, run, add, tmp_path):
    path = write(tmp_path / "a.svs", 2)
    old = add(path).id
    patches(run)
    pictures = [f"/tiles/{old}/0/{tile}.jpg" for tile in ("1_1", "4_3")]
    pictures.append(f"/api/slides/{old}/thumbnail.jpg")
    results = [f"/api/slides/{old}{part}?model=bands" for part in ("/map", "/tissue.png", "")]

    def statuses(addresses):
        return {client.get(address).status_code for address in addresses}

    assert statuses(pictures + results) == {200}
    away = path.rename(tmp_path / "away")
    assert statuses([*results, pictures[-1]]) == {200}
    assert client.get(results[-1]).json()["missing"]
    path.write_bytes(away.read_bytes()[:5000])
    assert statuses(pictures + results) == {422}
    write(path, 3)
    assert statuses(pictures) == {422}
    assert statuses(results) == {404}
    [new] = client.get("/api/worklist?model=bands").json()["slides"]
    assert (new["height"], new["summary"]) == (5 * 224, None)


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("kind", ["svs", "tif", "ome.tif", "dcm"])
def test_a_file_that_is_still_being_copied_is_refused_until_it_is_whole(
    run, tmp_path, kind, padded
):
    (folder := tmp_path / "in").mkdir()
    path = folder / f"a.{kind}"
    if kind == "dcm":
        path = files.write_dicom(folder, RGB, stem="a", mislabelled=True)[1]
    elif kind == "svs":
        files.write_aperio(path, RGB, sizes=[(350, 300)], label=RGB[:50, :50])
    else:
        files.write_tiff(path, RGB)
    whole = path.read_bytes()
    for length in np.array([0.3, 0.6] if padded else [0.3, 0.6, 0.99]) * len(whole):
        path.write_bytes(whole[: int(length)].ljust(padded * len(whole), b"\0"))
        assert "still being copied" in run("add", folder, status=1).err
    path.write_bytes(whole)
    assert [slide["width"] for slide in run("add", folder, "--json").json] == [700]


@pytest.mark.parametrize("late", [0, 1])
def test_a_dicom_level_that_arrives_late_makes_no_second_slide(client, add, study, tmp_path, late):
    paths = files.write_dicom(tmp_path / "in", RGB, stem="a", levels=((1, 1), (2, 2), (4, 4)))
    away = paths[late].rename(tmp_path / "away")
    early = add(tmp_path / "in")
    away.rename(paths[late])
    slide = add(tmp_path / "in")
    assert study.slides.all() == [slide]
    assert (slide.info.width, slide.id == early.id) == (700, late > 0)
    assert client.get(f"/tiles/{slide.id}/0/0_0.jpg").status_code == 200


def test_a_name_in_an_old_encoding_fails_alone(run, tmp_path):
    good = write(tmp_path / "in" / "good.svs", 2)
    with suppress(OSError, UnicodeError):
        shutil.copy(good, good.with_name(os.fsdecode(b"caf\xe9.svs")))
    if len(list(good.parent.iterdir())) == 1:
        pytest.skip("This file system takes only Unicode names")
    added = run("add", good.parent, "--json", status=1)
    assert [slide["name"] for slide in added.json] == ["good"]
    assert "caf?.svs" in added.err
