import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from core.encoders.int8.compiled import IS_X86, Compiled
from core.errors import EncoderError
from core.pipeline import compiling
from core.pipeline.engine import Engine
from core.pipeline.extract import extract
from core.progress import Progress
from core.slides.decoders import Decoders
from core.study.intake import add_paths
from core.study.study import Study

if not IS_X86:
    pytest.skip("Encoders are compiled for x86 only", allow_module_level=True)

from core.demo.svs import write_svs
from core.encoders.int8 import compiler
from core.encoders.int8.layers import Unsupported
from core.encoders.int8.rounding import round_layer
from core.encoders.int8.runtime import ByteEncoder
from core.encoders.int8.samples import sample_patches
from core.encoders.networks import Network

SMALL = {"embed_dim": 32, "depth": 4, "num_heads": 2, "patch_size": 32}


@pytest.fixture(scope="module")
def patches():
    return sample_patches(28)


@pytest.fixture(autouse=True)
def few_samples(monkeypatch, patches):
    monkeypatch.setattr(compiler, "sample_patches", lambda _: patches[:12])


def shaken(model):
    """New networks have unit norms and zero biases, which would hide a wrong fold."""
    generator = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        spread = 0.2 if parameter.ndim == 1 else 0.5 * parameter[0].numel() ** -0.5
        parameter.data += spread * torch.randn(parameter.shape, generator=generator)
    return model.eval()


def vit(**arguments):
    torch.manual_seed(0)
    return shaken(timm.create_model("vit_tiny_patch16_224", num_classes=0, **SMALL | arguments))


def with_mean():
    model = vit(reg_tokens=2, mlp_layer=timm.layers.SwiGLUPacked, act_layer=torch.nn.SiLU)

    def features(pixels):
        tokens = model.forward_features(pixels)
        return torch.cat([tokens[:, 0], tokens[:, 3:].mean(1)], 1)

    return model, features


def dinov2(**arguments):
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    sizes = {"hidden_size": 48, "num_hidden_layers": 3, "num_attention_heads": 2, "patch_size": 32}
    model = shaken(Dinov2Model(Dinov2Config(**sizes, **arguments)))
    return model, lambda pixels: model(pixels).last_hidden_state[:, 0]


def resnet(name):
    torch.manual_seed(0)
    sizes = {"layers": (1, 1, 1, 1), "channels": (8, 8, 16, 16)}
    return shaken(timm.create_model(name, num_classes=0, **sizes))


def compiled_from(made, folder):
    model, features = made if isinstance(made, tuple) else (made, made)
    compiled = Compiled(folder)
    network = Network(model, features, (0.7, 0.5, 0.6), (0.2, 0.3, 0.25))
    compiler.compile_network(network, compiled, lambda *_: None)
    return ByteEncoder(compiled), features


@pytest.mark.parametrize(
    "make",
    [
        lambda: vit(init_values=0.5, qkv_bias=False, depth=7),
        with_mean,
        dinov2,
        lambda: dinov2(use_swiglu_ffn=True),
        lambda: resnet("resnet50"),
        lambda: resnet("resnet18"),
    ],
    ids=["layer scale", "registers", "transformers", "swiglu", "bottleneck", "basic block"],
)
def test_a_compiled_network_follows_torch_whatever_the_batch(make, patches, tmp_path):
    encoder, features = compiled_from(make(), tmp_path)
    unseen = patches[12:]
    pixels = (torch.from_numpy(unseen) / 255 - torch.tensor([0.7, 0.5, 0.6])) / torch.tensor(
        [0.2, 0.3, 0.25]
    )
    with torch.no_grad():
        exact = features(pixels.permute(0, 3, 1, 2)).numpy()
    found = encoder.encode(unseen)
    assert 0 < np.linalg.norm(found - exact) < 0.06 * np.linalg.norm(exact - exact.mean(0))
    assert np.array_equal(encoder.encode(unseen[::-1][:5]), found[::-1][:5])
    assert encoder.encode(unseen[:0]).shape == (0, exact.shape[1])


@pytest.mark.parametrize(
    "make",
    [
        lambda: vit(act_layer=torch.nn.ReLU),
        lambda: vit(global_pool="avg"),
        lambda: vit(qk_norm=True),
        lambda: resnet("resnet26d"),
    ],
)
def test_a_network_that_only_looks_familiar_is_refused(make, tmp_path):
    with pytest.raises(Unsupported):
        compiled_from(make(), tmp_path)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("seed", range(3))
def test_rounded_weights_cannot_saturate_and_beat_plain_rounding(seed):
    generator = torch.Generator().manual_seed(seed)
    weight = torch.randn(40, 1, 96, generator=generator)
    rows = torch.randn(2000, 1, 12, generator=generator) @ torch.randn(12, 96, generator=generator)
    layer = round_layer(weight, torch.zeros(40), rows, rows[:, 0].aminmax(dim=0))
    assert 255 * layer.weight.int().unflatten(2, (-1, 2)).sum(3).abs().max() < 2**15
    inputs, wanted = rows[:, 0] / layer.step, (weight * layer.step)[:, 0] / layer.scale[:, None]
    ours, plain = ((one - wanted) @ inputs.T for one in (layer.weight[:, 0], wanted.round()))
    assert ours.norm() < plain.norm() / 2


