"""Builds a timm or transformers network from its files. Each library is imported when needed."""

import inspect
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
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

# timm's factory takes these as orders to read files or download, not as part of a network.
_LOADING_ARGUMENTS = {"checkpoint_path", "pretrained", "pretrained_cfg", "pretrained_cfg_overlay"}


@dataclass(frozen=True, slots=True)
class Network:
    module: nn.Module
    features: Callable[[Tensor], Tensor]
    """Normalised (n, 3, 224, 224) -> (n, dim)."""
    mean: Sequence[float]
    std: Sequence[float]


def load_network(path: Path, spec: EncoderSpec | None) -> Network:
    config = read_settings(path / CONFIG)
    if is_timm(config) or (spec and spec.architecture and not config):
        network = _load_timm(path, config, spec)
    else:
        network = _load_transformers(path)
    if spec and spec.mean and spec.std:
        return Network(network.module, network.features, spec.mean, spec.std)
    return network


def build_timm(config: dict[str, Any], spec: EncoderSpec | None) -> Any:
    """Untrained and headless. What the saved `config` says overrides the registry."""
    import timm

    arguments = {**(spec.arguments if spec else {}), **config.get("model_args", {})}
    arguments = {key: value for key, value in arguments.items() if key not in _LOADING_ARGUMENTS}
    if spec and spec.swiglu:
        arguments |= {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": nn.SiLU}
    architecture = config.get("architecture") or (spec and spec.architecture)
    if not timm.is_model(architecture) or ":" in architecture:
        raise ValueError(f"timm {timm.__version__} has no network called {architecture}")
    # A tag such as `.dino` may select the input size, which the saved settings also record.
    saved = config.get("pretrained_cfg", config)
    sizing = {key: saved[key] for key in ("input_size", "fixed_input_size") if key in saved}
    return timm.create_model(
        architecture,
        pretrained_cfg_overlay=None if spec else sizing,
        **arguments | {"num_classes": 0},
    )


def _load_timm(path: Path, config: dict[str, Any], spec: EncoderSpec | None) -> Network:
    # Drawing a billion random weights only to replace them is slow. Only registered networks can
    # skip it: others may compute tables on construction that no checkpoint holds.
    with torch.device("meta") if spec else nullcontext():
        model = build_timm(config, spec)
    missing, unexpected = model.load_state_dict(_read_checkpoint(path), strict=False, assign=True)
    heads = model.pretrained_cfg.get("classifier") or ()
    heads = tuple(f"{head}." for head in ([heads] if isinstance(heads, str) else heads))
    _require_none(missing, "the checkpoint lacks")
    # A weight with no place, such as a layer scale, means that the wrong network was built.
    _require_none(
        [key for key in unexpected if not key.startswith(heads)], "the network has no place for"
    )
    side_px = _timm_side_px(model)

    def features(pixels: Tensor) -> Tensor:
        if side_px != PATCH_PX:
            pixels = nn.functional.interpolate(pixels, side_px, mode="bicubic", antialias=True)
        if spec and spec.with_token_mean:
            tokens = model.forward_features(pixels).float()
            return torch.cat([tokens[:, 0], tokens[:, model.num_prefix_tokens :].mean(1)], dim=1)
        return _pool(model(pixels))

    saved = model.pretrained_cfg | config.get("pretrained_cfg", config)
    return Network(model, features, saved["mean"], saved["std"])


def _timm_side_px(model: Any) -> int:
    """The patch is resized, never cropped, for a network that accepts one size only."""
    if getattr(model, "dynamic_img_size", False) or not model.pretrained_cfg.get(
        "fixed_input_size"
    ):
        return PATCH_PX
    built_for = getattr(getattr(model, "patch_embed", None), "img_size", None)
    return (built_for or model.pretrained_cfg["input_size"])[-1]


def _read_checkpoint(path: Path) -> dict[str, Tensor]:
    state: dict[str, Tensor] = {}
    for file in checkpoint_files(path):
        if file.suffix == ".safetensors":
            state |= load_file(file)
        elif file.suffix != ".json":
            state |= torch.load(file, map_location="cpu", weights_only=True)
    return state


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
