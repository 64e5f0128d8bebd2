"""Chooses the 8-bit steps of one layer's inputs and weights, from sample inputs."""

from dataclasses import dataclass

import torch
from torch import Tensor

MAX_WEIGHT = 127
SMALL_INPUT = 32
"""AVX2 adds the products of two neighbours in 16 bits, and saturates. So their weights' sum is
limited too, unless the inputs are mostly under this, as after an activation."""
MAX_COARSENING = 16
DAMPING = 0.01
_BLOCK = 64


@dataclass(frozen=True, slots=True)
class Rounded:
    """The layer is `scale * (weight @ round((x - low) / step)) + bias`, with x rounded to 0–255."""

    low: Tensor
    step: Tensor
    """Both (inputs,)."""
    weight: Tensor
    """(outputs, taps, inputs), int8."""
    scale: Tensor
    bias: Tensor


def round_layer(
    weight: Tensor,
    bias: Tensor,
    rows: Tensor,
    span: tuple[Tensor, Tensor],
    stressed: Tensor | None = None,
) -> Rounded:
    """`weight` is (outputs, taps, inputs), and `rows` (n, taps, inputs) are what it multiplies.

    `span` is the least and greatest of each input. `stressed` are more deviations from the mean
    row, on which the weights' error should be small.
    """
    (low, high), mean = span, rows.mean(0)
    deviations = rows - mean if stressed is None else torch.cat([rows - mean, stressed])
    finest = (high - low) / 255
    small = (mean - low).mean() < SMALL_INPUT * finest.mean()
    max_pair = 2 * MAX_WEIGHT if small else MAX_WEIGHT
    step = _steps(weight, deviations.square().mean((0, 1)), finest, max_pair)
    # A coarser step leaves room to spare, which goes where the input has its tails.
    below = ((mean.mean(0) - low) / (high - low).clamp_min(1e-20)).clamp(0, 1)
    low = torch.where(low == 0, low, low - below * (255 * step - (high - low)))
    # Zero stays exact: it is the padding, and what a unit at rest gives.
    low = (low / step).round() * step
    stepped = weight * step
    scale = _scales(stepped, max_pair)
    integers = _round_in_turn(
        stepped.flatten(1) / scale[:, None], (deviations / step).flatten(1), max_pair
    ).view_as(weight)
    # The mean output stays as it was.
    counted = ((rows - low) / step).round_().clamp_(0, 255).mean(0)
    bias = bias + (weight * mean).sum((1, 2)) - scale * (integers * counted).sum((1, 2))
    return Rounded(low, step, integers.to(torch.int8), scale, bias)


def with_headroom(rows: Tensor, room: float) -> tuple[Tensor, Tensor]:
    """The span of (n, inputs) activations. A unit that is quiet here may fire on other tissue."""
    low, high = rows.aminmax(dim=0)
    return room * low.clamp_max(low.median()), room * high.clamp_min(high.median())


def _steps(weight: Tensor, variance: Tensor, finest: Tensor, max_pair: int) -> Tensor:
    """A coarser step for an input makes its weights finer. These balance the two errors."""
    finest = finest.clamp_min(finest.max() * 1e-6 + 1e-20)
    strength = weight.square().mean((0, 1)).clamp_min(1e-24)
    balanced = (variance * _scales(weight * finest, max_pair).square().mean() / strength) ** 0.25
    return balanced.clamp(finest, MAX_COARSENING * finest)


def _scales(weight: Tensor, max_pair: int) -> Tensor:
    pairs = weight.unflatten(2, (-1, 2)).sum(3) * (MAX_WEIGHT / max_pair)
    largest = torch.maximum(weight.abs().amax((1, 2)), pairs.abs().amax((1, 2)))
    return largest.clamp_min(1e-20) / (MAX_WEIGHT - 1)


def _round_in_turn(weight: Tensor, rows: Tensor, max_pair: int) -> Tensor:
    """Each weight's rounding error is passed on to those of inputs that move with it (GPTQ)."""
    products = rows.T @ rows
    products.diagonal().add_(DAMPING * products.diagonal().mean() + 1e-9)
    # The upper Cholesky factor of the inverse.
    factor = torch.linalg.cholesky(products.flip(0, 1)).flip(0, 1)
    passing = torch.linalg.solve_triangular(factor, torch.eye(len(factor)), upper=True)
    passing = (passing / passing.diagonal()[:, None]).T.contiguous()
    left = weight.T.contiguous()
    for start in range(0, len(left), _BLOCK):
        stop = min(start + _BLOCK, len(left))
        errors = torch.empty_like(left[start:stop])
        for i in range(start, stop):
            wanted = left[i] - passing[i, start:i] @ errors[: i - start]
            whole = wanted.round().clamp_(-MAX_WEIGHT, MAX_WEIGHT)
            if i % 2:
                whole.clamp_(-max_pair - left[i - 1], max_pair - left[i - 1])
            left[i], errors[i - start] = whole, wanted - whole
        left[stop:].addmm_(passing[stop:, start:stop], errors, alpha=-1)
    return left.T
