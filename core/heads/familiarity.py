"""Whether a bag is like those that a model was trained on.

Another tissue, stain or scanner moves all of a bag's patches the same way, which shows in their
mean long before any one of them looks odd.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from core.heads.loop import Task, centre_and_scale

JUDGED_ROWS = 2048
RIDGE = 0.3
"""Added to each variance of the standardised features, since a small cohort misses directions."""
SPREADS = 3.0
MIN_LIMIT = 1.5
"""Bags within about one patch's spread are familiar, however alike the cohort's own are."""


@dataclass(frozen=True, slots=True, eq=False)
class Familiarity:
    centre: Tensor
    whitening: Tensor
    """In units of the limit."""

    def unfamiliarity(self, features: np.ndarray) -> float:
        """The Mahalanobis distance of the patches' mean; above 1, they are unlike the cohort."""
        rows = (torch.from_numpy(features).to(self.centre.device) - self.centre) @ self.whitening
        # The mean of a few patches is far out by chance alone.
        chance = rows.var(0).sum() / len(rows) if len(rows) > 1 else 0
        return float((rows.mean(0).square().sum() - chance).clamp_min(0).sqrt())


def fit_familiarity(samples: Sequence[np.ndarray], task: Task) -> Familiarity:
    """From some patches of each bag. The limit is set by bags that were held out."""
    scores = []
    for split in task.splits:
        task.progress.update("Measuring the cohort's variation")
        inner = _fit([samples[index] for index in split.train], task.device)
        scores += [inner.unfamiliarity(samples[index]) for index in split.test]
    spread = 1.4826 * np.median(np.abs(np.array(scores) - np.median(scores)))
    limit = float(max(np.median(scores) + SPREADS * spread, np.quantile(scores, 0.98), MIN_LIMIT))
    whole = _fit(samples, task.device)
    return replace(whole, whitening=whole.whitening / limit)


def _fit(samples: Sequence[np.ndarray], device: str) -> Familiarity:
    rows = torch.from_numpy(np.concatenate(samples)).to(device)
    centre, scale = centre_and_scale(rows)
    rows = (rows - centre) / scale
    identity = torch.eye(rows.shape[1], dtype=torch.float64)
    root = torch.linalg.cholesky((rows.T @ rows).cpu().double() / len(rows) + RIDGE * identity)
    inverse = torch.linalg.solve_triangular(root, identity, upper=False).T.float().to(device)
    return Familiarity(centre, (inverse / scale[:, None]).contiguous())
