"""Who is who, from the files to the exports."""

import csv

import numpy as np

from core.results.models import Models
from core.results.patients import held_out_scores
from tests.cohorts import patients

NAMES = ["007", "7", "1e5", "100000", "NA", "a.b", "a.c", "a", "標本一", *"pqrstuv"]
TRAIN = ("train", "m", "--target", "ER", "--positive", "pos", "--head", "linear", "--folds", 3)


def test_ids_stay_distinct_and_a_removed_slide_leaves_its_patient_known(run, study, tmp_path):
    features, positive = patients(len(NAMES), rows=40, shift=3)
    (folder := tmp_path / "features").mkdir()
    table = ["slide,patient,ER"]
    for number, name in enumerate(NAMES):
        np.save(folder / f"{name}.npy", features[number][: 20 + number])
        table.append(f"{name}.svs,{name},{'pos' if positive[number] else 'neg'}")
    (labels := tmp_path / "labels.csv").write_text("\n".join(table), "utf-8")
    run("import-features", folder, "--encoder", "x")
    run("labels", labels)
    assert run(*TRAIN, "--prototypes", 2, "--json").json["patients"] == len(NAMES)
    assert len(held_out_scores(study, Models(tmp_path / "models").find("m"))) == len(NAMES)
    run("export", "m", "--format", "results", "-o", tmp_path / "results.csv")
    rows = csv.DictReader((tmp_path / "results.csv").read_text("utf-8-sig").splitlines())
    assert {row["slide"]: int(row["patches"]) for row in rows} == {
        name: 20 + number for number, name in enumerate(NAMES)
    }

    run("remove", "007")
    (folder / "007.npy").unlink()
    np.save(folder / "rescan.npy", features[0][20:])
    labels.write_text("slide,patient,ER\nrescan,007,pos")
    run("import-features", folder, "--encoder", "x")
    run("labels", labels)
    assert "Nobody here is external" in run("evaluate", "m", status=1).err
    assert run("predict", "m", "rescan", "--json").json[0]["in_training"]
