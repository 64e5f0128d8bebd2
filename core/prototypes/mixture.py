"""A Dirichlet-process mixture of diagonal Gaussians, fitted by variational Bayes."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from core.prototypes.kmeans import Tick, totals_by_label
from core.prototypes.prototypes import CHUNK_ROWS

MIN_VARIANCE = 1e-6
MIN_ROWS = 0.1
"""A component with less than this has emptied."""
# Smaller memberships would be denormal, which slows many CPUs a hundredfold.
MIN_LOG_MEMBERSHIP = -40.0
NEGLIGIBLE = 1e-8
"""A membership below the rounding error of its row's largest."""
WIDE = 128
"""In this many dimensions a row has only one or two components, and an empty one stays empty."""
MAX_SPARSE_SHARE = 0.2
EVERY = slice(None)


@dataclass(frozen=True, slots=True)
class Prior:
    """Normal-Gamma around zero, worth one row for a mean and `freedom` rows for a variance."""

    concentration: float
    freedom: float
    scatter: Tensor
    """(d,) the sum of squares of those imaginary rows."""
    wishart: bool = False
    """Takes the expected log precision of a full matrix, as scikit-learn does for diagonal ones."""


@dataclass(frozen=True, slots=True)
class Fitting:
    max_steps: int
    tolerance: float
    """Stops once a step moves less than this part of the rows between components."""
    row_weight: float = 1.0
    """Below 1, the rows count as a smaller sample, which supports fewer components."""
    sort: bool = False
    """Keeps the heaviest component first, as stick-breaking expects, and drops emptied ones."""


@dataclass(frozen=True, slots=True)
class Mixture:
    prior: Prior
    counts: Tensor
    """(K,) in the order in which the stick is broken."""
    means: Tensor
    """(K, d)"""
    variances: Tensor
    """(K, d)"""

    @classmethod
    def from_totals(cls, totals: Tensor, prior: Prior) -> "Mixture":
        """The M step, from each component's sums of `moments`: (K, 1 + 2d)."""
        width = len(prior.scatter)
        counts, sums, squares = totals.split([1, width, width], dim=1)
        means = sums / (counts + 1)
        scatter = prior.scatter + (squares - sums * means).clamp_min(counts * MIN_VARIANCE)
        return cls(prior, counts[:, 0], means, scatter / (prior.freedom + counts))

    def _sticks(self) -> tuple[Tensor, Tensor]:
        """Beta parameters of the part that each component takes of what earlier ones left."""
        later = self.counts.flip(0).cumsum(0).flip(0) - self.counts
        return 1 + self.counts, self.prior.concentration + later

    def weights(self) -> Tensor:
        taken, left = self._sticks()
        rest = left / (taken + left)
        weights = taken / (taken + left) * torch.cat([rest.new_ones(1), rest[:-1].cumprod(0)])
        return weights / weights.sum()

    def memberships(self, moments: Tensor, among: Tensor | slice = EVERY) -> Tensor:
        """The E step: (n, 1 + 2d) -> (K, n), or a row for each of the components `among`."""
        taken, left = self._sticks()
        whole = (taken + left).digamma()
        log_rest = left.digamma() - whole
        log_weights = taken.digamma() - whole + log_rest.cumsum(0) - log_rest

        width, freedom = self.means.shape[1], self.prior.freedom + self.counts[:, None]
        lost = torch.arange(width, device=freedom.device) if self.prior.wishart else 0
        precisions = 1 / self.variances
        log_precisions = ((freedom - lost) / 2).digamma() + (2 * precisions / freedom).log()
        offsets = (log_precisions - precisions * self.means.square()).sum(1)
        offsets = log_weights + (offsets - width / (self.counts + 1)) / 2

        factors = torch.cat([offsets[:, None], precisions * self.means, -precisions / 2], dim=1)
        scores = factors[among] @ moments.T
        scores = scores.sub_(scores.amax(0)).clamp_min_(MIN_LOG_MEMBERSHIP).exp_()
        return scores.div_(scores.sum(0))


def moments(latents: Tensor) -> Tensor:
    """(n, d) -> [1, z, z²], over which each half of a step is one matrix product."""
    rows = torch.cat([torch.ones_like(latents[:, :1]), latents, latents], dim=1)
    rows[:, 1 + latents.shape[1] :].square_()
    return rows


def weighted_totals(memberships: Tensor, rows: Tensor) -> Tensor:
    """(K, n) @ (n, 1 + 2d)"""
    if rows.shape[1] > 2 * WIDE:
        components, members = (memberships > NEGLIGIBLE).nonzero().unbind(1)
        if len(members) < MAX_SPARSE_SHARE * memberships.numel():
            sizes = components.bincount(minlength=len(memberships))
            starts, weights = sizes.cumsum(0) - sizes, memberships[components, members]
            return embedding_bag(members, rows, starts, mode="sum", per_sample_weights=weights)
    return memberships @ rows


def fit_mixture(
    latents: Tensor, labels: Tensor, prior: Prior, fitting: Fitting, tick: Tick
) -> Mixture:
    """Centred latents (n, d), and the component (n,) in which each starts."""
    rows = moments(latents)
    totals = totals_by_label(rows, labels, int(labels.max()) + 1)
    for _ in range(fitting.max_steps):
        if fitting.sort:
            counts, order = totals[:, 0].sort(descending=True, stable=True)
            totals = totals[order[counts > MIN_ROWS]]
        mixture = Mixture.from_totals(fitting.row_weight * totals, prior)
        among = (totals[:, 0] > NEGLIGIBLE).nonzero()[:, 0] if latents.shape[1] >= WIDE else EVERY
        before, totals = totals, torch.zeros_like(totals)
        for chunk in rows.split(CHUNK_ROWS):
            tick()
            totals[among] += weighted_totals(mixture.memberships(chunk, among), chunk)
        if (totals - before)[:, 0].abs().sum() < fitting.tolerance * len(rows):
            break
    return Mixture.from_totals(fitting.row_weight * totals, prior)
