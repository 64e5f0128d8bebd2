"""Turns patches into features, in torch."""

from collections.abc import Callable
from contextlib import nullcontext

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from core.encoders.cuda import Pipeline
from core.encoders.device import precision
from core.encoders.half import prepare_for_half
from core.encoders.networks import load_network
from core.encoders.registry import resolve
from core.encoders.weights import Weights
from core.errors import EncoderError
from core.recipe import PATCH_PX

_BATCH_SIZES = {"cpu": 8, "mps": 32, "cuda": 128}
# Only CUDA has an exception type for it. These are its words, MPS's, and the CPU allocator's.
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "not enough memory")


class Encoder:
    def __init__(self, weights: Weights, *, device: str, exact: bool = False) -> None:
        source = resolve(weights.name)
        self.precision = precision(device, exact=exact)
        self.batch_size = _BATCH_SIZES[device]
        self._device = device
        self._title = source.title
        self._pipeline = None
        if device == "cuda":
            self._pipeline = Pipeline(self._forward, may_compile=not exact)
        try:
            self.network = load_network(weights.path, source.spec)
            module = self.network.module.float().eval()
            if self.precision == "float16":
                prepare_for_half(module)
            module.to(device)
            self._mean, self._std = (
                255 * torch.tensor(values, dtype=torch.float32, device=device).view(-1, 1, 1)
                for values in (self.network.mean, self.network.std)
            )
        # Someone else's files and settings fail inside the libraries with any type of error.
        except Exception as error:
            raise EncoderError(self._explain_loading(weights, error)) from error

    def start(self, patches: NDArray[np.uint8]) -> Callable[[], NDArray[np.float32]]:
        """Begins `encode`; calling the result waits for it. Start the next batch before waiting."""
        if patches.dtype != np.uint8 or patches.shape[1:] != (PATCH_PX, PATCH_PX, 3):
            raise ValueError(
                f"Expected uint8 (n, 224, 224, 3), not {patches.dtype} {patches.shape}"
            )
        if not len(patches):
            blank = self.start(np.zeros((1, *patches.shape[1:]), np.uint8))
            return lambda: blank()[:0]
        parts, done = [], 0
        while done < len(patches):
            batch = patches[done : done + self.batch_size]
            try:
                parts.append(self._start_batch(batch))
                done += len(batch)
            except (RuntimeError, MemoryError, ValueError, TypeError, AssertionError) as error:
                if not _is_out_of_memory(error):
                    raise EncoderError(
                        f"{self._title} cannot encode a {PATCH_PX} px RGB patch "
                        f"({_briefly(error)}). Choose another encoder."
                    ) from error
                if self.batch_size == 1:
                    raise EncoderError(self._explain_memory()) from error
                self.batch_size //= 2
        return lambda: self._finite(np.concatenate([part() for part in parts]))

    def encode(self, patches: NDArray[np.uint8]) -> NDArray[np.float32]:
        """(n, 224, 224, 3) RGB -> (n, dim)."""
        return self.start(patches)()

    def _finite(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        if not np.isfinite(features).all():
            remedy = "Use --exact" if self.precision == "float16" else "Get a fresh copy of it"
            raise EncoderError(
                f"{self._title} gave features that are not finite numbers in {self.precision}. "
                f"{remedy}, or choose another encoder."
            )
        return features

    @torch.inference_mode()
    def _start_batch(self, batch: NDArray[np.uint8]) -> Callable[[], NDArray[np.float32]]:
        if self._pipeline:
            return self._pipeline.start(batch, self.batch_size)
        # torch wants the bytes writable.
        pixels = torch.from_numpy(np.require(batch, requirements=["C", "W"])).to(self._device)
        return self._forward(pixels).cpu().numpy

    def _forward(self, pixels: Tensor) -> Tensor:
        """Bytes travel to the device, a quarter of the size of floats, and are normalised there."""
        pixels = (pixels.permute(0, 3, 1, 2).float() - self._mean) / self._std
        # timm and transformers both use torch's fused attention, which is fastest in float16.
        with (
            torch.autocast("cuda", torch.float16) if self.precision == "float16" else nullcontext()
        ):
            features = self.network.features(pixels)
        # A class token is a view that would keep all the other tokens alive.
        return features.float().contiguous()

    def _explain_loading(self, weights: Weights, error: Exception) -> str:
        if _is_out_of_memory(error):
            return self._explain_memory()
        if "weights_only" in str(error):
            cause = "the checkpoint is damaged, or holds more than plain weights"
        elif "trust_remote_code" in str(error):
            cause = "it needs Python code of its own, which is never run"
        else:
            cause = _briefly(error)
        return (
            f"The encoder in {weights.path} cannot be loaded: {cause}. "
            "Get a fresh copy of its files, or choose another encoder."
        )

    def _explain_memory(self) -> str:
        return (
            f"{self._title} does not fit in the {self._device.upper()} memory that is free. "
            "Close other programs, or choose a smaller encoder."
        )


def _is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        words in str(error) for words in _OUT_OF_MEMORY
    )


def _briefly(error: Exception) -> str:
    return " ".join(str(error).split())[:200].rstrip(".") or type(error).__name__
