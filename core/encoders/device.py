"""Which device encodes, at what precision, and about how fast."""

import statistics
import time

import torch
from torch.nn import functional

_ENCODER_SHARE = 0.75
"""The part of the probe's speed that a whole encoder reaches, measured on a CPU."""


def best_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def precision(device: str, *, exact: bool) -> str:
    return "float16" if device == "cuda" and not exact else "float32"


@torch.inference_mode()
def measure_gflops(device: str) -> float:
    """Divided by an encoder's `gflops`, an estimate of its patches per second."""
    # The two layers in which a transformer spends most of its time; a GPU needs more to be busy.
    rows, width = (1024, 384) if device == "cpu" else (8192, 768)
    dtype = getattr(torch, precision(device, exact=False))
    tokens = torch.full((rows, width), 0.1, device=device, dtype=dtype)
    up = torch.full((4 * width, width), 0.01, device=device, dtype=dtype)
    down = up.T.contiguous()

    def seconds() -> float:
        start = time.perf_counter()
        # Reading a value back waits for a GPU to finish.
        functional.linear(functional.gelu(functional.linear(tokens, up)), down)[0, 0].item()
        return time.perf_counter() - start

    seconds()
    times = [seconds()]
    while sum(times) < 0.1:
        times.append(seconds())
    return _ENCODER_SHARE * 16 * rows * width**2 / statistics.median(times) / 1e9
