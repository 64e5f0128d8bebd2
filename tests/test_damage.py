"""A full disk, files that are cut short, and files from strangers."""

import copy
import errno
import json
import os
import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

from core import files
from core.errors import EncoderError, MorphoscopeError, SlideError, StorageError
from core.features.hdf5 import outline
from core.features.journal import FinishedElsewhere, Journal
from core.features.store import DamagedFeatures, feature_path, find_features
from core.pipeline import worker
from core.pipeline.analyse import analyse
from core.pipeline.extract import extract
from core.pipeline.importing import import_features
from core.pipeline.loading import load
from core.recipe import Recipe
from core.results import tissue
from core.results.fine import FineFile
from core.results.maps import MapFiles, analysis_request
from core.results.models import Models, open_model
from core.results.tissue import tissue_mask
from core.slides.cache import ByteCache
from core.study.encoders import adopt_recipe, known_source
from core.study.jobs import Request
from core.study.people import Role
from core.study.study import DATABASE, Study
from tests import clinic as clinics
from tests import planted
from tests.released.make import HERE as RELEASED
from tests.serving import BEARER


@pytest.fixture
def clinic(tmp_path, tmp_path_factory, encoder):
    with clinics.opened(tmp_path / "clinic", tmp_path_factory, encoder) as clinic:
        yield clinic


@pytest.fixture
def slide(add, tmp_path):
    return add(planted.write_slide(tmp_path / "small.svs", planted.bands(3, 6), mpp=4, side=28))


def cut(path, share):
    os.truncate(path, int(path.stat().st_size * share))


def test_a_disk_that_fills_at_any_file_fails_the_job_and_the_next_start_carries_on(
    engine, study, model, slide, monkeypatch
):
    [job] = study.jobs.submit(analysis_request(model, slide))
    refusals = []

    def fsync(_):
        """Each try gets one file further."""
        if next(written) == bool(refusals):
            refusals.append(True)
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr("core.pipeline.painter.Painter.show", lambda *_: None)
    for _ in range(10):
        written = count()
        study.jobs.requeue_interrupted()
        worker.Worker(engine).run_next()
        if (job := study.jobs.get(job.id)).state == "done":
            break
        assert "The disk has no room to write" in job.error
        assert not MapFiles(study, model, slide).is_finished()
        assert not list(study.folder.rglob("*.draft"))
    assert len(refusals) == 4, "The mask, the features, the index and the map"
    assert MapFiles(study, model, slide).read_finished().summary["patches"] == 18


def test_features_leave_room_for_reviews_and_a_cohort_stops_instead_of_shrinking(
    run, clinic, tmp_path, monkeypatch
):
    features = sorted((clinic.study.folder / "features").glob("*.h5"))
    features[0].unlink()
    np.save(tmp_path / "outside.npy", np.ones((5, 4), np.float32))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: (10**12, 0, files.RESERVE_BYTES))
    folders = ("--study", clinic.study.folder, "--models", clinic.models.folder)
    asked = ("--target", "Marker", "--positive", "Pos", "--folds", "3")
    assert "no room" in run("train", "marker", *asked, *folders, status=1).err
    assert clinic.models.find("marker").revision == 1
    assert "no room" in run("import-features", tmp_path, "--encoder", "x", status=1).err
    assert not list(tmp_path.glob("study/features/imported/*/*"))


def test_a_full_database_refuses_a_review_aloud_and_takes_it_later(clinic, monkeypatch):
    database, slide = clinic.study.database, clinic.study.slides.all()[1]
    client, path = clinic.client(Role.editor), f"/api/slides/{slide.id}/reviews?model=marker"
    client.post(path, json={"comment": "Before"})
    database.run("VACUUM")
    run, pages = database.run, database.run("PRAGMA page_count")[0][0]

    def limited(*statement):
        """SQLite's own limit holds for one connection, and each thread has its own."""
        run(f"PRAGMA max_page_count = {pages}")
        return run(*statement)

    monkeypatch.setattr(database, "run", limited)
    refused = client.post(path, json={"comment": "x" * 9000})
    assert (refused.status_code, "disk may be full" in refused.text) == (507, True)
    assert str(clinic.study.folder) not in refused.text
    assert client.get(path).json()["mine"]["comment"] == "Before"
    pages = 10**6
    assert client.post(path, json={"comment": "x" * 9000}).status_code == 200


