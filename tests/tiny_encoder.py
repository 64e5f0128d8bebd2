"""A very small encoder in timm's layout, whose features are a patch's colour and texture."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

DIM = 32
SIDE = 16
COLOURS = slice(0, 6)
WAVES = slice(6, 30)
# Two large constant channels fix each token's spread, which makes layer norm close to linear.
ANCHOR = 40.0


def write_tiny_encoder(folder):
    """A one-block ViT with attention switched off. Writing it needs no torch."""
    rng = np.random.default_rng(0)
    filters = np.zeros((DIM, 3, SIDE, SIDE))
    colours = np.vstack([np.eye(3), np.eye(3) - np.roll(np.eye(3), 1, axis=1)])
    filters[COLOURS] = colours[:, :, None, None] / SIDE**2
    y, x = np.mgrid[:SIDE, :SIDE] / SIDE
    directions = [(1, 0), (0, 1), (1, 1), (1, -1)]
    cycles = [(k * across, k * down) for k in (1, 2, 3, 4, 6, 8) for across, down in directions]
    for channel, (across, down) in enumerate(cycles, WAVES.start):
        phase = rng.uniform(0.3, 0.7)
        filters[channel] = 2 * np.cos(2 * np.pi * (across * x + down * y) + phase) / SIDE**2

    # gelu(w) + gelu(-w) is about |w|: it outlasts the mean over tokens, where w itself cancels.
    waves = np.zeros((DIM, DIM))
    waves[WAVES, WAVES] = np.eye(WAVES.stop - WAVES.start)
    gain = 20
    undo_norm = np.r_[np.full(DIM - 2, ANCHOR * np.sqrt(2 / DIM)), 0, 0]
    weights = {
        "pos_embed": np.zeros((1, (224 // SIDE) ** 2, DIM)),
        "patch_embed.proj.weight": filters,
        "patch_embed.proj.bias": np.r_[np.zeros(DIM - 2), ANCHOR, -ANCHOR],
    }
    for layer, weight in {
        "blocks.0.norm1": np.ones(DIM),
        "blocks.0.attn.qkv": np.zeros((3 * DIM, DIM)),
        "blocks.0.attn.proj": np.zeros((DIM, DIM)),
        "blocks.0.norm2": undo_norm,
        "blocks.0.mlp.fc1": np.vstack([waves, -waves]) * gain,
        "blocks.0.mlp.fc2": np.hstack([waves, waves]) / gain,
        "fc_norm": undo_norm + np.r_[np.zeros(DIM - 2), 0.01, 0.01],
    }.items():
        weights |= {f"{layer}.weight": weight, f"{layer}.bias": np.zeros(len(weight))}

    config = {
        "architecture": "vit_tiny_patch16_224",
        "model_args": {
            "embed_dim": DIM,
            "depth": 1,
            "num_heads": 1,
            "mlp_ratio": 2,
            "class_token": False,
            "global_pool": "avg",
        },
        "num_classes": 0,
        "pretrained_cfg": {"mean": [0.7, 0.55, 0.7], "std": [0.25, 0.25, 0.25]},
    }
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file(
        {key: np.ascontiguousarray(value, np.float32) for key, value in weights.items()},
        folder / "model.safetensors",
    )
    return folder
