"""Which files make up an encoder, as timm and transformers save them."""

import json
from pathlib import Path
from typing import Any

from core.encoders.registry import EncoderSpec
from core.errors import EncoderError

CONFIG = "config.json"
PREPROCESSOR = "preprocessor_config.json"
CHECKPOINTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "best_ckpt.pth",
)
"""In transformers' order of preference; the last is RetCCL's."""


def read_settings(path: Path) -> dict[str, Any]:
    """An absent file holds no settings."""
    if not path.is_file():
        return {}
    try:
        settings = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise EncoderError(f"{path} cannot be read ({error}). Get a fresh copy of it.") from error
    if not isinstance(settings, dict):
        raise EncoderError(f"{path} does not hold a model's settings. Get a fresh copy of it.")
    return settings


def is_timm(config: dict[str, Any]) -> bool:
    return "architecture" in config


def needs_preprocessor(spec: EncoderSpec | None, config: dict[str, Any]) -> bool:
    """Whether the normalisation is to be found in the preprocessor's file and nowhere else."""
    return spec is None and not is_timm(config)


def shard_names(index: Path) -> list[str]:
    """The files that a split checkpoint's index points to; none for a whole checkpoint."""
    if index.suffix != ".json":
        return []
    return sorted({Path(name).name for name in read_settings(index).get("weight_map", {}).values()})


def checkpoint_files(path: Path) -> list[Path]:
    """The checkpoint at or in `path`, followed by its shards; empty if any is missing."""
    if path.is_file():
        return [path]
    for name in CHECKPOINTS:
        if (path / name).is_file():
            files = [path / name, *(path / shard for shard in shard_names(path / name))]
            return files if all(file.is_file() for file in files) else []
    return []