@pytest.mark.parametrize("seed", range(20))
def test_an_outline_and_its_rows_are_what_hdf5_reads(seed, tmp_path):
    chance = np.random.default_rng(seed)
    shape = tuple(int(2 ** chance.uniform(0, high)) for high in (13, 9))
    rows = chance.normal(size=shape).astype(["<f2", "<f4"][seed % 2])
    xy, words = chance.integers(10**5, size=(shape[0], 2)), "x" * int(2 ** chance.uniform(0, 15))

    def describe(file):
        file["coords"], file.attrs["words"] = xy, words

    around = outline(shape, rows.dtype, describe)
    with (tmp_path / "made.h5").open("wb") as file:
        file.seek(around.start)
        file.write(rows.data)
        around.write(file)
    with h5py.File(tmp_path / "made.h5") as file:
        assert np.array_equal(file["features"], rows)
        assert np.array_equal(file["coords"], xy)
        assert file.attrs["words"] == words
    assert len(around.content) < xy.nbytes + 200_000


def test_cut_features_and_masks_are_never_read_and_are_made_again(engine, study, model, slide):
    first = extract(engine, slide, model.recipe).features
    rows, chance = first.first(99), random.Random(8)
    mask = tissue_mask(study, engine.decoders, slide, model.recipe.tissue)
    for share in (0, 0.999, chance.random(), chance.random()):
        in_use = find_features(study, slide, model.recipe)
        cut(in_use.path, share)
        cut(mask.path, min(share, 0.95))
        # Even where the file system tells an old size, as a network's may.
        status = in_use.path.stat()
        for held in (in_use, replace(in_use, _stamp=(status.st_size, status.st_mtime_ns))):
            with pytest.raises(MorphoscopeError, match="small were replaced or cut short"):
                held.first(99)
        with pytest.raises(MorphoscopeError, match="small are damaged"):
            in_use.layout()
        again = extract(engine, slide, model.recipe)
        assert again.encoded == 18
        assert np.array_equal(again.features.first(99), rows)
    assert [path.name for path in first.path.parent.glob("*.*")] == [first.path.name]


def test_cut_imported_features_are_named_and_importing_again_mends_them(study, tmp_path):
    (folder := tmp_path / "given").mkdir()
    np.save(folder / "one.npy", np.ones((50, 8), np.float32))
    recipe = import_features(study, folder, "x").recipe
    [slide] = study.slides.all()
    cut(path := find_features(study, slide, recipe).path, 0.9)
    with pytest.raises(MorphoscopeError, match=f"one are damaged. Delete .*{path.name}"):
        find_features(study, slide, recipe)
    import_features(study, folder, "x")
    assert find_features(study, slide, recipe).first(99).sum() == 400


def flip(path, place):
    content = bytearray(path.read_bytes())
    content[place] ^= 1
    path.write_bytes(content)


def offset_of(path, name):
    with h5py.File(path) as file:
        return file[name].id.get_offset()


