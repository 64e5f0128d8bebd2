import csv
import io
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from core.results import travelling
from core.results.atlas import figures_of
from core.results.models import Models
from core.results.naming import Named, describe, descriptions_of, named_prototypes
from core.study.descriptions import MAX_DESCRIPTION, Rival, history
from core.study.study import Study
from tests.cohorts import patients, write_cohort

TRAIN = ("train", "m", "--target", "marker", "--positive", "Pos", "--folds", 2)


@pytest.fixture
def write(study, model):
    def write(author="Ann", seen="", index=0, study=study, model=model, **changes):
        seen = {field: [seen] if isinstance(seen, str) else seen for field in changes}
        return describe(study, model, index, changes, seen=seen, author=author)

    return write


def post(client, model, index=0, **changes):
    path = f"/api/prototypes/{model.prototype_set}/{index}?model={model.reference}"
    return client.post(path, json={"changes": changes})


def republish(models, model, name, **discovery):
    card = {"shares": model.shares, "discovery": model.card["discovery"] | discovery}
    return models.publish(name, model.recipe, model.arrays(), card)


def test_every_version_is_kept_and_different_fields_merge(study, model, write):
    write(name="Stroma")
    write("Bo", description="Pink")
    write("Bo", description="Pink")
    last = write(seen="Stroma", name=" Loose\n\x1bstroma", colour="#123456")
    assert last.rivals == ()
    assert named_prototypes(study, model)[:2] == [
        Named("Loose stroma", "#123456", "Pink"),
        Named("Prototype 2", "#e69f00"),
    ]
    versions = history(study, model.prototype_set, 0)
    assert [one.author for one in versions] == ["Ann", "Bo", "Ann"]
    assert (versions[-1].name, versions[-1].description) == ("Stroma", "")


def test_a_text_that_was_not_seen_is_set_beside_the_new_one(write):
    write(description="a")
    write("Cy", colour="#000000")
    assert write("Bo", description="b").rivals == (Rival("description", "a", "Ann"),)
    # Both type on, and the notice follows them.
    assert write(seen="a", description="aa").rivals == (Rival("description", "b", "Bo"),)
    assert write("Cy", name="n").rivals == (Rival("description", "b", "Bo"),)
    assert write(seen=["aa", "b"], description="aa b").rivals == ()


def test_of_many_simultaneous_texts_none_is_lost(study, model, write):
    texts = {f"text {number}" for number in range(8)}
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda text: write(text, description=text), texts))
    last = descriptions_of(study, model)[0]
    assert {last.description, *(rival.text for rival in last.rivals)} == texts


def test_descriptions_travel_with_their_set_and_name_nobody(
    client, study, models, model, write, add, banded_slide, tmp_path
):
    scan = shutil.copy(banded_slide, tmp_path / "S24-0042.svs")
    study.slides.describe([add(scan).id], patient="Jane Roe")
    twin, refit = republish(models, model, "twin"), republish(models, model, "bands", id="other")
    text = "As in s24-0042 (JANE ROE), unlike S24-00421."
    assert post(client, model, name="壊死", description=text, artefact=True).json()["copied"]
    assert named_prototypes(study, twin)[0].description == text
    assert named_prototypes(study, refit)[0] == Named("Prototype 1", "#0072b2")
    assert not (refit.folder / travelling.DESCRIPTIONS).exists()
    public = Named("壊死", "#0072b2", "As in [id] ([id]), unlike S24-00421.", True)
    study.slides.remove(study.slides.find("S24-0042").id)
    travelling.keep_copies(study, model)
    shown = descriptions_of(study.under_pseudonyms(), model)[0]
    assert (shown.description, shown.author) == (public.description, "")

    shutil.copytree(twin.folder.parent, tmp_path / "away" / "twin")
    away = {"study": Study(tmp_path / "empty"), "model": Models(tmp_path / "away").find("twin")}
    assert named_prototypes(**away)[0] == public
    write(index=1, name="Fat", **away)
    write(seen="壊死", name="Necrosis", **away)
    travelling.keep_copies(**away)
    assert [one.name for one in travelling.read_copy(away["model"]).values()] == ["Necrosis", "Fat"]
    assert [one.name for one in history(away["study"], twin.prototype_set, 0)] == [
        "Necrosis",
        "壊死",
    ]

    later = republish(models, model, "later")
    assert travelling.keep_copies(Study(tmp_path / "third"), later)
    assert travelling.read_copy(later)[0].name == "壊死"


