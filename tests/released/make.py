"""Stores a tiny synthetic study and model as this version writes them.

Run `python -m tests.released.make` once for each release that changes a format, and commit the
archive. Those of earlier releases are never made again: that they still open is their point.
"""

import json
import shutil
import sqlite3
import tempfile
import tomllib
import uuid
import zipfile
from contextlib import chdir, closing
from pathlib import Path

import h5py
import numpy as np

from core.evaluation.cohort import Question
from core.evaluation.external import Evaluation
from core.evaluation.methods import Plan
from core.features.bags import Bag
from core.features.store import find_features
from core.heads.settings import TrainingSettings
from core.ihc.manual import align_by_points
from core.pipeline.analyse import analyse
from core.pipeline.compare import compare
from core.pipeline.engine import Engine
from core.pipeline.evaluate import evaluate
from core.pipeline.importing import import_features
from core.pipeline.loading import load
from core.pipeline.train import train
from core.results.models import Models
from core.results.naming import describe
from core.results.travelling import keep_copies, write_examples
from core.study.annotations import amend_annotation
from core.study.intake import add_paths
from core.study.people import Person, Role
from core.study.reviews import amend_review
from core.study.study import DATABASE, Study
from tests import planted
from tests.serving import PASSWORD
from tests.slide_files import PINK, plain_jpeg
from tests.small_cohort import add_cohort
from tests.tiny_encoder import write_tiny_encoder

HERE = Path(__file__).parent
AUTHOR = Person("Dr Müller", Role.editor)


def head_logits(study, model, slide):
    """Of every head, since the call itself may rest on only one."""
    classifier, features = load(model, "cpu")[1], find_features(study, slide, model.recipe)
    return classifier.explain(classifier.patches_of(Bag([features]).chunks())).head_logits


def build(engine):
    """In the working directory. Returns the calls."""
    study, models = engine.study, Models(Path("models"))
    slides = add_cohort(study, engine.decoders, Path("slides"))
    recipe = engine.recipe(str(write_tiny_encoder("tiny-encoder")))
    settings = TrainingSettings(folds=3, prototypes=3)
    model = train(engine, models, "marker", Question("Marker", "Pos"), recipe, settings).model
    evaluate(engine, model, Evaluation(held_out=True))
    compare(engine, Question("Marker", "Pos"), [recipe], Plan(heads=["linear"], folds=3))

    Path("given").mkdir()
    with h5py.File("given/s2.h5", "w") as file:
        file["features"] = np.arange(24, dtype=np.float16).reshape(6, 4)
        file["coords"] = [[28 * (1 + column), 28] for column in range(6)]
        file["coords"].attrs["patch_size_level0"] = 28
    import_features(study, Path("given"), "other-tool")

    ring = [[28, 28], [84, 28], [84, 56], [28, 56], [28, 28]]
    shape = {"kind": "polygon", "geometry": {"type": "Polygon", "coordinates": [ring]}}
    for changes in (shape | {"name": "Fold", "effect": "exclude"}, {"note": "Pli, 2 µm"}):
        amend_annotation(study, slides[1].id, str(uuid.UUID(int=1)), AUTHOR.name, changes, {})
    calls = {
        slide.name: {
            "logit": analyse(engine, slide, model).summary["call"]["logit"],
            "heads": head_logits(study, model, slide),
        }
        for slide in study.slides.all()[:4]
    }
    study.users.add(AUTHOR.name, AUTHOR.role, PASSWORD)
    for changes in ({"verdict": "unsure"}, {"verdict": "agree", "comment": "Eindeutig – ja"}):
        amend_review(study, model.id, slides[0].id, AUTHOR, changes)
    describe(
        study, model, 0, {"name": "Pale", "description": "Größer"}, seen={}, author=AUTHOR.name
    )
    keep_copies(study, model)
    write_examples(model, [[plain_jpeg(PINK)], [], []])
    study.database.run("INSERT INTO views VALUES (1, 'First', ?)", f"slide={slides[0].id}")

    stained = planted.write_slide(Path("slides/s0-ER.svs"), seed=99, mpp=4, side=28)
    [section] = add_paths(study, engine.decoders, [stained]).slides
    study.slides.describe([section.id], patient="p0", stain="ER")
    points = np.array([[0.0, 0], [200, 0], [0, 100]])
    align_by_points(study, slides[0], section, np.hstack([points, points + np.array([5, 7])]))
    return calls


def pack(root, study, archive):
    """The slides seem to have been in /slides, and so will have moved."""
    study.database.run("VACUUM INTO ?", str(whole := root / DATABASE))
    with closing(sqlite3.connect(whole, isolation_level=None)) as copy:
        for slide_id, name in copy.execute("SELECT id, name FROM slides").fetchall():
            query = "UPDATE slides SET path = ?1, info = json_set(info, '$.path', ?1) WHERE id = ?2"
            copy.execute(query, (f"/slides/{name}.svs", slide_id))
        copy.execute("UPDATE settings SET value = '\"/encoder\"' WHERE name LIKE 'encoder %'")
        copy.execute("VACUUM")
        copy.execute("PRAGMA journal_mode = WAL")
    for passing in ("features/locks", "comparisons"):
        shutil.rmtree(root / "study" / passing)
    found = [*root.glob("study/*/**/*"), *root.glob("models/*/*/*"), *root.glob("slides/*")]
    files = {path.relative_to(root).as_posix(): path for path in sorted(found) if path.is_file()}
    files |= {f"study/{DATABASE}": whole, "calls.json": root / "calls.json"}
    with zipfile.ZipFile(archive, "x", zipfile.ZIP_DEFLATED) as packed:
        for name, path in files.items():
            assert root.name.encode() not in path.read_bytes(), f"{name} names this machine"
            packed.writestr(name, path.read_bytes())


if __name__ == "__main__":
    version = tomllib.loads((HERE.parents[1] / "pyproject.toml").read_text())["project"]["version"]
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        with Engine(Study(Path("study")), download=False, readers=0) as engine:
            Path("calls.json").write_text(json.dumps(build(engine), indent=1))
        pack(Path.cwd(), engine.study, HERE / f"{version}.zip")