def test_features_or_a_map_with_a_flipped_bit_are_made_again(engine, study, model, slide):
    truth, files = analyse(engine, slide, model), MapFiles(study, model, slide)
    path = find_features(study, slide, model.recipe).path
    whole, summary = path.read_bytes(), files.finished.read_bytes().index(b"shares")
    assert b"GCOL" not in whole, "Damage in HDF5's global heap can make it hang"
    for place, in_map in (
        (offset_of(path, "features") + 99, -1),
        (offset_of(path, "coords"), summary),
        (whole.index(b"patch_size_level0"), 20),
        (whole.index(b"float32"), -99),
    ):
        flip(path, place)
        flip(files.finished, in_map)
        assert not files.is_finished()
        assert analyse(engine, slide, model).summary == truth.summary
        assert path.read_bytes() == whole


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_flipped_bit_in_imported_features_is_named_and_importing_mends_it(study, tmp_path, dtype):
    (folder := tmp_path / "given").mkdir()
    np.save(folder / "one.npy", np.arange(350, dtype=dtype).reshape(50, 7))
    recipe = import_features(study, folder, "x").recipe
    [slide] = study.slides.all()
    stored = find_features(study, slide, recipe)
    flip(stored.path, offset_of(stored.path, "features") + 30 * 7 * dtype().itemsize)
    stored = find_features(study, slide, recipe)
    stored.first(30)
    with pytest.raises(DamagedFeatures, match=f"one are damaged.*{stored.path.name}"):
        stored.rows(20, 31)
    import_features(study, folder, "x")
    flip(stored.path, stored.path.read_bytes().index(b"dimensions"))
    import_features(study, folder, "x")
    assert find_features(study, slide, recipe).first(99).sum() == sum(range(350))
    assert list(stored.path.parent.iterdir()) == [stored.path]


@pytest.mark.parametrize("exact", [False, True])
def test_a_journal_goes_once_another_precision_is_finished_unless_it_was_asked_for(
    engine, study, model, slide, exact
):
    xy, recipe = np.array([[0, 0], [8, 0]]), model.recipe
    kin = [feature_path(study, slide, recipe, precision) for precision in ("float16", "float32")]
    earlier = Journal(kin[0], xy, kin=kin, exact=exact)
    earlier.append(np.array([0]), np.ones((1, 4)))
    extract(engine, slide, recipe)
    assert kin[0].with_suffix(".journal").exists() == exact
    with nullcontext() if exact else pytest.raises(FinishedElsewhere):
        earlier.append(np.array([1]), np.ones((1, 4)))


def test_tissue_that_was_found_during_the_wait_is_not_found_again(
    engine, model, slide, monkeypatch
):
    arguments = (engine.study, engine.decoders, slide, model.recipe.tissue)

    @contextmanager
    def overtaken():
        monkeypatch.setattr(tissue, "_detecting", nullcontext())
        tissue_mask(*arguments)
        monkeypatch.setattr(tissue, "_detect", lambda *_: pytest.fail("Detected twice"))
        yield

    monkeypatch.setattr(tissue, "_detecting", overtaken())
    assert tissue_mask(*arguments).area_mm2 > 0


def test_a_journal_that_is_removed_in_use_is_not_filled_with_zeros(tmp_path):
    journal = Journal(tmp_path / "a.h5", np.array([[0, 0], [8, 0]]))
    journal.append(np.array([0]), np.ones((1, 4)))
    (tmp_path / "a.journal").unlink()
    with pytest.raises(MorphoscopeError, match="removed or cut short"):
        journal.append(np.array([1]), np.ones((1, 4)))


def test_a_slide_that_is_cut_after_it_was_added_gets_no_result(engine, study, model, slide):
    path, whole = Path(slide.info.path), Path(slide.info.path).read_bytes()
    for share in (0.99, 0.5, 0):
        cut(path, share)
        with pytest.raises(SlideError, match="small"):
            analyse(engine, slide, model)
        assert not find_features(study, slide, model.recipe)
    path.write_bytes(whole)
    assert analyse(engine, slide, model).summary["unreadable"] == 0


@pytest.mark.parametrize("name", ["model.json", "weights.safetensors"])
def test_a_cut_model_is_named(run, model, slide, name):
    cut(model.folder / name, 0.7)
    assert f"{name} is missing or damaged" in run("predict", "bands", status=1).err


