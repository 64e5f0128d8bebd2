"""Builds a timm or transformers network from its files. Each library is imported when needed."""

import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from core.encoders.layout import CONFIG, PREPROCESSOR, checkpoint_files, is_timm, read_settings
from core.encoders.registry import EncoderSpec
from core.recipe import PATCH_PX

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclass(frozen=True, slots=True)
class Network:
    module: nn.Module
    features: Callable[[Tensor], Tensor]
    """Normalised (n, 3, 224, 224) -> (n, dim)."""
    mean: Sequence[float]
    std: Sequence[float]


def load_network(path: Path, spec: EncoderSpec | None) -> Network:
    config = read_settings(path / CONFIG)
    # By default cuDNN rounds the inputs of float32 convolutions to 10 bits.
    torch.backends.cudnn.allow_tf32 = False
    # Networks are built on the CPU, so no GPU's generator is drawn from.
    with torch.random.fork_rng(devices=[]):
        if spec and spec.architecture and (is_timm(config) or not config):
            network = _load_registered_timm(path, config, spec)
        elif is_timm(config):
            network = _load_timm(path)
        else:
            network = _load_transformers(path)
    if spec and spec.mean and spec.std:
        return replace(network, mean=spec.mean, std=spec.std)
    return network


def outline_timm(spec: EncoderSpec, config: dict[str, Any]) -> Any:
    """A registered network with no head and no weights. The saved `config` overrides the registry.

    It is on the meta device, as drawing a billion random weights only to replace them is slow.
    """
    import timm

    arguments = spec.arguments | config.get("model_args", {}) | {"num_classes": 0}
    if spec.swiglu:
        arguments |= {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": nn.SiLU}
    # Not `create_model`, which would obey a download or a file named in someone else's config.
    build = timm.models.model_entrypoint(spec.architecture)
    with torch.device("meta"):
        return build(pretrained=False, **arguments)


def _load_registered_timm(path: Path, config: dict[str, Any], spec: EncoderSpec) -> Network:
    model = outline_timm(spec, config)
    missing, unexpected = model.load_state_dict(_read_checkpoint(path), strict=False, assign=True)
    _require_none(missing, "the checkpoint lacks")
    # A weight with no place, such as a layer scale, means that these are another network's.
    head = model.pretrained_cfg["classifier"] + "."
    _require_none([key for key in unexpected if not key.startswith(head)], f"{spec.title} lacks")

    def features(pixels: Tensor) -> Tensor:
        output = model.forward_features(pixels).float()
        if spec.with_token_mean:
            return torch.cat([output[:, 0], output[:, model.num_prefix_tokens :].mean(1)], dim=1)
        return _pool(output)

    saved = model.pretrained_cfg | config.get("pretrained_cfg", config)
    return Network(model, features, saved["mean"], saved["std"])


def _read_checkpoint(path: Path) -> dict[str, Tensor]:
    file = checkpoint_files(path)[0]
    if file.suffix == ".safetensors":
        return load_file(file)
    return torch.load(file, map_location="cpu", weights_only=True)


def _load_timm(folder: Path) -> Network:
    import timm

    # The head goes afterwards: asked for `num_classes=0`, timm leaves any missing weight random.
    model = timm.create_model(f"local-dir:{folder}", pretrained=True)
    if model.num_classes:
        model.reset_classifier(0)
    saved = model.pretrained_cfg
    one_size = saved.get("fixed_input_size") and not getattr(model, "dynamic_img_size", False)
    size_px = tuple(saved["input_size"][1:]) if one_size else (PATCH_PX, PATCH_PX)

    def features(pixels: Tensor) -> Tensor:
        if pixels.shape[2:] != size_px:
            # Resized whole, since timm's own transform would crop the field of view.
            pixels = nn.functional.interpolate(pixels, size_px, mode="bicubic", antialias=True)
        return _pool(model(pixels))

    return Network(model, features, saved["mean"], saved["std"])


def _load_transformers(folder: Path) -> Network:
    from transformers import AutoModel, logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    model, report = AutoModel.from_pretrained(
        folder,
        dtype=torch.float32,
        local_files_only=True,
        trust_remote_code=False,
        weights_only=True,
        output_loading_info=True,
    )
    has_class_token = any(name.endswith("cls_token") for name, _ in model.named_parameters())
    # Checkpoints often omit the pooler, a layer after the class token that is not used here.
    unused = ("pooler.",) if has_class_token else ()
    _require_none(
        [key for key in report["missing_keys"] if not key.startswith(unused)],
        "the checkpoint lacks",
    )
    model = getattr(model, "vision_model", model)
    accepted = inspect.signature(model.forward).parameters
    if "pixel_values" not in accepted:
        raise ValueError(f"a {model.config.model_type} model does not take images")
    if hasattr(model.config, "mask_ratio"):
        # A masked autoencoder would hide a random part of each patch.
        model.config.mask_ratio = 0.0
    options = {"interpolate_pos_encoding": True} if "interpolate_pos_encoding" in accepted else {}

    def features(pixels: Tensor) -> Tensor:
        output = model(pixel_values=pixels, **options)
        pooled = None if has_class_token else getattr(output, "pooler_output", None)
        return _pool(output.last_hidden_state) if pooled is None else pooled.flatten(1)

    saved = read_settings(folder / PREPROCESSOR)
    if not saved.get("do_normalize", True):
        return Network(model, features, (0, 0, 0), (1, 1, 1))
    mean, std = saved.get("image_mean", IMAGENET_MEAN), saved.get("image_std", IMAGENET_STD)
    return Network(model, features, mean, std)


def _pool(output: Tensor) -> Tensor:
    """The first of (n, tokens, dim), the mean of (n, dim, height, width), or (n, dim) as it is."""
    if output.ndim == 3:
        return output[:, 0]
    return output.mean((2, 3)) if output.ndim == 4 else output


def _require_none(keys: Collection[str], problem: str) -> None:
    if keys:
        raise ValueError(f"{problem} {len(keys)} of the weights, such as {min(keys)}")
