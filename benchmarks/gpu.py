"""`python -m benchmarks.gpu`: the encoder alone, where only torch, timm and tifffile are installed.

A ViT-L with random weights reads the uncompressed tiles of a generated TIFF.
"""

import itertools
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile
import timm
import torch

from benchmarks.random_vit import write_random_vit
from core.encoders import cuda
from core.encoders.device import best_device
from core.encoders.runtime import Encoder
from core.encoders.weights import fetch


def main() -> None:
    device = best_device()
    count = 8192 if device == "cuda" else 8
    with tempfile.TemporaryDirectory() as scratch:
        folder, path = write_random_vit(Path(scratch, "vit")), Path(scratch, "tiles.tif")
        tiles = np.random.default_rng(0).integers(0, 256, (count, 224, 224, 3), np.uint8)
        tifffile.imwrite(path, tiles, photometric="rgb", bigtiff=True)
        tiles = tifffile.memmap(path, mode="r")
        rates = {"plain loop": _per_s(_plain(folder, device), tiles)}
        encoder = Encoder(fetch(str(folder), download=False), device=device)
        rates["Morphoscope"] = _per_s(_ours(encoder), tiles)
        if device == "cuda":
            cuda.COMPILE_AFTER_S = 0
            rates["Morphoscope, once compiled"] = _per_s(_ours(encoder), tiles)
        del tiles
    print(torch.cuda.get_device_name() if device == "cuda" else device, file=sys.stderr)
    for name, rate in rates.items():
        print(f"{name}: {rate:,.1f} patches/s, {rate / rates['plain loop']:.2f}×")


def _per_s(encode, tiles: np.ndarray) -> float:
    encode(tiles[: max(1, len(tiles) // 16)])
    started = time.perf_counter()
    encode(tiles)
    return len(tiles) / (time.perf_counter() - started)


def _plain(folder: Path, device: str):
    model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval().to(device)

    @torch.inference_mode()
    def encode(tiles: np.ndarray) -> None:
        for start in range(0, len(tiles), 128):
            pixels = torch.tensor(tiles[start : start + 128]).permute(0, 3, 1, 2) / 127.5 - 1
            with torch.autocast("cuda", enabled=device == "cuda"):
                model(pixels.to(device)).cpu()

    return encode


def _ours(encoder: Encoder):
    def encode(tiles: np.ndarray) -> None:
        size = encoder.batch_size
        started = (encoder.start(tiles[at : at + size]) for at in range(0, len(tiles), size))
        for result, _ in itertools.pairwise(itertools.chain(started, [None])):
            result()

    return encode


if __name__ == "__main__":
    main()
