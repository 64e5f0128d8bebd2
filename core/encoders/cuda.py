"""Keeps a GPU busy: copies overlap with computing, and a long run compiles the network."""

import logging
import time
from collections.abc import Callable
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor

COMPILE_AFTER_S = 60
"""Of encoding. Compiling takes about as long, so a short run never pays for it."""

Forward = Callable[[Tensor], Tensor]


class Pipeline:
    def __init__(self, forward: Forward, *, may_compile: bool) -> None:
        """`forward` takes uint8 patches that are on the GPU."""
        self._plain = self._forward = forward
        self._may_compile = may_compile and find_spec("triton") is not None
        self._busy_s = 0.0
        self._copying = torch.cuda.Stream()

    def start(self, batch: np.ndarray, size: int) -> Callable[[], np.ndarray]:
        """Pads to `size`: with one shape, every patch meets the same kernels, compiled once."""
        started = time.perf_counter()
        # torch keeps a pinned block until the copies from it are done, and then uses it again.
        pinned = torch.empty((size, *batch.shape[1:]), dtype=torch.uint8, pin_memory=True)
        pinned.numpy()[: len(batch)], pinned.numpy()[len(batch) :] = batch, 0
        with torch.cuda.stream(self._copying):
            pixels = pinned.to("cuda", non_blocking=True)
        computing = torch.cuda.current_stream()
        computing.wait_stream(self._copying)
        pixels.record_stream(computing)
        features = self._run(pixels)[: len(batch)].to("cpu", non_blocking=True)
        done = computing.record_event()
        self._busy_s += time.perf_counter() - started

        def result() -> np.ndarray:
            started = time.perf_counter()
            done.synchronize()
            self._busy_s += time.perf_counter() - started
            return features.numpy().copy()

        return result

    def _run(self, pixels: Tensor) -> Tensor:
        if self._may_compile and self._busy_s > COMPILE_AFTER_S:
            self._may_compile, self._forward = False, torch.compile(self._plain, dynamic=False)
        try:
            return self._forward(pixels)
        except Exception as error:
            if self._forward is self._plain or isinstance(error, torch.OutOfMemoryError):
                raise
            # Compiling needs a C compiler and a recent GPU, and says so in many types of error.
            logging.getLogger(__name__).warning(
                "The encoder stays uncompiled: %s", str(error)[:200]
            )
            self._forward = self._plain
            return self._plain(pixels)
