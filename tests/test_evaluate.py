import csv
import json
import shutil

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.metrics import confusion_matrix, roc_auc_score

from core.errors import CohortError
from core.evaluation.cohort import Question, gather
from core.results.findings import read_findings, stored_findings
from core.results.models import Models
from core.results.patients import held_out_scores
from tests import planted
from tests.cohorts import patients, write_cohort

TRAIN = ("train", "m", "--target", "marker", "--positive", "Pos", "--head", "linear")
QUICK = ("--prototypes", 2, "--folds", 3)
OTHERS = ("--where", "site!=hospital-2,hospital-3")


@pytest.fixture
def bring(run, tmp_path):
    """Imports a cohort into a study. `edit` may change the table, and `rename` the files."""

    def bring(name, features, positive, *, edit=str, rename=str, slides_each=1):
        folder = tmp_path / f"for-{name}"
        table = write_cohort(folder, features, positive, slides_each=slides_each)
        for file in list((folder / "features").iterdir()):
            file.rename(file.with_name(rename(file.name)))
        table.write_text(edit(rename(table.read_text())))
        study = ("--study", tmp_path / name)
        run("import-features", folder / "features", "--encoder", "made-up", *study)
        run("labels", table, *study)
        return study

    return bring


def test_figures_are_those_of_the_predictions_at_the_frozen_threshold(run, bring, study, tmp_path):
    features, positive = patients(48, rows=20, shift=0.9)
    positive[2] = positive[10] = False
    bring("study", features, positive, slides_each=2)
    trained = run(*TRAIN, *QUICK, *OTHERS, "--json").json
    assert trained["patients"] == 24
    found = run("evaluate", "m", "--by", "site", "--json", "-o", tmp_path / "out.csv").json
    assert "trained on them: 24" in found["notes"][0]

    rows = run("predict", "m", "--json").json
    scores = {int(row["name"].split("-")[1]): row["patient_call"]["probability"] for row in rows}
    for figures, sites in ((found, (2, 3)), *zip(found["groups"], ((2,), (3,)), strict=True)):
        chosen = [number for number in scores if number // 2 % 4 in sites]
        truth, score = positive[chosen], np.array([scores[number] for number in chosen])
        assert figures["patients"] == len(chosen)
        assert figures["auc"] == pytest.approx(roc_auc_score(truth, score))
        counts = confusion_matrix(truth, score >= trained["threshold"]).ravel()
        assert [figures["confusion"][part] for part in ("tn", "fp", "fn", "tp")] == list(counts)
    assert found["auc_interval"][0] < found["auc"] < found["auc_interval"][1]
    for bound in found["sensitivity_interval"]:
        gap = norm.ppf(0.975) * np.sqrt(bound * (1 - bound) / found["counts"]["positive"])
        assert abs(found["sensitivity"] - bound) == pytest.approx(gap, abs=1e-6)

    table = list(csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines()))
    assert [float(table[row]["AUC"]) for row in (0, -1)] == [found["auc"], trained["auc"]]
    assert "person-4," in (tmp_path / "out-cases.csv").read_text()
    [stored] = (study.folder / "findings").iterdir()
    assert not [word for word in ("person", "secret") if word in stored.read_text()]

    one_class = run("evaluate", "m", "--where", "marker=neg", "--json").json
    assert (one_class["patients"], one_class["auc"], one_class["auc_interval"]) == (12, None, None)
    assert one_class["specificity"] == found["specificity"]


def test_training_patients_are_not_external_under_any_name(run, bring):
    features, positive = patients(24, rows=20, shift=3)
    bring("study", features[:16], positive[:16])
    run(*TRAIN, *QUICK)
    assert "Nobody here is external" in run("evaluate", "m", status=1).err

    # One training slide, renamed and left out by --where, and a new slide of that patient.
    def edit(table):
        return table.replace("person-1,hospital-0,Neg", "person-0,hospital-9,Pos")

    mixed = [features[0], *features[17:]]
    away = bring("away", mixed, positive[16:], rename=lambda s: s.replace("secret", "x"), edit=edit)
    found = run("evaluate", "m", *away, "--where", "site!=hospital-0", "--json").json
    assert found["patients"] == 6
    assert "trained on them: 1" in found["notes"][0]
    assert "held-out score" in run("evaluate", "m", *away, "--held-out", status=1).err


def test_a_tcga_patient_is_known_by_a_slide_that_training_never_had(run, bring):
    def barcodes(text):
        return text.replace("secret-1-", "TCGA-AA-0001-01Z-00-DX")

    bring("study", *patients(12, rows=20, shift=3), rename=barcodes)
    run(*TRAIN, *QUICK)
    away = bring("away", *patients(6, rows=20, seed=1), rename=barcodes)
    assert run("evaluate", "m", *away, "--json").json["patients"] == 5


