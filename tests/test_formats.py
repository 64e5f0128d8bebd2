"""What each release stored opens whole; what a later one stored is refused and left alone."""

import json
import shutil
import sqlite3
import zipfile
from contextlib import closing
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pytest
import safetensors.numpy

from core.errors import MorphoscopeError
from core.features.store import find_features
from core.ihc.manual import given_points
from core.ihc.transform import read_registration
from core.pipeline.analyse import analyse
from core.pipeline.engine import Engine
from core.pipeline.extract import extract
from core.pipeline.importing import import_features
from core.results.findings import read_findings, stored_findings
from core.results.index import read_index
from core.results.maps import MapFiles
from core.results.models import Models
from core.results.naming import descriptions_of
from core.results.patients import held_out_scores
from core.results.travelling import keep_copies, read_copy, read_examples, write_examples
from core.study import annotations, database
from core.study.backup import back_up
from core.study.people import Role
from core.study.reviews import reviews_of
from core.study.study import DATABASE, Study
from tests import planted
from tests.released.make import AUTHOR, HERE, head_logits
from tests.serving import PASSWORD


def unpack(version, folder):
    with zipfile.ZipFile(HERE / f"{version}.zip") as archive:
        archive.extractall(folder)


def schema(study):
    """By what SQLite makes of it, since a migration words a table differently."""
    query = """SELECT m.type, m.name, c.name, c.type, c."notnull", c.pk
               FROM sqlite_master m LEFT JOIN pragma_table_info(m.name) c"""
    return {tuple(row) for row in study.database.run(query)}


