"""A vision transformer's graph: its linear layers in 8 bits, and the rest in float32."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.special import ndtr
from torch import Tensor
from torch.nn import functional

from core.encoders.int8.layers import (
    Node,
    Signal,
    byte_convolution,
    constant,
    float_convolution,
    to_bytes,
)
from core.encoders.int8.library import op
from core.encoders.int8.rounding import Rounded, round_layer, with_headroom
from core.encoders.int8.transformer import Affine, Block, Transformer

GELU_REACH = 3.8
NORMED_DEVIATIONS = 4.2
HIDDEN_ROOM = 1.5
EXACT_BLOCKS = 5
"""In these last blocks, an unrounded class token runs beside the rounded tokens."""


def transformer_graph(
    transformer: Transformer, pixels: Signal, report: Callable[[int, int], None]
) -> Signal:
    """Normalised (n, 3, 224, 224) -> (n, dim). Tokens are (n, tokens, width) throughout."""
    tokens, last = _embed(transformer, pixels), len(transformer) - 1
    with_mean = transformer.dimensions == 2 * len(transformer.rotation)
    exact_from = max(0, len(transformer) - EXACT_BLOCKS)
    for index in range(last + 1):
        report(index, last + 1)
        block = transformer.block(index)
        if index <= exact_from:
            first = _rows(tokens, 0, 1)
        normed = _normed(tokens, block.epsilon)
        if index >= exact_from:
            first = _class_token(block, first, normed)
        if index < last or with_mean:
            # The first block's attention is cheap to leave exact, and its rounding matters most.
            tokens = _plus(tokens, _attend(block, normed, exact_mix=index == 0))
            tokens = _plus(tokens, _feed(block, _normed(tokens, block.epsilon)))
    norm = transformer.norm
    pooled = _normed(first, norm.eps)
    if with_mean:
        count = tokens.samples.shape[1]
        image = _rows(_normed(tokens, norm.eps), count - _grid(transformer, pixels), count)
        pooled = Signal(
            op.concat([pooled.node, op.reduce_mean(image.node, [1], True)], 1),
            torch.cat([pooled.samples, image.samples.mean(1, keepdim=True)], 1),
        )
    features = _exact(pooled, (norm.weight[:, None] * transformer.rotation.T, norm.bias))
    return Signal(op.reshape(features.node, [1, -1], False), features.samples.flatten(1))


def _grid(transformer: Transformer, pixels: Signal) -> int:
    return (pixels.samples.shape[-1] // transformer.embedding.shape[-1]) ** 2


def _embed(transformer: Transformer, pixels: Signal) -> Signal:
    weight, offsets = transformer.embedding, transformer.offsets
    side, prefix = weight.shape[-1], len(offsets) - _grid(transformer, pixels)
    node = _as_tokens(float_convolution(pixels.node, weight, torch.zeros(len(weight)), side, 0))
    node = op.concat([constant(torch.zeros(1, prefix, len(weight))), node], 1)
    samples = functional.conv2d(pixels.samples, weight, stride=side).flatten(2).mT
    samples = functional.pad(samples, (0, 0, prefix, 0))
    return Signal(op.add(node, constant(offsets[None])), samples + offsets)


def _attend(block: Block, normed: Signal, *, exact_mix: bool) -> Signal:
    layer, node = _quantised_normed(normed, block.qkv)
    width = len(layer.bias) // 3
    queries, keys, values = (
        _as_tokens(byte_convolution(node, layer, part=slice(start, start + width)))
        for start in (0, width, 2 * width)
    )
    parts, split = (queries, keys, values), [1, -1, block.heads, width // block.heads]
    heads = [op.transpose(op.reshape(part, split, False), [0, 2, 1, 3]) for part in parts]
    node = op.transpose(op.scaled_dot_product_attention(*heads), [0, 2, 1, 3])
    node = op.reshape(node, [1, -1, width], False)

    qkv = functional.linear(normed.samples, *block.qkv)
    samples = _attention(qkv, block.heads)
    if exact_mix:
        return _exact(Signal(node, samples), block.mix)
    # Other tissue may attend to other tokens, but gets no more than an average of their values.
    low, high = qkv[..., 2 * width :].flatten(0, 1).aminmax(dim=0)
    layer = _rounded(block.mix, samples, low, high)
    node = _token_bytes(node, layer)
    return Signal(_as_tokens(byte_convolution(node, layer)), functional.linear(samples, *block.mix))


def _attention(qkv: Tensor, heads: int) -> Tensor:
    parts = qkv.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    return functional.scaled_dot_product_attention(*parts).transpose(1, 2).flatten(2)


def _feed(block: Block, normed: Signal) -> Signal:
    layer, node = _quantised_normed(normed, block.up)
    hidden = _activate(
        block,
        lambda part: byte_convolution(node, layer, part=part),
        functional.linear(normed.samples, *block.up),
    )
    span = with_headroom(hidden.samples.flatten(0, 1), HIDDEN_ROOM)
    layer = _rounded(block.down, hidden.samples, *span)
    node = to_bytes(hidden.node, layer)
    samples = functional.linear(hidden.samples, *block.down)
    return Signal(_as_tokens(byte_convolution(node, layer)), samples)


def _activate(block: Block, outputs: Callable[[slice], Node], samples: Tensor) -> Signal:
    width = block.down[0].shape[1]
    if samples.shape[-1] == width:
        return Signal(_gelu(outputs(slice(None))), functional.gelu(samples))
    node = op.multiply(op.swish(outputs(slice(width))), outputs(slice(width, None)))
    return Signal(node, functional.silu(samples[..., :width]) * samples[..., width:])


def _class_token(block: Block, token: Signal, normed: Signal) -> Signal:
    """A block for the class token alone, unrounded.

    With one query, no token's key or value is needed: the query goes through the keys' weights,
    and the attended mean of the tokens through the values'.
    """
    (to_query, to_key, to_value), (query_bias, _, value_bias) = (x.chunk(3) for x in block.qkv)
    to_key, to_value = (x.unflatten(0, (block.heads, -1)) for x in (to_key, to_value))
    to_key = to_key * to_key.shape[1] ** -0.5
    query = _exact(_normed(token, block.epsilon), (to_query, query_bias))
    apart, together = [block.heads, 1, -1], [1, block.heads, -1]
    node = op.matmul(op.reshape(query.node, apart, False), constant(to_key), False, False)
    node = op.softmax(op.matmul(op.reshape(node, together, False), normed.node, False, True), 2)
    node = op.reshape(op.matmul(node, normed.node, False, False), apart, False)
    node = op.reshape(op.matmul(node, constant(to_value), False, True), [1, 1, -1], False)
    asked = torch.einsum("nhk,hkw->nhw", query.samples.view(-1, *to_key.shape[:2]), to_key)
    seen = (asked @ normed.samples.mT).softmax(2) @ normed.samples
    samples = torch.einsum("nhw,hkw->nhk", seen, to_value).flatten(1)[:, None]
    attended = Signal(op.add(node, constant(value_bias)), samples + value_bias)

    token = _plus(token, _exact(attended, block.mix))
    normed, (weight, bias) = _normed(token, block.epsilon), block.up
    hidden = _activate(
        block,
        lambda part: _exact(normed, (weight[part], bias[part])).node,
        functional.linear(normed.samples, weight, bias),
    )
    return _plus(token, _exact(hidden, block.down))


def _quantised_normed(normed: Signal, affine: Affine) -> tuple[Rounded, Node]:
    rows = normed.samples.flatten(0, 1)
    # After the rotation every channel is close to normal, and all are about as wide.
    middle, reach = rows.mean(0), NORMED_DEVIATIONS * rows.var(0).mean().sqrt()
    first = normed.samples[:, 0]
    low = torch.minimum(middle - reach, first.amin(0) - reach / 8)
    high = torch.maximum(middle + reach, first.amax(0) + reach / 8)
    layer = _rounded(affine, normed.samples, low, high)
    return layer, _token_bytes(normed.node, layer)


def _rounded(affine: Affine, tokens: Tensor, low: Tensor, high: Tensor) -> Rounded:
    """An error that many tokens share does not average out, nor does the class token's."""
    rows = tokens.flatten(0, 1)
    own = tokens - rows.mean(0)
    lines = own[:, 1:].unfold(1, 16, 16).mean(-1).flatten(0, 1)
    stressed = torch.cat([8 * own.mean(1), 3 * lines, 3 * own[:, 0]])
    weight, bias = affine
    return round_layer(weight[:, None], bias, rows[:, None], (low, high), stressed[:, None])