@pytest.fixture
def no_children(engine, monkeypatch):
    """Commands read slides in this process, which is quicker."""
    monkeypatch.setattr("core.pipeline.engine.Decoders", lambda _: type(engine.decoders)(0))


def republished(models, model, *, arrays=None, recipe=None):
    card = {key: model.card[key] for key in model.card.keys() - {"recipe", "weights_sha256"}}
    return models.publish("theirs", recipe or model.recipe, arrays or model.arrays(), card)


def test_each_array_that_is_missing_or_misshapen_is_named(tmp_path, monkeypatch):
    shutil.unpack_archive(RELEASED / "0.1.0.zip", tmp_path)
    model = Models(tmp_path / "models").find("marker")
    whole = model.arrays()
    whole |= {f"screen.{name[11:]}": a for name, a in whole.items() if name[:11] == "prototypes."}
    whole["screen.artefacts"] = np.array([1], np.int64)

    def load_with(arrays):
        monkeypatch.setattr(type(model), "arrays", lambda _: arrays)
        return load.__wrapped__(model, "cpu")

    assert all(getattr(load_with(whole)[1], part) for part in ("attention", "prototype", "screen"))
    for name, array in whole.items():
        rest = {other: whole[other] for other in whole if other != name}
        changes = [np.stack([array, array], -1), array * np.nan]
        changes += [] if name == "screen.artefacts" else [np.concatenate([array, array], -1)]
        for arrays in (rest, *(rest | {name: change} for change in changes)):
            with pytest.raises(MorphoscopeError, match=r"weights\.safetensors cannot be used: .*`"):
                load_with(arrays)


@pytest.mark.usefixtures("no_children")
def test_the_command_and_the_page_say_what_weights_lack(run, client, engine, models, model, slide):
    arrays = {name: a for name, a in model.arrays().items() if name != "prototypes.scale"}
    path = republished(models, model, arrays=arrays).folder / "weights.safetensors"
    client.post(watch := f"/api/slides/{slide.id}/watch?model=theirs")
    worker.Worker(engine).run_next()
    for said in (run("predict", "theirs", status=1).err, client.post(watch).json()["job"]["error"]):
        assert f"{path} cannot be used: it lacks the array `prototypes.scale`. Get" in said


@pytest.mark.usefixtures("no_children")
@pytest.mark.parametrize("form", ["them/{}", "local:{}", "uni=/planted/{}", r"\\planted\{}"])
def test_a_strangers_model_chooses_no_encoder_until_it_is_allowed(
    run, engine, models, model, slide, tmp_path, monkeypatch, form
):
    """Every look at an encoder's name goes through `resolve`, which here goes nowhere."""
    looked, name = [], form.format(tmp_path.name)

    def resolve(name):
        looked.append(name)
        raise EncoderError("Looked for.")

    monkeypatch.setattr("core.encoders.weights.resolve", resolve)
    monkeypatch.setattr("core.encoders.registry._absolute", resolve)
    theirs = republished(models, model, recipe=Recipe(name, "a" * 40))
    said = run("predict", "theirs", status=1).err
    assert (tmp_path.name in said, "--encoder" in said) == (True, True)
    engine.study.set("machine", {"gflops": 1})
    FineFile(engine.study, theirs, slide).seconds_for(np.zeros((1, 2), int), 28)
    adopt_recipe(engine.study, theirs.recipe)
    assert not (looked or engine.study.recipes())

    engine.study.jobs.submit(Request("download", {"model": str(theirs.folder)}))
    worker.Worker(engine).run_next()
    assert looked == [name] * form.startswith("them/"), "The page's button allows no path"


