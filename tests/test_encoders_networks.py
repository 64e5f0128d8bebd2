"""Each kind of network, small and random, against its own library's forward pass."""

import json
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from safetensors.torch import load_file, save_file
from timm.layers import SwiGLUPacked
from timm.models._hub import save_for_hf
from torch.utils.flop_counter import FlopCounterMode

from core.encoders.networks import outline_timm
from core.encoders.registry import ENCODERS
from core.encoders.runtime import Encoder
from core.encoders.weights import fetch
from core.errors import EncoderError

IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
HALF = ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
H_OPTIMUS = ((0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517))
SAVED = ((0.6, 0.4, 0.7), (0.2, 0.3, 0.1))
PATCHES = np.random.default_rng(0).integers(0, 256, (2, 224, 224, 3), dtype=np.uint8)
SMALL = {"embed_dim": 24, "depth": 2, "num_heads": 2}
SWIGLU = {"mlp_layer": SwiGLUPacked, "act_layer": torch.nn.SiLU}
SMALL_VIT = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}


def pixels(normalisation):
    mean, std = normalisation
    return torch.tensor((PATCHES / 255 - mean) / std, dtype=torch.float32).permute(0, 3, 1, 2)


def shaken(model):
    """Fresh networks are nearly blind to their input: layer scales start at 1e-5, gains at 0."""
    generator = torch.Generator().manual_seed(0)
    for parameter in model.requires_grad_(False).parameters():
        spread = 0.3 if parameter.ndim < 2 else parameter[0].numel() ** -0.5
        parameter.add_(torch.randn(parameter.shape, generator=generator) * spread)
    return model.eval()


def load(name):
    return Encoder(fetch(str(name), download=False), device="cpu")


def assert_encodes(name, expected):
    features = load(name).encode(PATCHES)
    assert features.dtype == np.float32
    np.testing.assert_allclose(features, expected, atol=1e-4 * float(expected.abs().max()))


def save_timm(model, folder, **model_args):
    model.pretrained_cfg |= {"mean": SAVED[0], "std": SAVED[1]}
    save_for_hf(model, folder, model_args=model_args, safe_serialization=True)


def save_transformers(model, folder, **options):
    model.save_pretrained(folder, **options)
    settings = {"image_mean": SAVED[0], "image_std": SAVED[1]}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))


def drop_weights(folder, part):
    file = folder / "model.safetensors"
    kept = {key: value.clone() for key, value in load_file(file).items() if part not in key}
    save_file(kept, folder / "kept", metadata={"format": "pt"})
    (folder / "kept").replace(file)