def _exact(tokens: Signal, affine: Affine) -> Signal:
    node = op.add(op.matmul(tokens.node, constant(affine[0]), False, True), constant(affine[1]))
    return Signal(node, functional.linear(tokens.samples, *affine))


def _normed(tokens: Signal, epsilon: float) -> Signal:
    samples = functional.layer_norm(tokens.samples, tokens.samples.shape[-1:], eps=epsilon)
    return Signal(op.mvn(tokens.node, [2], True, epsilon, "inside_sqrt"), samples)


def _plus(one: Signal, other: Signal) -> Signal:
    return Signal(op.add(one.node, other.node), one.samples + other.samples)


def _rows(tokens: Signal, start: int, stop: int) -> Signal:
    return Signal(op.slice(tokens.node, [start], [stop], [1], [1]), tokens.samples[:, start:stop])


def _token_bytes(node: Node, layer: Rounded) -> Node:
    """As an image: on AVX2, OpenVINO's 8-bit convolution is twice as fast as its matrix product."""
    _, count, width = node.output(0).shape
    # Rounding that directly follows a norm is fused with it, and then goes along the wrong axis.
    node = to_bytes(op.reshape(node, [count, width], False), layer)
    return op.transpose(op.reshape(node, [1, 1, count, width], False), [0, 3, 1, 2])


def _gelu(node: Node) -> Node:
    """By a polynomial, in half the time of OpenVINO's."""
    x = np.linspace(0, GELU_REACH, 200)
    weights = np.r_[x[:-1] + 0.5, 1e4][:, None]
    powers, wanted = x[:, None] ** np.arange(13, 0, -2), ndtr(x)[:, None] - 0.5
    wanted[-1] = 0.5
    first, *rest = np.linalg.lstsq(weights * powers, weights * wanted)[0].astype(np.float32)
    near = op.clamp(node, -GELU_REACH, GELU_REACH)
    square, total = op.multiply(near, near), first
    for coefficient in rest:
        total = op.add(op.multiply(square, total), coefficient)
    return op.multiply(node, op.add(op.multiply(total, near), np.float32(0.5)))


def _as_tokens(node: Node) -> Node:
    width = node.output(0).shape[1]
    return op.reshape(op.transpose(node, [0, 2, 3, 1]), [1, -1, width], False)
