"""Regularised logistic regression on a bag's mean feature, so that its logit is a mean too."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from core.heads.loop import Task, centre_and_scale
from core.heads.losses import bag_losses

STAGE = "Fitting the linear head"
PENALTIES = np.logspace(1.5, -3, 10)
"""Of half the squared weights, against the mean loss, for 192 features; more get more."""


@dataclass(frozen=True, slots=True, eq=False)
class LinearHead:
    weight: Tensor
    bias: Tensor

    def patch_logits(self, features: Tensor) -> Tensor:
        return features @ self.weight + self.bias


def fit_linear(means: Tensor, task: Task, *, loss: str) -> tuple[LinearHead, np.ndarray]:
    """(bags, d) -> the head, with the penalty that validates best, and its held-out logits."""
    means = means.cpu().double()
    centre, scale = centre_and_scale(means)
    rows, positive = (means - centre) / scale, torch.from_numpy(task.positive)
    penalties = torch.from_numpy(PENALTIES * rows.shape[1] / 192)
    held_out = torch.full((len(rows), len(penalties)), torch.nan, dtype=torch.float64)
    for place, split in enumerate(task.splits):
        task.progress.update(STAGE, place, len(task.splits))
        weight, bias = regress(rows[split.train], positive[split.train], penalties, loss=loss)
        held_out[split.test] = rows[split.test] @ weight + bias
    prevalence = float(task.positive.mean())
    losses = bag_losses(held_out, positive[:, None], kind=loss, prevalence=prevalence)
    best = int(losses.nanmean(0).argmin())
    weight, bias = regress(rows, positive, penalties[best : best + 1], loss=loss)
    weight = weight[:, 0] / scale
    head = LinearHead(*(part.float().to(task.device) for part in (weight, bias - weight @ centre)))
    return head, held_out[:, best].numpy()


@torch.enable_grad()
def regress(
    rows: Tensor, positive: Tensor, penalties: Tensor, *, loss: str
) -> tuple[Tensor, Tensor]:
    """(n, d), (n,), (P,) -> weights (d, P) and biases (P,): every penalty in one descent."""
    centre = rows.mean(0)
    left, singular, axes = torch.linalg.svd(rows - centre, full_matrices=False)
    scores = left * singular
    # Along the principal axes and in these units, the Hessian is close to the identity.
    unit = (singular[:, None].square() / (6 * len(rows)) + penalties).rsqrt()
    free = torch.zeros(len(singular) + 1, len(penalties), dtype=rows.dtype, requires_grad=True)
    optimiser = torch.optim.LBFGS(
        [free], max_iter=80, history_size=10, tolerance_grad=1e-5, line_search_fn="strong_wolfe"
    )
    prevalence = float(positive.double().mean())

    def objective() -> Tensor:
        optimiser.zero_grad()
        weight = unit * free[1:]
        logits = scores @ weight + 2 * free[0]
        losses = bag_losses(logits, positive[:, None], kind=loss, prevalence=prevalence)
        total = losses.mean(0).sum() + (penalties * weight.square()).sum() / 2
        total.backward()
        return total.detach()

    optimiser.step(objective)
    weight = axes.T @ (unit * free.detach()[1:])
    return weight, 2 * free.detach()[0] - centre @ weight
