"""From latents to centres.

One mixture of real tissue depends on its seed, and its number of components grows with the
sample. So the default fits many, at several grains, and takes the consensus of the steadiest grain.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch
from torch import Generator, Tensor
from torch.nn.functional import one_hot

from core.prototypes.kmeans import Tick, lloyd, means_by_label, spread_seeds
from core.prototypes.mixture import MIN_VARIANCE, Fitting, Mixture, Prior, fit_mixture
from core.prototypes.prototypes import closest
from core.prototypes.pruning import count_to_knee
from core.prototypes.settings import MAX_PROTOTYPES, DiscoverySettings

MAX_ROWS = 4000
MAX_AXES = 32
"""The default latent's later axes help a classifier, and only slow the grouping."""
RESTARTS = 24
COMPONENTS = 24
ROWS_PER_COMPONENT = 4
GRAINS = 10
FINEST_SAMPLE = 400
"""The rows count as this many at the finest grain, and as `GRAIN_RATIO` of that at the next."""
GRAIN_RATIO = 0.8
MAX_ROW_WEIGHT = 0.5
"""At their full weight, a few dozen rows support components that are only noise."""
FEWEST_WANTED = 6
"""Coarsening stops here: tissue splits most steadily in two or three, which makes a poor map."""
ROWS_PER_WANTED = 40
MIN_STABILITY = 0.35
START_STEPS = 5
MAX_STEPS = 100
PAPER_FITTING = Fitting(max_steps=500, tolerance=1e-5)

UNCLEAR = (
    "The patches fall into no clear patterns at this level of detail, so another seed may give "
    "other prototypes. Add more tissue, or fix a smaller number of prototypes."
)
NO_KNEE = (
    "The mixture's components weigh about the same, so the number of prototypes is arbitrary. "
    "Fix the number, or use the default mixture."
)


@dataclass(frozen=True, slots=True)
class Groups:
    centres: Tensor
    """(K, latent)"""
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Consensus:
    labels: Tensor
    """(n,)"""
    stability: float
    """The mean agreement of two restarts."""

    @property
    def count(self) -> int:
        return len(self.labels.unique())


def group(latents: Tensor, settings: DiscoverySettings, generator: Generator, tick: Tick) -> Groups:
    """`latents` (n, latent) are centred and shuffled."""
    if settings.mixture == "paper":
        return _as_published(latents, settings, generator, tick)
    rows = latents[:MAX_ROWS, : MAX_AXES if settings.vae == "residual" else None].contiguous()
    count = settings.prototypes or 2
    found = None if settings.prototypes else _by_mixtures(rows, settings, generator, tick)
    collapsed = found is not None and found.count < 2
    if found is None or collapsed:
        restarts = [_kmeans(rows, count, MAX_STEPS, generator, tick) for _ in range(RESTARTS)]
        found = _consensus(restarts, tick)
    centres = means_by_label(latents[:MAX_ROWS], found.labels)
    warnings = [UNCLEAR] if collapsed or found.stability < MIN_STABILITY else []
    if len(centres) < (settings.prototypes or 0):
        warnings.append(
            f"Only {len(centres)} of {count} prototypes are kept: the others were empty. "
            "Ask for fewer, or add more varied tissue."
        )
    return Groups(centres, tuple(warnings))


def agreement(first: Tensor, second: Tensor) -> float:
    """The adjusted Rand index of two labellings, at a hundredth of scikit-learn's cost."""
    side = MAX_PROTOTYPES
    table = (first * side + second).bincount(minlength=side**2).cpu().numpy().reshape(side, side)
    both, one, other, every = (
        float((part * (part - 1)).sum())
        for part in (table, table.sum(0), table.sum(1), table.sum())
    )
    chance = one * other / every
    return 1.0 if both == one == other else (both - chance) / ((one + other) / 2 - chance)


def paper_prior(latents: Tensor, concentration: float) -> Prior:
    """scikit-learn's defaults."""
    return Prior(concentration, latents.shape[1], latents.var(0) + MIN_VARIANCE, wishart=True)


def _kmeans(rows: Tensor, count: int, steps: int, generator: Generator, tick: Tick) -> Tensor:
    return lloyd(rows, spread_seeds(rows, count, generator, tick), steps, tick)


def _heaviest(mixture: Mixture, settings: DiscoverySettings) -> Tensor:
    """The means that pruning keeps."""
    weights, order = mixture.weights().sort(descending=True, stable=True)
    padded = np.pad(weights.cpu().numpy(), (0, MAX_PROTOTYPES - len(weights)))
    count = settings.prototypes or count_to_knee(padded, smoothing=settings.smoothing)
    return mixture.means[order[:count]]


def _consensus(restarts: list[Tensor], tick: Tick) -> Consensus:
    """Starts from the most typical restart, and moves rows to those that most restarts join."""
    agreements = np.zeros((len(restarts), len(restarts)))
    for one, other in combinations(range(len(restarts)), 2):
        agreements[one, other] = agreements[other, one] = agreement(restarts[one], restarts[other])
    typical = restarts[agreements.sum(1).argmax()]
    votes = torch.cat([one_hot(labels) for labels in restarts], dim=1).float()
    labels = lloyd(votes, means_by_label(votes, typical), START_STEPS, tick)
    return Consensus(labels, agreements.sum() / (agreements.size - len(restarts)))


def _by_mixtures(
    rows: Tensor, settings: DiscoverySettings, generator: Generator, tick: Tick
) -> Consensus:
    """Each restart goes from fine to coarse, merging what it had, which steadies it."""
    # Four imaginary rows, each with half of the sample's variance.
    prior = Prior(settings.concentration, 4, 2 * rows.var(0) + MIN_VARIANCE)
    count = min(COMPONENTS, len(rows) // ROWS_PER_COMPONENT)
    restarts = [_kmeans(rows, count, START_STEPS, generator, tick) for _ in range(RESTARTS)]
    finest = min(FINEST_SAMPLE / len(rows), MAX_ROW_WEIGHT)
    fewest = min(FEWEST_WANTED, max(len(rows) // ROWS_PER_WANTED, 2))
    grains: list[Consensus] = []
    for grain in range(GRAINS):
        fitting = Fitting(MAX_STEPS, 2e-3, row_weight=finest * GRAIN_RATIO**grain, sort=True)
        mixtures = [fit_mixture(rows, labels, prior, fitting, tick) for labels in restarts]
        restarts = [closest(rows, _heaviest(mixture, settings)) for mixture in mixtures]
        found = _consensus(restarts, tick)
        if grains and found.count < fewest:
            break
        grains.append(found)
        if found.stability == 1:
            break
    # Small differences in stability are chance, so a finer grain must halve the disagreement.
    least = min(1 - found.stability for found in grains)
    return next(found for found in reversed(grains) if 1 - found.stability <= 2 * least)


def _as_published(
    latents: Tensor, settings: DiscoverySettings, generator: Generator, tick: Tick
) -> Groups:
    labels = _kmeans(latents, min(MAX_PROTOTYPES, len(latents)), MAX_STEPS, generator, tick)
    prior = paper_prior(latents, settings.concentration)
    mixture = fit_mixture(latents, labels, prior, PAPER_FITTING, tick)
    flat = not settings.prototypes and float(mixture.weights().max()) < 2 / MAX_PROTOTYPES
    return Groups(_heaviest(mixture, settings), (NO_KNEE,) if flat else ())
