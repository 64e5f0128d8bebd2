import csv
import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from core.features.store import Layout
from core.heads.fitting import fit_classifier
from core.heads.settings import TrainingSettings
from core.pipeline import train as step
from core.pipeline.painter import Painter
from core.prototypes.discovery import find_prototypes
from core.prototypes.settings import DiscoverySettings
from core.results.models import Models
from core.results.patients import held_out_scores
from core.study.slides import Slide
from tests.cohorts import bags_of, patients, write_cohort

TRAIN = ("train", "m", "--target", "Marker", "--positive", "pos")
QUICK = ("--head", "linear", "--prototypes", 3)


@pytest.fixture
def prepare(run, tmp_path):
    def prepare(features, positive, **options):
        table = write_cohort(tmp_path / "in", features, positive, **options)
        run("import-features", table.parent / "features", "--encoder", "made-up")
        run("labels", table)
        return table

    return prepare


def test_from_features_to_calls_that_agree_everywhere(run, prepare, tmp_path):
    features, positive = patients(24, rows=40, shift=3)
    table = prepare(features, positive, slides_each=2)
    trained = run(*TRAIN, "--folds", 3, "--prototypes", 3, "--json").json
    assert (trained["patients"], trained["slides"], trained["prototypes"]) == (24, 48, 3)
    assert trained["auc"] > 0.9
    assert set(trained["head_aucs"]) == {"linear", "attention", "prototype"}

    rows = run("predict", "m", "--json").json
    for row in rows:
        evidence = sum(prototype["evidence"] for prototype in row["prototypes"])
        assert row["baseline"] + evidence == pytest.approx(row["logit"], abs=1e-4)
        assert row["probability"] == pytest.approx(1 / (1 + np.exp(-row["logit"])))
        pooled = row["patient_call"]
        assert pooled["baseline"] + sum(pooled["slides"].values()) == pytest.approx(pooled["logit"])
        assert row["id"] in pooled["slides"]
        assert row["in_training"]
        assert row["held_out_probability"] != pooled["probability"]
    assert [row["patient_call"]["call"] for row in rows[:4]] == ["Pos", "Pos", "Neg", "Neg"]

    run("export", "m", rows[0]["name"], "-o", tmp_path / "patches.csv")
    patches = list(csv.DictReader((tmp_path / "patches.csv").read_text().splitlines()))
    total = rows[0]["baseline"] + sum(float(patch["evidence"]) for patch in patches)
    assert total == pytest.approx(rows[0]["logit"], abs=1e-4)
    assert {patch["x"] for patch in patches} == {""}

    copied = shutil.copytree(tmp_path / "models" / "m", tmp_path / "elsewhere" / "m")
    assert not [
        p
        for p in copied.rglob("*.*")
        for name in (b"secret", b"person", b"hospital")
        if name in p.read_bytes()
    ]
    away = ("--study", tmp_path / "empty")
    run("import-features", table.parent / "features", "--encoder", "other", *away)
    refusal = run("predict", "m", *away, "--models", copied.parent, status=1).err
    assert "made-up" in refusal
    assert "other" in refusal
    run("import-features", table.parent / "features", "--encoder", "made-up", *away)
    again = run("predict", "m", "--json", *away, "--models", copied.parent).json
    assert [row["probability"] for row in again] == [row["probability"] for row in rows]
    assert again[0]["in_training"]