@pytest.mark.parametrize("version", ["0.1.0"])
def test_a_released_study_and_model_open_whole_and_give_their_calls(version, tmp_path, run):
    unpack(version, tmp_path)
    study, model = Study(tmp_path / "study"), Models(tmp_path / "models").find("marker")
    assert schema(study) == schema(Study(tmp_path / "new")), "Add a migration for that change"
    ids = [slide.id for slide in study.slides.all()]
    run("add", tmp_path / "slides")
    assert [slide.id for slide in study.slides.all()] == ids
    slides = {slide.name: slide for slide in study.slides.all()}

    assert [study.labels.of("Marker")[slides[name].id] for name in ("s0", "s1")] == ["Neg", "Pos"]
    assert study.users.find(AUTHOR.name).role == Role.editor
    assert study.users.sign_in(AUTHOR.name, PASSWORD)
    [review] = reviews_of(study, model.id, slides["s0"].id)
    assert (review.reviewer, review.verdict) == (AUTHOR.name, "agree")
    assert review.comment == "Eindeutig – ja"
    for first in (descriptions_of(study, model)[0], read_copy(model)[0]):
        assert (first.name, first.description) == ("Pale", "Größer")
    [drawn] = annotations.annotations_of(study, slides["s1"].id)
    assert (drawn.name, drawn.note, drawn.effect) == ("Fold", "Pli, 2 µm", "exclude")
    assert len(annotations.history(study, slides["s1"].id, drawn.id)) == 2
    assert study.database.run("SELECT title FROM views")[0][0] == "First"
    assert (study.setting("model"), len(held_out_scores(study, model))) == ("marker@1", 14)
    findings = {one.kind: one for one in map(partial(read_findings, study), stored_findings(study))}
    assert len(findings["evaluation"].cases) == 14
    assert len(findings["comparison"].summary[0]["fold_aucs"]) == 3
    assert [[jpeg[:2] for jpeg in some] for some in read_examples(model)] == [[b"\xff\xd8"], [], []]

    pair = (study, slides["s0"], slides["s0-ER"])
    assert len(given_points(*pair)) == 3
    moved = read_registration(*pair).to_ihc(np.array([[50.0, 40]]))
    np.testing.assert_allclose(moved, [[55, 47]], atol=0.01)
    [imported] = [recipe for recipe in study.recipes() if recipe.imported]
    features = find_features(study, slides["s2"], imported)
    with Engine(study, download=False, readers=0) as engine:
        x = features.layout(engine.decoders).xy[:, 0]
        assert np.array_equal(features.first(9)[:, 0], 4 * (x // 28 - 1))

        # The encoder is not in the archive, so these come from the stored features.
        calls = json.loads((tmp_path / "calls.json").read_text())
        stored = {name: MapFiles(study, model, slides[name]).read_finished() for name in calls}
        shutil.rmtree(study.folder / "results")
        for name, call in calls.items():
            assert read_index(study, model, slides[name]).complete
            again = analyse(engine, slides[name], model)
            for one in (stored[name], again):
                assert one.summary["call"]["logit"] == pytest.approx(call["logit"], abs=1e-3)
            for key, array in stored[name].arrays.items():
                np.testing.assert_allclose(again.arrays[key], array, rtol=1e-3, atol=1e-3)
            assert head_logits(study, model, slides[name]) == pytest.approx(call["heads"], abs=1e-3)
    assert [one.summary["patches"] for one in stored.values()] == [18, 16, 18, 18]
    run("export", "marker", "s0", "--format", "report", "-o", tmp_path / "report.html")
    assert "Eindeutig" in (tmp_path / "report.html").read_text("utf-8")


def make_newer(path):
    if path.name == DATABASE:
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA user_version = 99")
    elif path.suffix == ".h5":
        with h5py.File(path, "r+") as file:
            file.attrs["format"] = 99
            del file["features"]
    elif path.suffix == ".json":
        path.write_text(json.dumps({"format": 99}))
    else:
        safetensors.numpy.save_file({}, path, {"format": "99", "facts": '{"format": 99}'})
    return path.read_bytes()


def test_whatever_is_newer_is_refused_by_name_and_left_as_it_is(tmp_path):
    unpack("0.1.0", tmp_path)
    other = Path(shutil.copytree(tmp_path / "study", tmp_path / "other"))
    study, models = Study(tmp_path / "study"), Models(tmp_path / "models")
    model, he, section = models.find("marker"), *map(study.slides.find, ("s0", "s0-ER"))
    (tmp_path / "given").mkdir()
    np.save(tmp_path / "given" / "s2.npy", np.ones((3, 4), np.float32))

    copy = model.folder / "descriptions.json"
    before = make_newer(copy)
    assert not keep_copies(study, model)
    assert copy.read_bytes() == before

    def import_again():
        raise MorphoscopeError(*import_features(study, tmp_path / "given", "other-tool").failures)

    def only(pattern):
        [path] = study.folder.glob(pattern)
        return path

    findings = min(study.folder.glob("findings/*"))
    with Engine(study, download=False, readers=0) as engine:
        for path, use in (
            (other / DATABASE, lambda: Study(other)),
            (other / DATABASE, lambda: back_up(other, tmp_path / "backup")),
            (
                find_features(study, he, model.recipe).path,
                lambda: extract(engine, he, model.recipe),
            ),
            (only("features/imported/*/*"), import_again),
            (MapFiles(study, model, he).finished, lambda: analyse(engine, he, model)),
            (
                study.folder / "index" / model.prototype_set / f"{he.result_key}.safetensors",
                lambda: read_index(study, model, he),
            ),
            (model.folder / "examples.safetensors", lambda: write_examples(model, [[b"new"]])),
            (only("registrations/*"), lambda: read_registration(study, he, section)),
            (findings, lambda: read_findings(study, findings.stem)),
            (model.folder / "model.json", lambda: models.find("marker")),
        ):
            before = make_newer(path)
            with pytest.raises(MorphoscopeError) as refusal:
                use()
            assert f"{path} was written by a newer Morphoscope" in str(refusal.value)
            assert path.read_bytes() == before


def test_a_migration_is_whole_or_not_at_all(tmp_path, monkeypatch):
    unpack("0.1.0", tmp_path)
    released, step = database.MIGRATIONS, "ALTER TABLE reviews ADD COLUMN later TEXT"
    monkeypatch.setattr(database, "FORMAT", len(released) + 1)
    monkeypatch.setattr(database, "MIGRATIONS", (*released, f"{step}; NONSENSE"))
    with pytest.raises(sqlite3.OperationalError):
        Study(tmp_path / "study")
    monkeypatch.setattr(database, "MIGRATIONS", (*released, step))
    for _ in range(2):
        assert len(Study(tmp_path / "study").database.run("SELECT later FROM reviews")) == 2


def test_a_stored_result_is_deleted_by_its_title_or_id(tmp_path, run):
    unpack("0.1.0", tmp_path)
    study, title = Study(tmp_path / "study"), "marker@1 on Marker, held out"
    assert title in run("remove", "--result", title, "another", status=1).err
    assert len(stored_findings(study)) == 2
    [gone] = run("remove", "--result", title, "--json").json
    [left] = stored_findings(study)
    assert (gone["title"], read_findings(study, left).kind) == (title, "comparison")
    (study.folder / "findings" / f"{left}.json").write_text("Damaged")
    run("remove", "--result", left)
    assert not stored_findings(study)


def test_copied_features_become_the_studys_own_once_they_are_used(engine, add, model, tmp_path):
    slide = add(planted.write_slide(tmp_path / "s.svs", planted.bands(3, 6), mpp=4, side=28))
    extract(engine, slide, model.recipe)
    other = Study(tmp_path / "other")
    shutil.copytree(engine.study.folder / "features", other.folder / "features")
    with Engine(other, download=False, readers=0) as there:
        assert extract(there, slide, model.recipe).encoded == 0
    assert other.recipes() == [model.recipe]
