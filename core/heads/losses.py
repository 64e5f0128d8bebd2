"""The loss of each bag, from its logit."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from core.heads.settings import Loss

FOCAL_GAMMA = 2


def bag_losses(logits: Tensor, positive: Tensor, *, kind: str, prevalence: float) -> Tensor:
    """`positive` is boolean, and broadcasts against the logits."""
    wrongness = torch.where(positive, -logits, logits)
    losses = softplus(wrongness)
    if kind == Loss.weighted:
        return losses / torch.where(positive, 2 * prevalence, 2 * (1 - prevalence))
    return losses * wrongness.sigmoid() ** FOCAL_GAMMA if kind == Loss.focal else losses
