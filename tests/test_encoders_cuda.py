"""The GPU's path. Without a GPU, its streams are stand-ins and the arithmetic runs on the CPU."""

from contextlib import nullcontext
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from core.encoders import cuda
from core.encoders.runtime import Encoder
from core.encoders.weights import fetch
from tests.tiny_encoder import write_tiny_encoder

PATCHES = np.random.default_rng(0).integers(0, 256, (11, 224, 224, 3), dtype=np.uint8)


@pytest.fixture
def no_gpu(monkeypatch):
    empty = torch.empty
    monkeypatch.setattr(torch, "empty", lambda *size, pin_memory, **rest: empty(*size, **rest))
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, *_, **__: tensor.clone())
    monkeypatch.setattr(torch.Tensor, "record_stream", Mock())
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch.cuda, "Stream", Mock)
    monkeypatch.setattr(torch.cuda, "current_stream", Mock)
    monkeypatch.setattr(cuda, "find_spec", lambda _: True)


def brightness(pixels):
    assert len(pixels) == 8
    return pixels.float().mean((1, 2))


def test_batches_in_flight_keep_one_shape_and_their_own_rows(no_gpu):
    pipeline = cuda.Pipeline(brightness, may_compile=False)
    results = [pipeline.start(batch, 8) for batch in (PATCHES[:8], PATCHES[8:])]
    found = np.concatenate([result() for result in results])
    np.testing.assert_allclose(found, PATCHES.mean((1, 2)), rtol=1e-5)


def test_only_a_long_run_compiles_and_it_survives_a_failure(no_gpu, monkeypatch):
    compiled = Mock(side_effect=RuntimeError("no C compiler"))
    monkeypatch.setattr(torch, "compile", lambda *_, **__: compiled)
    pipeline = cuda.Pipeline(brightness, may_compile=True)
    before = pipeline.start(PATCHES[:8], 8)()
    assert compiled.call_count == 0
    monkeypatch.setattr(cuda, "COMPILE_AFTER_S", 0)
    for _ in range(2):
        assert np.array_equal(pipeline.start(PATCHES[:8], 8)(), before)
    assert compiled.call_count == 1


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_agrees_with_the_cpu(tmp_path):
    weights = fetch(str(write_tiny_encoder(tmp_path)), download=False)
    wanted = Encoder(weights, device="cpu").encode(PATCHES)
    for exact, tolerance in ((True, 1e-4), (False, 2e-2)):
        found = Encoder(weights, device="cuda", exact=exact).encode(PATCHES)
        np.testing.assert_allclose(found, wanted, atol=tolerance)