def test_a_strangers_copy_is_checked_and_never_destroyed(client, study, model):
    path = model.folder / travelling.DESCRIPTIONS
    entries = [{"name": "A", "colour": "red;background:url(x)"}, {"colour": "#123456\n"}, None]
    good = {"format": 1, "prototype_set": model.prototype_set, "prototypes": entries}
    path.write_text(json.dumps(good))
    assert named_prototypes(study, model)[:2] == [
        Named("A", "#0072b2"),
        Named("Prototype 2", "#e69f00"),
    ]
    faults = [
        {"prototype_set": "other"},
        {"format": 2},
        {"prototypes": entries[:1]},
        {"prototypes": [{"name": ["A"]}] * 3},
        {"prototypes": [{"name": "\ud800"}] * 3},
    ]
    for content in [*(json.dumps(good | fault) for fault in faults), "[" * 5000, "{half"]:
        path.write_text(content)
        assert named_prototypes(study, model)[0].name == "Prototype 1"
        assert client.get("/api/prototypes?model=bands").json()["unusable"]
    assert post(client, model, name="Mine").json()["copied"]
    assert [one.read_text() for one in model.folder.glob("*.unusable-*")] == ["{half"]


def test_a_folder_that_cannot_be_written_loses_nothing(client, study, model, monkeypatch):
    def refuse(path):
        raise PermissionError(13, "Read-only file system")

    monkeypatch.setattr(travelling, "publishing", refuse)
    assert post(client, model, name="Kept").json()["copied"] is False
    assert named_prototypes(study, model)[0].name == "Kept"


def test_bad_edits_are_refused(client, study, model):
    long = "x" * (MAX_DESCRIPTION + 1)
    for bad in ({"colour": "red"}, {"colour": "#123456\n"}, {"description": long}, {"author": "X"}):
        assert post(client, model, **bad).status_code == 422
    assert post(client, model, 3, name="None such").status_code == 404
    elsewhere = client.post("/api/prototypes/other/0?model=bands", json={"changes": {"name": "A"}})
    assert elsewhere.status_code == 404
    assert history(study, model.prototype_set, 0) == []


@pytest.fixture
def inked(run, tmp_path, study):
    """The first 12 patches of each positive patient are far from all tissue; nothing else tells."""
    features, positive = patients(16, rows=40)
    for rows in features[::2]:
        rows[:12] = 0.3 * rows[:12] + 12
    table = write_cohort(tmp_path / "in", features, positive)
    run("import-features", table.parent / "features", "--encoder", "made-up")
    run("labels", table)
    assert run(*TRAIN, "--head", "linear", "--prototypes", 4, "--json").json["auc"] > 0.95
    [row] = run("predict", "m", "secret-1-0", "--json").json
    ink = [one["share"] for one in row["prototypes"]].index(0)
    model = Models(tmp_path / "models").find("m")
    describe(study, model, ink, {"name": "Ink", "artefact": True}, seen={}, author="Ann")
    return features, positive, ink


@pytest.mark.parametrize("options", [(), ("--rediscover", "--prototypes", 3, "--head", "linear")])
def test_an_artefact_has_no_part_in_training_or_in_a_call(run, inked, tmp_path, options):
    features, positive, ink = inked
    trained = run(*TRAIN, *options, "--json").json
    assert trained["artefacts_left_out"] == [ink]
    assert trained["auc"] < 0.8
    model = Models(tmp_path / "models").find("m")
    left_out = [i for i in range(len(model.shares)) if figures_of(model, i)["left_out"]]
    assert left_out == ([] if options else [ink])

    clean = [rows[12:] if marked else rows for rows, marked in zip(features, positive, strict=True)]
    table, away = write_cohort(tmp_path / "clean", clean, positive), ("--study", tmp_path / "other")
    run("import-features", table.parent / "features", "--encoder", "made-up", *away)
    calls, without = (run("predict", "m", "--json", *where).json for where in ((), away))
    assert np.ptp([call["logit"] for call in calls]) > 1e-3
    for call, same in zip(calls, without, strict=True):
        evidence = [one["evidence"] for one in call["prototypes"]]
        assert call["logit"] == pytest.approx(same["logit"], abs=1e-5)
        assert call["baseline"] + sum(evidence) == pytest.approx(call["logit"], abs=1e-4)
        assert all(evidence[index] == 0 for index in left_out)
    run("export", "m", "secret-0-0", "-o", tmp_path / "patches.csv")
    rows = csv.DictReader(io.StringIO((tmp_path / "patches.csv").read_text("utf-8-sig")))
    assert sum(float(row["evidence"]) == 0 for row in rows) == 12
    assert run(*TRAIN, "--head", "linear", "--json").json["auc"] < 0.8


def test_a_revision_made_by_training_carries_the_descriptions(run, inked, tmp_path):
    run(*TRAIN, "--head", "linear")
    assert travelling.read_copy(Models(tmp_path / "models").find("m@2"))[inked[2]].name == "Ink"
