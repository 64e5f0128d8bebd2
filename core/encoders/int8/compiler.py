"""From a float32 network to an 8-bit graph, and the check of one against the other."""

from collections.abc import Callable

import numpy as np
import torch

from core.encoders.int8.compiled import Compiled
from core.encoders.int8.layers import Signal, Unsupported, per_channel
from core.encoders.int8.library import op, ov
from core.encoders.int8.resnet_graph import resnet_graph
from core.encoders.int8.samples import sample_patches
from core.encoders.int8.transformer import Transformer
from core.encoders.int8.transformer_graph import transformer_graph
from core.encoders.networks import Network
from core.errors import StorageError
from core.recipe import PATCH_PX

DIRECTIONS = 6
MAX_ERROR = 0.045
"""Of `error`. At about this, 2% of patches change their prototype."""
_MISMATCHES = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    RuntimeError,
    StopIteration,
    TypeError,
    ValueError,
)
"""How reading a network of another shape can fail."""


@torch.inference_mode()
def compile_network(network: Network, into: Compiled, report: Callable[[int, int], None]) -> None:
    """The graph takes one uint8 patch, (1, 224, 224, 3). Raises `Unsupported`."""
    patch = op.parameter([1, PATCH_PX, PATCH_PX, 3], np.uint8)
    mean, std = (255 * torch.tensor(values).float() for values in (network.mean, network.std))
    node = op.transpose(op.convert(patch, np.float32), [0, 3, 1, 2])
    node = op.multiply(op.subtract(node, per_channel(mean)), per_channel(1 / std))
    is_resnet = hasattr(network.module, "layer4")
    # A ResNet's last layers see only 49 places of each patch.
    samples = (torch.from_numpy(sample_patches(48 if is_resnet else 24)) - mean) / std
    pixels = Signal(node, samples.permute(0, 3, 1, 2))
    try:
        if is_resnet:
            features = resnet_graph(network.module, pixels, report)
        else:
            features = transformer_graph(Transformer(network), pixels, report)
        # A network that only looks like these, with another activation say, is found out here.
        wanted = network.features(pixels.samples[:2])
        torch.testing.assert_close(
            features.samples[:2], wanted, rtol=0, atol=1e-3 * float(wanted.abs().max())
        )
    except _MISMATCHES as mismatch:
        raise Unsupported from mismatch
    into.clear()
    try:
        ov.serialize(ov.Model([features.node], [patch]), into.graph, into.weights)
    except RuntimeError as failure:
        raise StorageError(
            f"The compiled encoder cannot be saved in {into.folder}. Free some disk space."
        ) from failure


def error(features: np.ndarray, exact: np.ndarray) -> float:
    """As a part of the patches' spread, along the directions in which they differ most.

    Those directions are what tells prototypes apart. Both are (n, dim).
    """
    scale = exact.std(0) + 1e-3 * exact.std(0).mean() + 1e-30
    centred = (exact - exact.mean(0)) / scale
    directions = np.linalg.svd(centred, full_matrices=False).Vh[:DIRECTIONS].T
    moved = ((features - exact) / scale) @ directions
    return float(np.linalg.norm(moved) / (np.linalg.norm(centred @ directions) + 1e-30))