def test_the_first_inference_is_made_alone(tmp_path, patches, monkeypatch):
    threads, encode_one = [], ByteEncoder._encode_one

    def noting(encoder, patch):
        threads.append(threading.current_thread())
        return encode_one(encoder, patch)

    monkeypatch.setattr(ByteEncoder, "_encode_one", noting)
    compiled_from(vit(), tmp_path)[0].encode(patches[:2])
    assert [thread is threading.current_thread() for thread in threads] == [True, False, False]


def test_the_error_is_the_part_of_the_spread():
    rng = np.random.default_rng(0)
    exact = rng.normal(size=(48, 5)) @ rng.normal(size=(5, 200)) + 10
    assert compiler.error(exact, exact) == 0
    assert compiler.error(exact + 0.1 * (exact - exact.mean(0)), exact) == pytest.approx(0.1)


@pytest.fixture
def place(tmp_path, patches, monkeypatch):
    monkeypatch.setattr(compiling, "WORTHWHILE_PATCHES", 20)
    folder = tmp_path / "vit"
    folder.mkdir()
    save_file(vit().state_dict(), folder / "model.safetensors")
    config = {"architecture": "vit_tiny_patch16_224", "num_classes": 0, "model_args": SMALL}
    (folder / "config.json").write_text(json.dumps(config | {"pretrained_cfg": {}}))
    rgb = np.tile(
        patches[12:].reshape(4, 4, 224, 224, 3).swapaxes(1, 2).reshape(896, -1, 3), (2, 1, 1)
    )
    write_svs(tmp_path / "slide.svs", rgb, mpp=0.5)
    return tmp_path


def extracted(place, study, **options):
    study = Study(place / study)
    [slide] = add_paths(study, Decoders(0), [place / "slide.svs"]).slides
    with Engine(study, download=False, readers=0, runtimes=place / "models") as engine:
        recipe = engine.recipe(str(place / "vit"))
        features = extract(engine, slide, recipe, **options).features
        return features.first(99), engine.compiled(recipe)


def test_a_faithful_encoder_is_compiled_once_and_no_map_waits_for_it(place, monkeypatch):
    exact, compiled = extracted(place, "exact", exact=True)
    Study(place / "demo").set("synthetic", True)
    extracted(place, "demo")
    assert compiled.verdict() is None

    shown = []
    first, _ = extracted(place, "one", listener=lambda *_: shown.append(compiled.graph.exists()))
    assert compiled.faithful
    assert (shown[0], shown[-1]) == (False, True)
    assert 0 < compiler.error(first, exact) <= compiler.MAX_ERROR

    compiled.weights.write_bytes(compiled.weights.read_bytes()[:-9])
    assert np.array_equal(extracted(place, "made again")[0], first)
    monkeypatch.setattr(compiler, "compile_network", None)
    assert np.array_equal(extracted(place, "two")[0], first)
    assert np.array_equal(extracted(place, "two", exact=True)[0], exact)

    compiled.graph.write_bytes(bytes(compiled.graph.stat().st_size))
    with pytest.raises(EncoderError, match=compiled.folder.name):
        extracted(place, "three")


def test_a_job_that_interrupts_compiling_keeps_its_files(place):
    written = []

    class Interrupted(Progress):
        def update(self, stage, done=0, total=0):
            if stage == compiling.COMPILING and total and not written:
                written.append(extracted(place, "urgent")[1].weights.stat().st_mtime_ns)

    _, compiled = extracted(place, "one", progress=Interrupted())
    assert compiled.faithful
    assert written == [compiled.weights.stat().st_mtime_ns]


def test_an_unfaithful_encoder_stays_in_float32(place, monkeypatch):
    monkeypatch.setattr("core.encoders.int8.transformer_graph.HIDDEN_ROOM", 0.01)
    features, compiled = extracted(place, "one")
    assert compiled.verdict()["error"] > compiler.MAX_ERROR
    assert np.array_equal(features, extracted(place, "exact", exact=True)[0])


def test_a_graph_that_will_not_load_leaves_float32(place, monkeypatch):
    monkeypatch.setattr(compiler.ov, "serialize", lambda _, *files: [f.touch() for f in files])
    features, compiled = extracted(place, "one")
    assert compiled.verdict()["faithful"] is False
    assert np.array_equal(features, extracted(place, "exact", exact=True)[0])


def test_the_runtime_reports_nothing(tmp_path):
    """Its telemetry is quiet wherever CI is set, so a stand-in for that package is listening."""
    compiled_from(vit(), tmp_path / "compiled")
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('telemetry was loaded')")
    environment = {name: value for name, value in os.environ.items() if name != "CI"}
    home = tmp_path / "home"
    home.mkdir()
    environment |= dict.fromkeys(("HOME", "USERPROFILE", "LOCALAPPDATA"), str(home))
    environment["PYTHONPATH"] = os.pathsep.join([str(tmp_path), str(Path(__file__).parents[1])])

    def run(code):
        command = [sys.executable, "-c", code]
        return subprocess.run(
            command, env=environment, cwd=tmp_path, capture_output=True, text=True
        )

    assert "telemetry was loaded" in run("import openvino").stderr
    ours = run("""
import sys
sys.addaudithook(lambda event, _: event.startswith("socket.") and print(event))
from core.encoders.int8.library import ov
import numpy
ov.Core().compile_model("compiled/graph.xml", "CPU")(numpy.zeros((1, 224, 224, 3), "u1"))
""")
    assert (ours.returncode, ours.stdout, list(home.iterdir())) == (0, "", [])
