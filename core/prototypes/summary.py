"""A slide as a mixture over the prototypes: one MAP-EM step, as in PANTHER."""

from dataclasses import dataclass

import torch
from torch import Tensor

PRIOR_PATCHES = 1.0
"""τ: every prototype starts with this many imaginary patches, so an absent one is never NaN."""
PRIOR_VARIANCE = 1.0
"""ε, in the latent's own units."""


@dataclass(frozen=True, slots=True)
class SlideSummary:
    pi: Tensor
    """(K,) smoothed soft shares, not counts of the map's labels."""
    mu: Tensor
    """(K, latent)"""
    sigma: Tensor
    """(K, latent) variances."""


class SummaryAccumulator:
    """Takes a slide's or a patient's latents in any chunks, with constant memory."""

    def __init__(self, centres: Tensor) -> None:
        # On the CPU, because Apple's GPUs have no float64.
        self._centres = centres.cpu().double()
        self._counts = torch.full_like(self._centres[:, :1], PRIOR_PATCHES)
        self._sums = PRIOR_PATCHES * self._centres
        self._squares = PRIOR_PATCHES * (PRIOR_VARIANCE + self._centres.square())

    def add(self, latents: Tensor, *, weight: float = 1) -> None:
        """(n, latent), from `Prototypes.embed`. Each row stands for `weight` patches."""
        latents = latents.cpu().double()
        closeness = latents @ self._centres.T - self._centres.square().sum(1) / 2
        membership = weight * (closeness / PRIOR_VARIANCE).softmax(1).T
        self._counts += membership.sum(1, keepdim=True)
        self._sums += membership @ latents
        self._squares += membership @ latents.square()

    def summary(self) -> SlideSummary:
        mu = self._sums / self._counts
        return SlideSummary(
            pi=self._counts[:, 0] / self._counts.sum(),
            mu=mu,
            sigma=self._squares / self._counts - mu.square(),
        )
