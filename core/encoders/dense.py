"""A convolutional encoder without its pooling: a feature for every 32 px cell of an image."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from core.encoders.layout import CONFIG, read_settings
from core.encoders.networks import Network, load_network
from core.encoders.registry import resolve
from core.encoders.weights import Weights
from core.recipe import PATCH_PX

CELL_PX = 32
CELLS = PATCH_PX // CELL_PX
"""Along a patch's side. It is also how far the network may see, and how far the blur reaches."""
BLUR_SIGMA = 2.6
HALO = 2
"""Patches around a block: one for what the network sees, and one for the blur."""


class DenseEncoder:
    def __init__(self, network: Network, *, shift_px: int, device: str) -> None:
        self._module, self._shift_px, self._device = network.module, shift_px, device
        self._module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._mean, self._std = (
            255 * torch.tensor(values, dtype=torch.float32, device=device)
            for values in (network.mean, network.std)
        )

    @torch.inference_mode()
    def encode(self, image: np.ndarray, tick: Callable[[float], None]) -> np.ndarray:
        """RGB of whole patches, with the halo -> blurred features [rows, columns, dim] within it.

        A pass takes seconds, so `tick` is told the part that is done, and may raise to stop it.
        """
        shift = self._shift_px
        image = image[shift : image.shape[0] - shift, shift : image.shape[1] - shift]
        rows, columns = ((side + 2 * shift) // CELL_PX - 2 * CELLS for side in image.shape[:2])
        pixels = torch.from_numpy(image).to(self._device).float().sub_(self._mean).div_(self._std)
        layers = [one for one in self._module.modules() if isinstance(one, nn.Conv2d)]
        hooks = [
            layer.register_forward_pre_hook(lambda *_, place=place: tick(place / len(layers)))
            for place, layer in enumerate(layers)
        ]
        try:
            features = _unpooled(self._module, pixels.permute(2, 0, 1)[None])[0]
        finally:
            for hook in hooks:
                hook.remove()
        seen = features.permute(1, 2, 0)[CELLS : CELLS + rows, CELLS : CELLS + columns]
        # The blur commutes with a head's first, linear layer, so it is done once for all heads.
        return _blur(_blur(seen, 0), 1).cpu().numpy()


@lru_cache(maxsize=1)
def dense_encoder(weights: Weights, device: str) -> DenseEncoder | None:
    """None unless a patch's feature is the mean of 7 × 7 cells that see only what is near."""
    spec = resolve(weights.name).spec
    saved = read_settings(weights.path / CONFIG).get("architecture")
    architecture = spec.architecture if spec else saved
    # Only timm's networks have a common way to skip the pooling, and a ViT is too big to try.
    if not architecture or architecture.startswith("vit"):
        return None
    network = load_network(weights.path, spec)
    network.module.float().eval()
    shift_px = _shift_px(network)
    if shift_px is None:
        return None
    return DenseEncoder(network, shift_px=shift_px, device=device)


@torch.inference_mode()
def _shift_px(network: Network) -> int | None:
    """Padded strides centre each output on its cell's corner, which is half a cell off."""
    patch = torch.randn(1, 3, PATCH_PX, PATCH_PX, generator=torch.Generator().manual_seed(0))
    strip = torch.zeros(1, 3, CELL_PX, (2 * CELLS + 3) * CELL_PX)
    middle = CELLS + 1
    # NaN spreads to exactly the outputs that can see it.
    strip[..., middle * CELL_PX : (middle + 1) * CELL_PX] = torch.nan
    try:
        cells, pooled = _unpooled(network.module, patch), network.features(patch)
        if cells.shape != (*pooled.shape, CELLS, CELLS):
            return None
        reached = _unpooled(network.module, strip)[0, :, 0].isnan().any(0).nonzero()[:, 0] - middle
    except (AssertionError, RuntimeError):  # How networks of one input size refuse another.
        return None
    before, after = -int(reached.min()), int(reached.max())
    is_mean = torch.allclose(cells.mean((2, 3)), pooled, rtol=1e-3, atol=1e-4)
    if is_mean and after <= CELLS and after - before in (0, 1):
        return (after - before) * CELL_PX // 2
    return None


def _unpooled(module: nn.Module, pixels: Tensor) -> Tensor:
    return module.forward_features(pixels)  # type: ignore[operator]


def _blur(features: Tensor, axis: int) -> Tensor:
    """A Gaussian of 15 cells with no padding, so 7 cells go from each end."""
    weights = (torch.arange(-CELLS, CELLS + 1) / BLUR_SIGMA).square().div(-2).softmax(0)
    length = features.shape[axis] - 2 * CELLS
    blurred = torch.zeros_like(features.narrow(axis, 0, length))
    for start, weight in enumerate(weights.tolist()):
        blurred.add_(features.narrow(axis, start, length), alpha=weight)
    return blurred
