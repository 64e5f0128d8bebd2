import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
from sklearn.metrics import adjusted_rand_score

from core.errors import MorphoscopeError
from core.geometry import Box
from core.pipeline import analyse as step
from core.pipeline import painter
from core.pipeline.discover import equal_quotas
from core.results.index import read_index
from core.results.maps import MapFiles
from core.results.models import Models
from tests import planted
from tests.test_extract import Stop, StopAfter


def test_the_map_of_a_new_slide_is_its_planted_pattern(engine, add, model, tmp_path):
    kinds = np.pad(
        np.random.default_rng(0).choice(3, (5, 8), p=[0.6, 0.3, 0.1]), 1, constant_values=-1
    )
    result = step.analyse(
        engine, add(planted.write_slide(tmp_path / "s.svs", kinds, seed=4)), model
    )
    truth = planted.kind_at(kinds, result.arrays["xy"])
    assert adjusted_rand_score(truth, result.arrays["prototype"]) == 1
    assert sorted(result.summary["shares"]) == pytest.approx(sorted(np.bincount(truth) / 40))
    assert result.summary["warnings"] == []


def test_running_shares_ignore_what_zooming_pulled_forward(
    engine, add, model, banded_slide, monkeypatch
):
    monkeypatch.setattr(painter, "SHOW_EVERY_S", 0)
    monkeypatch.setattr(painter.time, "monotonic", lambda: 0)
    slide = add(banded_slide)
    files = MapFiles(engine.study, model, slide)
    for progress in (StopAfter(16), StopAfter(32, Box(0, 0, 4 * 224, 9999))):
        with pytest.raises(Stop):
            step.analyse(engine, slide, model, progress=progress)
    with safetensors.safe_open(files.running, "numpy") as file:
        summary, labels = json.loads(file.metadata()["summary"]), file.get_tensor("prototype")
    assert np.bincount(labels[labels >= 0]).max() == 18
    assert (summary["analysed"], (labels == -1).sum()) == (32, 22)
    assert max(summary["shares"]) < 0.45
    assert files.read_finished() is None


def test_a_slide_in_one_prototype_is_flagged(engine, add, model, tmp_path):
    slide = add(
        planted.write_slide(tmp_path / "s.svs", np.pad(np.ones((3, 3), int), 1, constant_values=-1))
    )
    assert (
        "Over 90% of this slide falls in one prototype"
        in step.analyse(engine, slide, model).summary["warnings"][0]
    )


def test_a_second_model_of_the_recipe_reuses_the_features(
    engine, add, models, model, banded_slide, monkeypatch
):
    slide = add(banded_slide)
    first = step.analyse(engine, slide, model)
    arrays = model.arrays()
    arrays["prototypes.centres"] = arrays["prototypes.centres"][::-1]
    found = {"id": "reversed", "seen": []}
    other = models.publish(
        "bands", model.recipe, arrays, {"shares": model.shares, "discovery": found}
    )
    monkeypatch.delattr(type(engine), "encoder")
    assert (
        step.analyse(engine, slide, other).arrays["prototype"] == 2 - first.arrays["prototype"]
    ).all()
    assert (other.revision, models.find("bands").id, models.find("bands@1").id) == (
        2,
        other.id,
        model.id,
    )


def test_a_damaged_map_is_made_again(engine, add, model, banded_slide):
    slide = add(banded_slide)
    first = step.analyse(engine, slide, model)
    path = MapFiles(engine.study, model, slide).finished
    path.write_bytes(path.read_bytes()[:-9])
    assert step.analyse(engine, slide, model).summary == first.summary


def test_a_lost_index_is_made_again(engine, add, model, banded_slide):
    slide = add(banded_slide)
    count = step.analyse(engine, slide, model).summary["patches"]
    shutil.rmtree(engine.study.folder / "index")
    step.analyse(engine, slide, model)
    assert len(read_index(engine.study, model, slide).xy) == count


def test_a_model_folder_travels_and_names_no_slide(model, tmp_path):
    shutil.copytree(model.folder.parent, tmp_path / "other" / "renamed")
    assert Models(tmp_path / "other").find("renamed").id == model.id
    assert not any(b"banded" in file.read_bytes() for file in model.folder.iterdir())


def test_damaged_and_newer_models_are_refused_by_name(models, model):
    weights, card = model.folder / "weights.safetensors", model.folder / "model.json"
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(MorphoscopeError, match=r"weights\.safetensors is missing or damaged"):
        model.arrays()
    card.write_text(json.dumps({**model.card, "format": 99}))
    with pytest.raises(MorphoscopeError, match="newer Morphoscope"):
        models.find("bands")
    assert models.all()[0] == []


@pytest.mark.parametrize("name", ["../up", "a/b", "", ".hidden", "x" * 81, "dot."])
def test_a_model_name_cannot_leave_its_folder(models, model, name):
    with pytest.raises(MorphoscopeError, match="cannot name a model"):
        models.publish(name, model.recipe, {}, {})


@pytest.mark.parametrize("seed", range(20))
def test_quotas_are_those_of_dealing_patches_to_patients_in_turn(seed):
    random = np.random.default_rng(seed)
    available = random.integers(1, 300, 12)
    owners = np.unique(random.integers(0, 7, 12), return_inverse=True)[1]
    size, has = int(random.integers(20, 2500)), np.bincount(owners, available)
    rounds = next((n for n in range(4000) if np.minimum(has, n).sum() >= size), 4000)
    quotas = equal_quotas(available, owners, size)
    assert (quotas <= available).all()
    assert (
        np.abs(np.bincount(owners, quotas) - np.minimum(has, rounds)) <= np.bincount(owners)
    ).all()