def test_no_fit_sees_a_held_out_patient_or_their_site(run, prepare, study, tmp_path, monkeypatch):
    features, positive = patients(32, rows=10)
    for number, rows in enumerate(features):
        rows[:, 0] = number
    prepare(features, positive, slides_each=2)
    seen = []

    def spy(name, numbers):
        real = getattr(step, name)

        def watched(first, *arguments, **options):
            seen.append(set(numbers(first)))
            return real(first, *arguments, **options)

        monkeypatch.setattr(step, name, watched)

    spy("find_prototypes", lambda rows: rows[:, 0])
    spy("fit_classifier", lambda bags: [row[0] for bag in bags for row in bag.first(99)])
    run(*TRAIN, "--head", "prototype", "--prototypes", 2, "--group-by", "site")
    scores = held_out_scores(study, Models(tmp_path / "models").find("m"))
    folds = {}
    for slide in study.slides.all():
        folds.setdefault(scores[slide.id]["fold"], set()).add(int(slide.name.split("-")[1]))
    assert [len({number // 2 % 4 for number in fold}) for fold in folds.values()] == [1] * 4
    others = [set(range(32)) - folds[number] for number in (1, 2, 3, 4) for _ in range(2)]
    assert seen[1:-1] == others


def test_labels_without_signal_score_as_chance(run, prepare):
    prepare(*patients(200, rows=5))
    assert run(*TRAIN, *QUICK, "--json").json["auc"] == pytest.approx(0.5, abs=0.12)


def test_prototypes_are_kept_unless_rediscovered(run, prepare, tmp_path):
    prepare(*patients(16, rows=20, shift=3))
    models = Models(tmp_path / "models")
    run("discover", "m", "--prototypes", 2)
    kept = run(*TRAIN, "--head", "linear", "--json")
    assert kept.json["prototypes_saw_tested"] == 16
    assert "found (without labels) on 16" in kept.err
    assert models.find("m@2").prototype_set == models.find("m@1").prototype_set
    assert run(*TRAIN, *QUICK, "--rediscover", "--json").json["prototypes_saw_tested"] == 0
    assert models.find("m@3").prototype_set != models.find("m@1").prototype_set


def test_slides_that_disagree_stop_a_patient_task_only(run, prepare, study, tmp_path):
    table = prepare(*patients(16, rows=20, shift=3), slides_each=2)
    table.write_text(
        table.read_text().replace("person-0,hospital-0,Pos", "person-0,hospital-0,Neg", 1)
    )
    run("labels", table)
    assert "person-0" in run(*TRAIN, *QUICK, status=1).err
    trained = run(*TRAIN, *QUICK, "--per-slide", "--json").json
    assert (trained["unit"], trained["counts"]) == ("slide", {"positive": 15, "negative": 17})
    scores = held_out_scores(study, Models(tmp_path / "models").find("m"))
    assert len({(slide.patient, scores[slide.id]["fold"]) for slide in study.slides.all()}) == 16


def test_missing_and_third_classes_are_never_the_negative_class(run, prepare):
    table = prepare(*patients(20, rows=20, shift=3))
    text = table.read_text().replace("Neg", "[Not Evaluated]", 1).replace("Neg", "Low", 2)
    table.write_text(text.replace("Pos", "POS", 3))
    run("labels", table)
    assert "--negative" in run(*TRAIN, *QUICK, status=1).err
    trained = run(*TRAIN, *QUICK, "--negative", "neg", "--json").json
    assert trained["counts"] == {"positive": 10, "negative": 7}
    assert "“Pos”" in run("train", "m", "--target", "marker", "--positive", "yes", status=1).err


def test_a_small_cohort_is_told_so(run, prepare, tmp_path):
    prepare(*patients(8, rows=20), slides_each=3)
    assert "too small to evaluate: 4 patients" in run(*TRAIN, status=1).err
    assert not (tmp_path / "models").exists()


def test_an_unfamiliar_slide_gets_no_call(run, prepare, tmp_path):
    features, positive = patients(16, rows=20, shift=3)
    table = prepare(features, positive)
    run(*TRAIN, *QUICK)
    np.save(table.parent / "features" / "strange.npy", features[0][:, ::-1])
    run("import-features", table.parent / "features", "--encoder", "made-up")
    [row] = run("predict", "m", "strange", "--json").json
    assert (row["unfamiliar"], row["call"], row["in_training"]) == (True, None, False)
    assert json.loads((tmp_path / "models/m/revision-1/model.json").read_text())["training"][
        "notes"
    ]


@pytest.mark.parametrize("head", ["linear", "attention"])
def test_an_unfamiliar_slide_is_flagged_from_its_first_patches(head, monkeypatch):
    monkeypatch.setattr("core.pipeline.painter.time.monotonic", lambda: 0)
    monkeypatch.setattr("core.pipeline.painter.SHOW_EVERY_S", 0)
    features, positive = patients(12, rows=20, shift=3)
    found = find_prototypes(np.concatenate(features), DiscoverySettings(prototypes=3)).prototypes
    cohort = (bags_of(features), positive, [np.arange(12)])
    classifier = fit_classifier(*cohort, found, TrainingSettings(head=head))
    xy = 224 * np.argwhere(np.ones((30, 30)))
    layout, random = Layout(xy, 224, xy[:0], (), np.zeros(900, bool)), np.random.default_rng(0)
    unwhiten = np.linalg.inv(classifier.familiarity.whitening.numpy())

    def calls(distance):
        """Of a slide whose mean is that far out, and whose odd corner is done first."""
        rows = random.normal(size=(900, len(unwhiten)))
        rows[-100:, 0] += 2
        rows -= rows.mean(0)
        rows[:, 1] += distance
        rows = (rows @ unwhiten + classifier.familiarity.centre.numpy()).astype(np.float32)
        maps = []
        files, slide = SimpleNamespace(write=maps.append), Slide("id", "s", None, None, None, None)
        painter = Painter(found, classifier, files, slide)
        for indices in (np.arange(800, 900), np.arange(64), np.arange(64, 128)):
            painter.show(layout, indices, rows[indices])
        return [one.summary["call"] or {} for one in maps]

    assert [one.get("unfamiliar") for one in calls(3)] == [None, True, True]
    assert "interval" not in calls(3)[-1]
    # So near the limit, a sample often passes it by chance.
    assert not any(one.get("unfamiliar") for _ in range(8) for one in calls(0.95))
