"""Layers that extend an OpenVINO graph, and carry sample patches through it in float32."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from core.encoders.int8.library import op
from core.encoders.int8.rounding import Rounded

Node = Any


class Unsupported(Exception):
    """The network is not of a kind that can be compiled."""


@dataclass(frozen=True, slots=True)
class Signal:
    node: Node
    """For one patch."""
    samples: Tensor
    """What it should be for each sample patch."""


def constant(values: Tensor) -> Node:
    return op.constant(np.ascontiguousarray(values.numpy()))


def per_channel(values: Tensor) -> Node:
    return constant(values.view(1, -1, 1, 1))


def to_bytes(node: Node, layer: Rounded) -> Node:
    """Unsigned, because on AVX2 OpenVINO halves the weights for signed inputs."""
    shape = (1, -1, 1, 1)[: len(node.shape)]
    ends = (constant(end.view(shape)) for end in (layer.low, layer.low + 255 * layer.step))
    return op.fake_quantize(node, *ends, np.float32(0), np.float32(255), 256)


def byte_convolution(
    node: Node, layer: Rounded, *, stride: int = 1, part: slice = slice(None)
) -> Node:
    """Of (1, inputs, height, width) from `to_bytes`, to `part` of the outputs. Pads with zeros."""
    side = round(layer.weight.shape[1] ** 0.5)
    kernel = layer.weight[part].transpose(1, 2).unflatten(2, (side, side))
    scale = constant(layer.scale[part].view(-1, 1, 1, 1))
    weight = op.multiply(op.convert(constant(kernel), np.float32), scale)
    pads = [side // 2] * 2
    product = op.convolution(node, weight, [stride] * 2, pads, pads, [1, 1])
    return op.add(product, per_channel(layer.bias[part]))


def float_convolution(node: Node, weight: Tensor, bias: Tensor, stride: int, pad: int) -> Node:
    product = op.convolution(node, constant(weight), [stride] * 2, [pad] * 2, [pad] * 2, [1, 1])
    return op.add(product, per_channel(bias))
