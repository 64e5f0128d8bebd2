"""A ViT-L/16 with random weights, saved as timm saves a model."""

import json
from pathlib import Path

import timm
import torch
from safetensors.torch import save_file

ARCHITECTURE = "vit_large_patch16_224"


def write_random_vit(folder: Path) -> Path:
    torch.manual_seed(0)
    model = timm.create_model(ARCHITECTURE, num_classes=0)
    folder.mkdir(parents=True, exist_ok=True)
    save_file(model.state_dict(), folder / "model.safetensors")
    normalisation = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
    config = {"architecture": ARCHITECTURE, "num_classes": 0, "pretrained_cfg": normalisation}
    (folder / "config.json").write_text(json.dumps(config))
    return folder