def test_an_encoders_files_may_lie_elsewhere_and_no_model_says_where(
    run, add, models, model, encoder, tmp_path, monkeypatch
):
    assert Path(encoder).parent.name not in (model.folder / "model.json").read_text()
    monkeypatch.setattr("core.study.encoders.user_cache_path", lambda _: tmp_path / "colleague")
    add(planted.write_slide(tmp_path / "s.svs", planted.bands(3, 6), mpp=4, side=28))
    assert "--encoder PATH" in run("predict", "bands", status=1).err
    theirs, other = (shutil.copytree(encoder, tmp_path / name) for name in ("theirs", "other"))
    with (other / "config.json").open("a") as file:
        file.write(" ")
    assert "not the" in run("predict", "bands", "--encoder", other, status=1).err
    assert "path of those" in run("predict", "bands", "--encoder", "uni", status=1).err
    run("predict", "bands", "--encoder", theirs)
    assert known_source(Study(tmp_path / "another"), model.recipe) == str(theirs)

    moved = theirs.rename(tmp_path / "moved")
    assert "--encoder" in run("extract", status=1).err
    for given in (["--encoder", moved], []):
        assert run("extract", *given, "--json").json[0]["encoded"] == 0


def test_a_cut_database_is_named_and_left_as_it_is(run, study, slide, tmp_path):
    (tmp_path / "copy").mkdir()
    study.database.run("VACUUM INTO ?", str(path := tmp_path / "copy" / DATABASE))
    cut(path, 0.3)
    before = path.read_bytes()
    said = run("slides", "--study", path.parent, status=1).err
    assert (str(path) in said, "restore a backup" in said) == (True, True)
    assert path.read_bytes() == before


def test_a_tile_cache_that_cannot_be_opened_is_done_without(tmp_path):
    (tmp_path / "cache.db").write_bytes(b"No database" * 100)
    with closing(ByteCache(tmp_path)) as cache:
        cache.put("tile", b"pixels")
        assert cache.get("tile") is None


