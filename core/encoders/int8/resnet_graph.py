"""A timm ResNet's graph: 8-bit convolutions, except where rounding does most harm."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from core.encoders.int8.layers import (
    Signal,
    Unsupported,
    byte_convolution,
    float_convolution,
    to_bytes,
)
from core.encoders.int8.library import op
from core.encoders.int8.rounding import round_layer, with_headroom

MAX_ROWS = 8192
ROOM, LATE_ROOM = 1.3, 2.6


def resnet_graph(resnet: Any, pixels: Signal, report: Callable[[int, int], None]) -> Signal:
    """Normalised (n, 3, 224, 224) -> (n, dim)."""
    stem = _relu(_convolve(pixels, resnet.conv1, resnet.bn1, None))
    node = op.max_pool(stem.node, [2, 2], [1, 1], [1, 1], [1, 1], [3, 3]).output(0)
    image = Signal(node, functional.max_pool2d(stem.samples, 3, 2, 1))
    blocks = [*resnet.layer1, *resnet.layer2, *resnet.layer3, *resnet.layer4]
    for index, block in enumerate(blocks):
        report(index, len(blocks))
        # Rounding does most harm in the first stage and the shortcuts. Later it does little, but
        # some real tissue drives those layers to many times what the samples do, and the last
        # stage's sums beyond any room.
        room = None if block in resnet.layer1 else LATE_ROOM if index > len(blocks) / 2 else ROOM
        first_room = None if block in resnet.layer4 else room
        branch = _relu(_convolve(image, block.conv1, block.bn1, first_room))
        branch = _convolve(branch, block.conv2, block.bn2, room)
        if hasattr(block, "conv3"):
            branch = _convolve(_relu(branch), block.conv3, block.bn3, room)
        if block.downsample:
            image = _convolve(image, block.downsample[0], block.downsample[1], None)
        image = _relu(Signal(op.add(branch.node, image.node), branch.samples + image.samples))
    return Signal(op.reduce_mean(image.node, [2, 3]), image.samples.mean((2, 3)))


def _convolve(image: Signal, convolution: Any, norm: Any, room: float | None) -> Signal:
    """Rounded up to `room` times the samples' greatest, or in float32 for None.

    What is rounded has been through a ReLU, so zero is its least value and its padding.
    """
    if not (type(convolution) is nn.Conv2d and convolution.groups == 1):
        raise Unsupported
    fused: Any = fuse_conv_bn_eval(convolution, norm)
    side, stride = fused.kernel_size[0], fused.stride[0]
    if room is None:
        node = float_convolution(image.node, fused.weight, fused.bias, stride, side // 2)
        return Signal(node, fused(image.samples))
    high = with_headroom(image.samples.amax((2, 3)), room)[1]
    weight = fused.weight.flatten(2).transpose(1, 2)
    rows, stressed = _windows(image.samples, side), _shared(image.samples, side)
    layer = round_layer(weight, fused.bias, rows, (0 * high, high), stressed)
    node = byte_convolution(to_bytes(image.node, layer), layer, stride=stride)
    return Signal(node, fused(image.samples))


def _windows(images: Tensor, side: int) -> Tensor:
    """(n, channels, height, width) -> some of its windows, (rows, side * side, channels)."""
    padded = functional.pad(images, [side // 2] * 4)
    windows = padded.unfold(2, side, 1).unfold(3, side, 1).permute(0, 2, 3, 4, 5, 1)
    places = torch.randperm(windows.shape[:3].numel(), generator=torch.Generator().manual_seed(0))
    return windows[torch.unravel_index(places[:MAX_ROWS], windows.shape[:3])].flatten(1, 2)


def _shared(images: Tensor, side: int) -> Tensor:
    """Rows for what a whole image, or a part of it, has in common. That does not average out."""
    own = images - images.mean((0, 2, 3), keepdim=True)
    parts = functional.avg_pool2d(own, max(2, own.shape[-1] // 4)).permute(0, 2, 3, 1).flatten(0, 2)
    return torch.cat([12 * own.mean((2, 3)), 4 * parts])[:, None].expand(-1, side * side, -1)


def _relu(image: Signal) -> Signal:
    return Signal(op.relu(image.node), image.samples.relu())
