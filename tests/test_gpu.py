"""A real GPU against the CPU: `MORPHOSCOPE_TEST_GPU=1 pytest tests/test_gpu.py`."""

import shutil

import numpy as np
import pytest
import timm
import torch
import transformers

from core.encoders import cuda
from core.encoders.dense import dense_encoder
from core.encoders.runtime import Encoder
from core.encoders.weights import fetch
from core.pipeline.engine import Engine
from tests.small_cohort import add_cohort
from tests.test_encoders_networks import save_timm, save_transformers, shaken
from tests.test_fine import SLIM, write_network

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
PATCHES = np.random.default_rng(0).integers(0, 256, (140, 224, 224, 3), dtype=np.uint8)
QUESTION = ("--target", "Marker", "--positive", "Pos", "--folds", 3)


def saved(kind, folder):
    if kind in ("Dinov2", "ViT"):
        shape = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
        config = getattr(transformers, f"{kind}Config")(**shape)
        save_transformers(shaken(transformers.AutoModel.from_config(config)), folder)
    else:
        save_timm(shaken(timm.create_model(kind)), folder)
    return fetch(str(folder), download=False)


def error(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


@pytest.mark.parametrize(
    "kind", ["vit_tiny_patch16_224", "resnet18", "convnext_atto", "Dinov2", "ViT"]
)
def test_features_are_the_cpus_in_any_batch(kind, tmp_path):
    weights = saved(kind, tmp_path)
    wanted = Encoder(weights, device="cpu").encode(PATCHES[:8])
    for exact, tolerance in ((True, 1e-4), (False, 1e-2)):
        encoder = Encoder(weights, device="cuda", exact=exact)
        found = encoder.encode(PATCHES)
        assert error(found[:8], wanted) < tolerance
        assert error(encoder.encode(PATCHES[133:]), found[133:]) < 1e-5


def test_compiling_keeps_the_features(tmp_path, monkeypatch, caplog):
    encoder = Encoder(saved("Dinov2", tmp_path), device="cuda")
    wanted = encoder.encode(PATCHES)
    monkeypatch.setattr(cuda, "COMPILE_AFTER_S", 0)
    assert 0 < error(encoder.encode(PATCHES), wanted) < 1e-2
    assert "uncompiled" not in caplog.text


def test_a_full_gpu_gets_smaller_batches(tmp_path):
    encoder = Encoder(saved("vit_tiny_patch16_224", tmp_path), device="cuda")
    wanted = encoder.encode(PATCHES)
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + 100e6
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        assert error(encoder.encode(PATCHES), wanted) < 1e-2
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert encoder.batch_size < 128


def test_dense_cells_are_the_cpus(tmp_path):
    write_network(tmp_path / "cnn", **SLIM)
    weights = fetch(str(tmp_path / "cnn"), download=False)
    image = np.tile(PATCHES[0], (6, 6, 1))
    cells = [dense_encoder(weights, on).encode(image, lambda _: None) for on in ("cuda", "cpu")]
    assert error(*cells) < 1e-3


@pytest.mark.parametrize("head", ["linear", "prototype", "attention"])
def test_a_model_from_the_gpu_makes_the_same_calls_on_the_cpu(
    head, run, engine, encoder, tmp_path, monkeypatch
):
    add_cohort(engine.study, engine.decoders, tmp_path / "slides")
    run("train", "m", *QUESTION, "--encoder", encoder, "--head", head, "--prototypes", 3)
    on_gpu = [row["probability"] for row in run("predict", "m", "--json").json]
    for computed in ("features", "results", "index"):
        shutil.rmtree(engine.study.folder / computed)
    monkeypatch.setattr(Engine, "device", "cpu")
    on_cpu = [row["probability"] for row in run("predict", "m", "--json").json]
    assert np.ptp(on_gpu) > 0.3
    np.testing.assert_allclose(on_gpu, on_cpu, atol=0.02)


def test_every_method_is_compared(run, engine, encoder, tmp_path):
    add_cohort(engine.study, engine.decoders, tmp_path / "slides")
    heads = "linear,prototype,attention,clam,transmil,dtfd,acmil"
    rows = run("compare", *QUESTION, "--encoder", encoder, "--heads", heads, "--json").json
    assert [row["method"] for row in rows if row["auc"] > 0.6] == heads.split(",")


def test_a_worker_for_each_gpu_extracts(run, slide, encoder):
    [row] = run("extract", "--encoder", encoder, "--cluster", "gpus", "--json").json
    assert (row["encoded"], row["precision"]) == (54, "float16")