def test_several_may_start_one_study_at_once(tmp_path):
    gate = threading.Barrier(4)

    def start(number):
        gate.wait()
        Study(tmp_path / str(number // 4)).set(str(number), number)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(start, range(24)))
    assert [Study(tmp_path / str(n // 4)).setting(str(n)) for n in range(24)] == list(range(24))


def test_only_the_drafts_of_the_dead_are_swept(tmp_path):
    with files.drafting(tmp_path / "a") as draft:
        live, folder = draft.name, tmp_path / "b"
    dead = live.replace(f"-{os.getpid()}-", "-999999998-")
    elsewhere, long_ago = (f".{digit * 20}{dead[21:]}" for digit in "01")
    (folder / dead).mkdir(parents=True)
    for name in (live, f"{dead}/inside", f"{dead}-journal", elsewhere, long_ago, ".mine.draft"):
        (folder / name).touch()
    for name in (long_ago, ".mine.draft"):
        os.utime(folder / name, (0, 0))
    with files.publishing(folder / "new") as draft:
        draft.touch()
    assert {path.name for path in folder.iterdir()} == {live, elsewhere, ".mine.draft", "new"}


def test_publishing_waits_for_a_reader_as_windows_needs(tmp_path, monkeypatch):
    refusals, rename = [PermissionError()] * 2, Path.replace

    def reluctant(draft, path):
        if refusals:
            raise refusals.pop()
        return rename(draft, path)

    monkeypatch.setattr(Path, "replace", reluctant)
    with files.publishing(tmp_path / "map") as draft:
        draft.write_text("new")
    assert (tmp_path / "map").read_text() == "new"


def test_a_worker_outlasts_a_database_that_cannot_be_written(study, models, monkeypatch):
    outcomes = [KeyboardInterrupt, StorageError(errno.ENOSPC, "Full")]

    def work(*_):
        raise outcomes.pop()

    nothing = SimpleNamespace(nice=lambda *_: 0)
    monkeypatch.setattr(worker, "_work", work)
    monkeypatch.setattr(worker, "STORAGE_RETRY_S", 0)
    monkeypatch.setattr(worker, "_exit_with_parent", lambda: None)
    monkeypatch.setattr(worker.psutil, "Process", lambda: nothing)
    monkeypatch.setattr(worker.signal, "signal", lambda *_: None)
    with pytest.raises(KeyboardInterrupt):
        worker.main(study.folder, models.folder)


@pytest.mark.parametrize("name", ["features", "coords"])
@pytest.mark.parametrize("way", ["link", "soft link", "storage"])
def test_a_feature_file_cannot_lead_to_another_file(engine, model, slide, tmp_path, name, way):
    """Whether it is imported, or comes inside somebody's study."""
    stored = extract(engine, slide, model.recipe).features
    other = shutil.copy(stored.path, tmp_path / "other.h5")
    with h5py.File(stored.path, "r+") as file:
        shape, dtype, attributes = file[name].shape, file[name].dtype, dict(file[name].attrs)
        del file[name]
        if way == "storage":
            place = [(str(other), 0, h5py.h5f.UNLIMITED)]
            file.create_dataset(name, shape, dtype, external=place).attrs.update(attributes)
        else:
            file["away"] = h5py.ExternalLink(other, name)
            file[name] = h5py.ExternalLink(other, name) if way == "link" else h5py.SoftLink("away")
    (tmp_path / "given").mkdir()
    shutil.copy(stored.path, tmp_path / "given" / "theirs.h5")
    [failure] = import_features(engine.study, tmp_path / "given", "x").failures
    assert f"does not hold `{name}` itself" in failure
    if name == "coords":
        with pytest.raises(MorphoscopeError, match="damaged"):
            stored.layout()
    assert not find_features(engine.study, slide, model.recipe)


def places(value, path=()):
    """Every part of a JSON value, with only the first item of each list."""
    yield path
    parts = value if isinstance(value, dict) else range(isinstance(value, list) and bool(value))
    for key in parts:
        yield from places(value[key], (*path, key))


def changed(card, path, value):
    part = card = copy.deepcopy(card)
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = value
    return json.dumps(card)


def test_a_strangers_model_puts_nothing_in_a_page_and_names_no_other_folder(clinic):
    model, client = clinic.models.find("marker"), clinic.client(**BEARER)
    card, file = model.card, model.folder / "model.json"
    component = {"namespace": "dash_html_components", "type": "Iframe", "props": {"src": "Planted"}}
    ignored = card
    # Inner parts first, since an outer one takes them away.
    for path in list(places(card))[:0:-1]:
        file.write_text(content := changed(ignored, path, component))
        with suppress(MorphoscopeError):
            open_model(model.folder)
            ignored = json.loads(content)
    file.write_text(json.dumps(ignored))
    request = {"evaluation-request.data": {"model": "marker"}}
    page = clinics.call_back(clinic, client, "evaluation-request.data", request)
    status = client.get("/api/status").text
    assert ("Cross-validation" in page, model.id in status) == (True, True)
    assert "Planted" not in page + status

    for content in (
        changed(card, ("discovery", "id"), "../../outside"),
        changed(card, ("training", "threshold"), float("nan")),
        changed(card, ("recipe", "patch_um"), 1e12),
        changed(card, ("shares",), [1.0]),
        "[" * 100_000,
    ):
        file.write_text(content)
        status = client.get("/api/status").json()
        assert not status["models"]
        assert any(str(file) in problem for problem in status["damaged_models"])


def test_a_strangers_words_cannot_steer_a_terminal(run, models):
    assert "\x1b" not in run("predict", "\x1b]0;title\x07", status=1).err


def test_training_on_a_strangers_prototypes_does_not_name_their_encoder(run, clinic, monkeypatch):
    monkeypatch.setattr("core.pipeline.engine.canonical", lambda _: pytest.fail("Looked for"))
    republished(clinic.models, clinic.models.find("marker"), recipe=Recipe("/planted/a", "a"))
    folders = ("--study", clinic.study.folder, "--models", clinic.models.folder)
    asked = ("--target", "Marker", "--positive", "Pos", "--patch-um", 200)
    assert "not named before" in run("train", "theirs", *asked, *folders, status=1).err
