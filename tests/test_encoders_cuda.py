"""The GPU's path. Without a GPU, its streams are stand-ins and the arithmetic runs on the CPU."""

from contextlib import nullcontext
from unittest.mock import Mock

import numpy as np
import pytest
import timm
import torch

from core.encoders import cuda
from core.encoders.half import LinearGelu, prepare_for_half
from tests.test_encoders_networks import SMALL, shaken

PATCHES = np.random.default_rng(0).integers(0, 256, (11, 224, 224, 3), dtype=np.uint8)
GATED = {"mlp_layer": timm.layers.GluMlp, "act_layer": "gelu"}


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


@pytest.mark.parametrize(
    ("options", "fused"), [({}, 2), ({"act_layer": "quick_gelu"}, 0), (GATED, 0)]
)
def test_half_precision_fuses_only_a_plain_gelu_and_keeps_the_features(options, fused):
    network = shaken(timm.create_model("vit_tiny_patch16_224", num_classes=0, **SMALL, **options))
    pixels = torch.tensor(PATCHES[:2] / 255).float().permute(0, 3, 1, 2)
    wanted = network(pixels)
    prepare_for_half(network)
    assert sum(isinstance(module, LinearGelu) for module in network.modules()) == fused
    assert network.blocks[0].mlp.fc1.weight.dtype == torch.float16
    np.testing.assert_allclose(network.float()(pixels), wanted, atol=0.01)
