"""Whether a bag is like those that a model was trained on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from core.heads.loop import Task, centre_and_scale

RIDGE = 0.02
"""Added to each variance of the standardised features, since a small cohort misses directions."""
SPREADS = 4.0


@dataclass(frozen=True, slots=True, eq=False)
class Familiarity:
    centre: Tensor
    whitening: Tensor
    limit: Tensor

    def strangeness(self, features: Tensor) -> Tensor:
        """Each patch's Mahalanobis distance from the training patches."""
        return ((features - self.centre) @ self.whitening).norm(dim=1)

    def unfamiliarity(self, strangeness: Tensor) -> float:
        return float(strangeness.mean() / self.limit)


def fit_familiarity(samples: Sequence[np.ndarray], task: Task) -> Familiarity:
    """From some patches of each bag. The limit is set by bags that were held out."""
    scores = []
    for split in task.splits:
        task.progress.update("Measuring the cohort's variation")
        inner = _fit([samples[index] for index in split.train], task.device)
        for index in split.test:
            scores.append(
                float(inner.strangeness(torch.from_numpy(samples[index]).to(task.device)).mean())
            )
    logs = np.log(np.maximum(scores, 1e-6))
    spread = 1.4826 * np.median(np.abs(logs - np.median(logs)))
    limit = np.exp(max(np.median(logs) + SPREADS * spread, np.quantile(logs, 0.98)))
    whole = _fit(samples, task.device)
    return Familiarity(whole.centre, whole.whitening, whole.limit * limit)


def _fit(samples: Sequence[np.ndarray], device: str) -> Familiarity:
    rows = torch.from_numpy(np.concatenate(samples)).to(device)
    centre, scale = centre_and_scale(rows)
    rows = (rows - centre) / scale
    identity = torch.eye(rows.shape[1], dtype=torch.float64)
    root = torch.linalg.cholesky((rows.T @ rows).cpu().double() / len(rows) + RIDGE * identity)
    inverse = torch.linalg.solve_triangular(root, identity, upper=False).T.float().to(device)
    return Familiarity(centre, inverse / scale[:, None], torch.ones((), device=device))