def test_slides_that_shaped_only_the_prototypes_are_not_external(run, bring):
    bring("study", *patients(32, rows=20, shift=3))
    run("discover", "m", "--prototypes", 2)
    run(*TRAIN, *QUICK, *OTHERS)
    assert "shaped its prototypes: 16" in run("evaluate", "m", status=1).err
    assert "predicts nothing" in run("evaluate", "m@1", status=1).err
    run(*TRAIN, *QUICK, *OTHERS, "--rediscover")
    assert run("evaluate", "m", "--json").json["patients"] == 16


def test_another_target_on_held_out_scores_and_a_study_of_one_class(run, bring, study, tmp_path):
    features, positive = patients(20, rows=20, shift=1)
    bring("study", features, positive)
    trained = run(*TRAIN, *QUICK, "--json").json
    own = run("evaluate", "m", "--held-out", "--json").json
    assert (own["auc"], own["confusion"]) == (trained["auc"], trained["confusion"])
    assert not own["external"]
    assert "reversed" in run("evaluate", "m", "--held-out", "--positive", "neg", status=1).err
    assert "no study" in run("evaluate", "m", "--study", tmp_path / "typo", status=1).err
    assert not (tmp_path / "typo").exists()

    other = np.random.default_rng(0).random(20) < 0.5
    lines = [f"person-{n},{'yes' if marked else 'no'},id-{n}" for n, marked in enumerate(other)]
    (tmp_path / "more.csv").write_text("\n".join(["case_id,PR,record", *lines]))
    run("labels", tmp_path / "more.csv")
    asked = ("evaluate", "m", "--held-out", "--target", "pr")
    assert "“yes”" in run(*asked, status=1).err
    crossed = run(*asked, "--positive", "yes", "--by", "record", "--json")
    stored = held_out_scores(study, Models(tmp_path / "models").find("m"))
    scores = [stored[slide.id]["probability"] for slide in study.slides.all()]
    assert crossed.json["auc"] == pytest.approx(roc_auc_score(other, scores))
    lone = run(*asked, "--positive", "yes", "--where", "record=id-3", "--json")
    assert "id-" not in crossed.out + lone.out + lone.err

    away = bring("away", patients(4, rows=20, seed=1)[0], np.ones(4, bool))
    found = run("evaluate", "m", *away, "--json").json
    assert (found["counts"], found["auc"]) == ({"positive": 4, "negative": 0}, None)


def test_copy_numbers_become_a_target(run, study, tmp_path):
    values = ["2", "2", "1", "0", "-1", "NP"]
    for number in range(6):
        study.slides.record_imageless(f"TCGA-02-000{number}-01Z-00-DX1.ABC")
    rows = [f"gbm_tcga\tTCGA-02-000{n}-01\t{value}" for n, value in enumerate(values)]
    (tmp_path / "cna.txt").write_text("\n".join(["STUDY_ID\tSAMPLE_ID\tEGFR", *rows]))
    run("labels", tmp_path / "cna.txt")
    cohort = gather(study, Question("EGFR", "2", "-2,-1,0,1"))
    sides = {one.slides[0].patient[-1]: one.positive for one in cohort.members}
    assert sides == {"0": True, "1": True, "2": False, "3": False, "4": False}
    assert gather(study, cohort.question).members == cohort.members
    assert gather(study, Question("EGFR", "1, 2", "0")).positive.sum() == 3
    for wrong in ("EGFR", "EGFR=2,7", "EGFR!=2,1,0,-1,NP"):
        with pytest.raises(CohortError):
            gather(study, Question("EGFR", "2", "0", where=[wrong]))


def test_top_patches_show_the_marker_and_a_lost_slide_stops_nothing(run, study, encoder, tmp_path):
    (scans := tmp_path / "scans").mkdir()
    lines, kinds = ["slide_id,marker,split"], planted.bands(2, 3)
    for number in range(17):
        own = kinds if number % 2 else np.where(kinds == 2, 0, kinds)
        planted.write_slide(scans / f"s{number}.svs", own, seed=number)
        lines.append(f"s{number},{'Pos' if number % 2 else 'Neg'},{'ab'[number > 11]}")
    shutil.copy(scans / "s0.svs", scans / "again.svs")
    (tmp_path / "labels.csv").write_text("\n".join([*lines, "again,Neg,c"]))
    run("add", scans)
    run("labels", tmp_path / "labels.csv")
    run(*TRAIN, *QUICK, "--where", "split=a", "--encoder", encoder)
    (scans / "s16.svs").unlink()
    outputs = [part for kind in ("html", "json") for part in ("-o", tmp_path / f"out.{kind}")]
    done = run("evaluate", "m", "--where", "split!=a", "--json", *outputs, status=1)
    assert (done.json["patients"], done.json["auc"]) == (4, 1)
    assert "s16" in done.err
    assert "no attention head" in done.err

    findings = read_findings(study, *stored_findings(study))
    first = findings.galleries[0].patches[0]
    assert study.slides.find(first.slide).name in ("s13", "s15")
    assert kinds[first.y // first.side_px, first.x // first.side_px] == 2
    assert first.jpeg in (tmp_path / "out.html").read_text("utf-8")
    assert json.loads((tmp_path / "out.json").read_text("utf-8"))["summary"] == done.json
    run("evaluate", "m", "-o", "out.pdf", status=2)
