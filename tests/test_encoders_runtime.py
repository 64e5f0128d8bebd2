import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from torch.utils.flop_counter import FlopCounterMode

from core.encoders import device
from core.encoders.runtime import Encoder
from core.encoders.weights import fetch
from core.errors import EncoderError
from tests.tiny_encoder import write_tiny_encoder

PATCHES = np.random.default_rng(0).integers(0, 256, (11, 224, 224, 3), dtype=np.uint8)


@pytest.fixture
def folder(tmp_path):
    return write_tiny_encoder(tmp_path / "tiny")


def load(folder):
    return Encoder(fetch(str(folder), download=False), device="cpu")


def limit_memory(encoder, *, patches, error):
    shapes = []

    def allocate(_, inputs):
        shapes.append(tuple(inputs[0].shape))
        if len(inputs[0]) > patches:
            raise error

    encoder.network.module.register_forward_pre_hook(allocate)
    return shapes


def test_features_do_not_depend_on_the_batch(folder):
    encoder = load(folder)
    alone = np.concatenate([encoder.encode(patch[None]) for patch in PATCHES])
    np.testing.assert_allclose(encoder.encode(PATCHES[::-1])[::-1], alone, atol=1e-5)
    assert encoder.encode(PATCHES[:0]).shape == (0, 32)


def test_patches_must_be_bytes_of_the_right_size(folder):
    for patches in (PATCHES / 255, PATCHES[:, :112], PATCHES[0]):
        with pytest.raises(ValueError, match="uint8"):
            load(folder).encode(patches)


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA"),
        RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)"),
        RuntimeError("DefaultCPUAllocator: can't allocate memory"),
    ],
)
def test_running_out_of_memory_shrinks_the_batch_and_never_the_patch(folder, error):
    encoder = load(folder)
    expected = encoder.encode(PATCHES)
    shapes = limit_memory(encoder, patches=3, error=error)
    np.testing.assert_allclose(encoder.encode(PATCHES), expected, atol=1e-5)
    assert shapes == [(n, 3, 224, 224) for n in (8, 4, 2, 2, 2, 2, 2, 1)]
    assert encoder.batch_size == 2


def test_no_room_for_one_patch_is_an_error(folder):
    encoder = load(folder)
    limit_memory(encoder, patches=0, error=torch.OutOfMemoryError())
    with pytest.raises(EncoderError, match="smaller encoder"):
        encoder.encode(PATCHES)


def test_other_failures_are_not_taken_for_lack_of_memory(folder):
    encoder = load(folder)
    limit_memory(encoder, patches=0, error=RuntimeError("wrong shape"))
    with pytest.raises(EncoderError, match="wrong shape"):
        encoder.encode(PATCHES)
    assert encoder.batch_size == 8


def test_features_that_are_not_finite_are_an_error(folder):
    weights = load_file(folder / "model.safetensors")
    weights["fc_norm.bias"] = np.full(32, np.inf, np.float32)
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(EncoderError, match="not finite"):
        load(folder).encode(PATCHES)


def test_truncated_weights_are_named(folder):
    file = folder / "model.safetensors"
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(EncoderError, match="tiny cannot be loaded"):
        load(folder)


def test_loading_draws_no_random_numbers(folder):
    before = torch.get_rng_state()
    load(folder).encode(PATCHES)
    assert torch.equal(torch.get_rng_state(), before)


def test_timm_encoder_loads_silently_and_without_transformers(folder, monkeypatch, capfd, caplog):
    monkeypatch.setitem(sys.modules, "transformers", None)
    load(folder).encode(PATCHES)
    assert capfd.readouterr() == ("", "")
    assert caplog.messages == []


def test_finding_weights_imports_neither_torch_nor_an_http_client(folder):
    check = """
import sys
from core.encoders.weights import fetch, is_downloaded
fetch(sys.argv[1], download=False), is_downloaded("uni")
assert not {"torch", "httpx2"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", check, folder], cwd=Path(__file__).parents[1], check=True)


def test_tiny_encoder_separates_colours_and_textures(folder):
    rng = np.random.default_rng(0)

    def patch(colour, block_px):
        blocks = rng.choice([-35, 35], (224 // block_px, 224 // block_px, 1))
        return colour + blocks.repeat(block_px, 0).repeat(block_px, 1)

    kinds = list(itertools.product([(210, 150, 190), (190, 150, 210), (130, 80, 160)], [1, 4, 14]))
    patches = np.array([patch(*kind) for kind in kinds for _ in range(4)], np.uint8)
    features = load(folder).encode(patches)
    distances = np.linalg.norm(features[:, None] - features, axis=2)
    nearest = np.argsort(distances, axis=1)[:, 1]
    assert np.array_equal(nearest // 4, np.arange(len(patches)) // 4)


@pytest.mark.parametrize(
    ("cuda", "mps", "best"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")]
)
def test_best_device(monkeypatch, cuda, mps, best):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert device.best_device() == best
    assert device.precision(best, exact=True) == "float32"
    assert device.precision(best, exact=False) == ("float16" if cuda else "float32")


def test_speed_is_the_probes_arithmetic_over_its_time(monkeypatch):
    clock = itertools.count()
    monkeypatch.setattr(device.time, "perf_counter", lambda: next(clock))
    with FlopCounterMode(display=False) as counter:
        measured = device.measure_gflops("cpu")
    seconds = next(clock) / 2
    assert measured == pytest.approx(0.75 * counter.get_total_flops() / 1e9 / seconds)