@pytest.mark.parametrize(
    ("name", "architecture", "arguments", "normalisation"),
    [
        ("kaiko-vits16", "vit_small_patch16_224", {}, HALF),
        ("uni", "vit_large_patch16_224", {"init_values": 1e-5}, IMAGENET),
        (
            "uni2-h",
            "vit_giant_patch14_224",
            {"mlp_ratio": 5.33334, "init_values": 1e-5, "no_embed_class": True, "reg_tokens": 8}
            | SWIGLU,
            IMAGENET,
        ),
        ("h-optimus-0", "vit_giant_patch14_reg4_dinov2", {"img_size": 224}, H_OPTIMUS),
        (
            "h0-mini",
            "vit_base_patch14_reg4_dinov2",
            {"img_size": 224, "mlp_ratio": 5.33334} | SWIGLU,
            SAVED,
        ),
    ],
)
def test_registered_vit_gives_its_class_token(
    tmp_path, name, architecture, arguments, normalisation
):
    model = shaken(timm.create_model(architecture, num_classes=0, **arguments, **SMALL))
    config = {
        "architecture": architecture,
        "model_args": SMALL,
        "pretrained_cfg": {"mean": SAVED[0], "std": SAVED[1]},
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    assert_encodes(f"{name}={tmp_path}", model(pixels(normalisation)))


def test_virchow2_joins_the_class_token_to_the_mean_after_the_registers(tmp_path):
    arguments = SMALL | {"reg_tokens": 4, "mlp_ratio": 5.3375, "init_values": 1e-5}
    model = timm.create_model(
        "vit_huge_patch14_224", num_classes=0, global_pool="", **arguments, **SWIGLU
    )
    config = {"architecture": "vit_huge_patch14_224", "model_args": SMALL | {"global_pool": ""}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    save_file(shaken(model).state_dict(), tmp_path / "model.safetensors")
    tokens = model(pixels(IMAGENET))
    assert_encodes(f"virchow2={tmp_path}", torch.cat([tokens[:, 0], tokens[:, 5:].mean(1)], 1))


def test_retccl_file_is_torchvisions_resnet50_without_its_head(tmp_path):
    model = torchvision.models.resnet50().requires_grad_(False).eval()
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    model.fc = torch.nn.Identity()
    torch.save(model.state_dict(), tmp_path / "weights.pth")
    expected = model(pixels(IMAGENET))
    assert_encodes(f"retccl={tmp_path / 'weights.pth'}", expected)
    assert_encodes(f"resnet50={tmp_path}", expected)


@pytest.mark.parametrize(
    ("architecture", "arguments"),
    [
        ("vit_tiny_patch16_224", SMALL),
        ("test_resnet", {}),
        ("swin_tiny_patch4_window7_224", {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2]}),
    ],
)
def test_any_timm_folder_gives_what_its_classifier_would_see(tmp_path, architecture, arguments):
    folder = tmp_path / "é model #1?"
    model = shaken(timm.create_model(architecture, **arguments))
    save_timm(model, folder, **arguments)
    expected = model.forward_head(model.forward_features(pixels(SAVED)), pre_logits=True)
    assert_encodes(folder, expected)


def test_timm_network_of_another_size_sees_the_whole_patch(tmp_path):
    model = shaken(timm.create_model("vit_tiny_patch16_384", num_classes=0, **SMALL))
    save_timm(model, tmp_path, **SMALL)
    resize = torchvision.transforms.Resize(384, torchvision.transforms.InterpolationMode.BICUBIC)
    assert_encodes(tmp_path, model(resize(pixels(SAVED))))


def test_transformers_vit_without_a_pooler(tmp_path):
    config = transformers.ViTConfig(intermediate_size=48, **SMALL_VIT)
    model = shaken(transformers.ViTModel(config, add_pooling_layer=False))
    save_transformers(model, tmp_path)
    assert_encodes(f"phikon={tmp_path}", model(pixels(IMAGENET)).last_hidden_state[:, 0])
    assert_encodes(tmp_path, model(pixels(SAVED)).last_hidden_state[:, 0])


def test_transformers_dinov2_in_shards(tmp_path):
    model = shaken(transformers.Dinov2Model(transformers.Dinov2Config(image_size=518, **SMALL_VIT)))
    model.save_pretrained(tmp_path, max_shard_size="100KB")
    expected = model(pixels(IMAGENET)).last_hidden_state[:, 0]
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    assert_encodes(f"phikon-v2={tmp_path}", expected)
    assert_encodes(tmp_path, expected)


def test_transformers_cnn_saved_with_a_classifier(tmp_path):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    model = shaken(transformers.ResNetForImageClassification(config))
    save_transformers(model, tmp_path)
    assert_encodes(tmp_path, model.resnet(pixels(SAVED)).last_hidden_state.mean((2, 3)))


def test_transformers_clip_gives_its_image_side(tmp_path):
    tower = SMALL_VIT | {"intermediate_size": 48}
    config = transformers.CLIPConfig(text_config=tower, vision_config=tower)
    model = shaken(transformers.CLIPModel(config))
    save_transformers(model, tmp_path)
    assert_encodes(tmp_path, model.vision_model(pixels(SAVED)).pooler_output)


def test_masked_autoencoder_sees_every_token(tmp_path):
    config = transformers.ViTMAEConfig(intermediate_size=48, **SMALL_VIT)
    model = shaken(transformers.ViTMAEModel(config))
    save_transformers(model, tmp_path)
    model.config.mask_ratio = 0.0
    assert_encodes(tmp_path, model(pixels(SAVED)).last_hidden_state[:, 0])


# Millions of parameters, and the size of the features.
PUBLISHED = {
    "kaiko-vits16": (21.7, 384),
    "uni": (303, 1024),
    "uni2-h": (681, 1536),
    "virchow2": (632, 2560),
    "h-optimus-0": (1135, 1536),
    "h0-mini": (85.7, 768),
    "retccl": (23.5, 2048),
    "resnet50": (23.5, 2048),
}


@pytest.mark.parametrize("name", [name for name, spec in ENCODERS.items() if spec.architecture])
def test_registry_builds_the_published_architecture(name):
    spec, (millions, dim) = ENCODERS[name], PUBLISHED[name]
    model = outline_timm(spec, {}).eval()
    with FlopCounterMode(display=False) as counter:
        output = model(torch.empty(1, 3, 224, 224, device="meta"))
    assert sum(p.numel() for p in model.parameters()) / 1e6 == pytest.approx(millions, rel=0.002)
    assert output.shape[1] * (2 if spec.with_token_mean else 1) == spec.dim == dim
    assert counter.get_total_flops() / 1e9 == pytest.approx(spec.gflops, rel=0.02)
    assert spec.download_mb == pytest.approx(4 * millions, rel=0.1)


def test_weights_missing_from_a_checkpoint_are_never_left_random(tmp_path):
    model = timm.create_model("vit_small_patch16_224", **SMALL)
    save_timm(model, tmp_path / "timm", **SMALL)
    drop_weights(tmp_path / "timm", "blocks.1.norm1")
    transformers.Dinov2Model(transformers.Dinov2Config(**SMALL_VIT)).save_pretrained(tmp_path / "t")
    drop_weights(tmp_path / "t", "1.norm1")
    for name in (tmp_path / "timm", f"kaiko-vits16={tmp_path / 'timm'}", tmp_path / "t"):
        with pytest.raises(EncoderError, match=r"cannot be loaded.*1\.norm1"):
            load(name)


def test_weights_of_another_network_are_refused(tmp_path):
    save_timm(timm.create_model("vit_small_patch16_224", init_values=1, **SMALL), tmp_path, **SMALL)
    config = {"architecture": "vit_small_patch16_224", "model_args": SMALL}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(EncoderError, match=r"kaiko ViT-S/16 lacks 4 .*ls1"):
        load(f"kaiko-vits16={tmp_path}")


class TouchesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize(
    ("prefix", "config"),
    [
        ("kaiko-vits16=", {"architecture": "vit_small_patch16_224"}),
        ("", {"architecture": "test_resnet", "pretrained_cfg": {}}),
        ("", {"model_type": "dinov2"} | SMALL_VIT),
    ],
)
def test_code_in_a_checkpoint_is_not_run(tmp_path, prefix, config):
    (tmp_path / "config.json").write_text(json.dumps(config))
    torch.save({"weight": TouchesAFile(tmp_path / "ran")}, tmp_path / "pytorch_model.bin")
    with pytest.raises(EncoderError, match="more than plain weights"):
        load(f"{prefix}{tmp_path}")
    assert not (tmp_path / "ran").exists()


def test_code_beside_a_checkpoint_is_not_run(tmp_path):
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.C", "AutoModel": "own.M"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    save_file({"weight": torch.ones(1)}, tmp_path / "model.safetensors")
    with pytest.raises(EncoderError, match="code of its own"):
        load(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_text_model_is_refused(tmp_path):
    config = transformers.BertConfig(vocab_size=10, intermediate_size=8, **SMALL_VIT)
    transformers.BertModel(config).save_pretrained(tmp_path)
    with pytest.raises(EncoderError, match="does not take images"):
        load(tmp_path)
