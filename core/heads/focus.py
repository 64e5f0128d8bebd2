"""Looking for a small focus: a kind of patch that is rare in its bag, and marks one class.

Gradient descent from random weights tends to learn the bags by heart before it finds such patches.
They do show in the difference between the classes' covariances, which needs no descent.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

SHARPNESS = 2.5
"""Of the attention that is used in the search, per SD along a direction."""
REFINEMENTS = 4
RIDGE = 0.05
MIN_T = 4.0
"""Student's t on the bags that had no part in finding a direction. Below it, there is no focus."""
MIN_BAGS = 4


@dataclass(frozen=True, slots=True, eq=False)
class Focus:
    direction: Tensor
    """Scaled so that the patches of a bag have an SD of about 1 along it."""
    sign: int
    """1 if it marks the positive class, else -1."""


def find_focus(bags: Sequence[Tensor], positive: np.ndarray) -> Focus | None:
    """From standardised patches of each bag."""
    if np.bincount(positive, minlength=2).min() < MIN_BAGS:
        return None
    means = torch.stack([bag.mean(0) for bag in bags])
    bags = [bag - mean for bag, mean in zip(bags, means, strict=True)]
    ordered = np.argsort(positive, kind="stable")
    finding, checking = ordered[::2], ordered[1::2]
    one, other = (
        _covariance([bags[i] for i in finding if positive[i] == p]) for p in (True, False)
    )
    variances, axes = torch.linalg.eigh((one + other) / 2)
    whitening = axes * (variances + RIDGE * variances.mean()).clamp_min(1e-12).rsqrt()
    contrast = torch.linalg.eigh(whitening.T @ (one - other) @ whitening).eigenvectors
    whitening, contrast = whitening.float().to(means.device), contrast.float().to(means.device)
    shift = _difference(means[finding], positive[finding]) @ whitening
    rising, falling = contrast[:, -2:], contrast[:, :2]
    starts = torch.column_stack([rising, -rising, shift, falling, -falling, -shift])
    signs = means.new_tensor([1, -1]).repeat_interleave(starts.shape[1] // 2)

    def refined(directions: Tensor, among: np.ndarray) -> Tensor:
        for _ in range(REFINEMENTS):
            pooled = _pool([bags[i] for i in among], directions)
            directions = _unit(
                whitening, whitening.T @ _difference(pooled, positive[among]) * signs
            )
        return directions

    directions = refined(_unit(whitening, starts), finding)
    peaks = (_pool([bags[i] for i in checking], directions) * directions).sum(1)
    # A focus stands out within its bag, and among all patches, which is how the network sees it.
    views = (peaks, peaks + means[checking] @ directions)
    t = torch.minimum(*(signs * _student_t(values, positive[checking]) for values in views))
    if t.max() < MIN_T:
        return None
    return Focus(refined(directions, ordered)[:, t.argmax()], int(signs[t.argmax()]))


def _covariance(centred: Sequence[Tensor]) -> Tensor:
    rows = torch.cat(list(centred))
    return (rows.T @ rows).cpu().double() / len(rows)


def _unit(whitening: Tensor, whitened: Tensor) -> Tensor:
    return whitening @ torch.nn.functional.normalize(whitened, dim=0)


def _pool(bags: Sequence[Tensor], directions: Tensor) -> Tensor:
    """(bags, d, directions): the patches that lie furthest along each direction, averaged."""
    return torch.stack([bag.T @ (bag @ (SHARPNESS * directions)).softmax(0) for bag in bags])


def _difference(values: Tensor, positive: np.ndarray) -> Tensor:
    return values[positive].mean(0) - values[~positive].mean(0)


def _student_t(values: Tensor, positive: np.ndarray) -> Tensor:
    one, other = values[positive], values[~positive]
    error = (one.var(0) / len(one) + other.var(0) / len(other)).sqrt()
    return (_difference(values, positive) / error).nan_to_num()
