"""From a sample of patch features to prototypes."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Generator, Tensor

from core.progress import QUIET, Progress
from core.prototypes.grouping import Groups, group
from core.prototypes.prototypes import CHUNK_ROWS, Prototypes, closest, nearest
from core.prototypes.settings import DiscoveryError, DiscoverySettings
from core.prototypes.vae import STAGE as LEARNING
from core.prototypes.vae import learn_embedding

GROUPING = "Grouping patches into patterns"
MIN_PATCHES = 20
MAX_PATCHES = 20_000
"""Rows beyond these are only labelled. The paper's mixture takes them all."""
MAX_MAGNITUDE = 1e12
"""Sums of squares of larger features would overflow."""
SAME_CENTRE = 0.05
"""Centres are duplicates within this part of a patch's typical distance from its own."""
MIN_SPREAD = 1e-3
"""Of the whole latent's spread. Identical patches would otherwise be magnified without limit."""
MAX_SHARE = 0.9


@dataclass(frozen=True, slots=True)
class Discovery:
    prototypes: Prototypes
    shares: list[float]
    """The part of the sample that is nearest to each prototype, falling."""
    warnings: tuple[str, ...]


def find_prototypes(
    features: np.ndarray,
    settings: DiscoverySettings,
    *,
    device: str = "cpu",
    progress: Progress = QUIET,
) -> Discovery:
    """(n, d) -> prototypes, on `device`."""
    _check(features, settings, progress)
    generator = Generator().manual_seed(settings.seed)
    order = torch.randperm(len(features), generator=generator).numpy()
    chosen = order if settings.mixture == "paper" else order[:MAX_PATCHES]
    sample = torch.from_numpy(features[chosen].astype(np.float32, copy=False)).to(device)
    if sample.amin(0).equal(sample.amax(0)):
        raise _all_alike()
    embedding = learn_embedding(sample, settings, generator, progress)
    del sample

    def embed(rows: np.ndarray) -> Tensor:
        progress.update(GROUPING)
        return embedding(torch.from_numpy(features[rows].astype(np.float32, copy=False)))

    latents = torch.cat([embed(rows) for rows in np.split(order, _starts(order)[1:])])
    # Distances are taken from products, which lose their digits far from zero.
    middle = latents.mean(0)
    latents -= middle
    groups = group(latents, settings, generator, lambda: progress.update(GROUPING))
    progress.update(GROUPING)
    whole = float(latents.square().mean().sqrt())
    distance = float(nearest(latents, groups.centres)[1].square().mean().sqrt())
    spread = max(distance / latents.shape[1] ** 0.5, MIN_SPREAD * whole)
    centres, sizes, warnings = weed(latents, groups, SAME_CENTRE * spread * len(middle) ** 0.5)

    # The slide summary's ε of 1 is then the variance of a patch around its prototype.
    factor = 1.0 if settings.vae == "paper" else 1 / spread
    prototypes = Prototypes(embedding.times(factor), (centres + middle) * factor)
    return Discovery(prototypes, [size / len(latents) for size in sizes], warnings)


def weed(
    latents: Tensor, groups: Groups, min_gap: float
) -> tuple[Tensor, list[int], tuple[str, ...]]:
    """The distinct centres that have rows, commonest first, their sizes, and what to tell."""
    gaps = (groups.centres[:, None] - groups.centres).norm(dim=2)
    centres = groups.centres[~(gaps <= min_gap).tril(-1).any(1)]
    sizes, order = closest(latents, centres).bincount().sort(descending=True, stable=True)
    kept = order[sizes > 0]
    if len(kept) < 2:
        raise _all_alike()
    warnings = list(groups.warnings)
    if len(kept) < len(groups.centres):
        warnings.append(
            f"Only {len(kept)} of {len(groups.centres)} prototypes are kept: "
            f"{len(groups.centres) - len(centres)} duplicate and {len(centres) - len(kept)} empty "
            "ones were dropped. Ask for fewer, or add more varied tissue."
        )
    if (share := int(sizes[0]) / len(latents)) > MAX_SHARE:
        warnings.append(
            f"One prototype holds {share:.0%} of the patches, so maps will show little. "
            "Ask for more prototypes, or add more varied tissue."
        )
    return centres[kept], sizes[: len(kept)].tolist(), tuple(warnings)


def _starts(rows: np.ndarray) -> range:
    return range(0, len(rows), CHUNK_ROWS)


def _all_alike() -> DiscoveryError:
    return DiscoveryError(
        "Only one pattern was found: the patches are too alike, or too few for the paper's "
        "mixture. Add more varied tissue, or use the default settings."
    )


def _check(features: np.ndarray, settings: DiscoverySettings, progress: Progress) -> None:
    if features.ndim != 2 or not features.shape[1]:
        raise DiscoveryError(
            f"The features have shape {features.shape}. Give one row of numbers per patch."
        )
    needed = max(MIN_PATCHES, settings.prototypes or 0)
    if len(features) < needed:
        raise DiscoveryError(
            f"Finding patterns takes at least {needed} patches, and there are "
            f"{len(features)}. Add slides with more tissue."
        )
    for start in _starts(features):
        progress.update(LEARNING)
        if not float(np.abs(features[start : start + CHUNK_ROWS]).max()) < MAX_MAGNITUDE:
            raise DiscoveryError(
                "Some patches' features are not finite numbers, or are far too large. "
                "Extract or import them again."
            )
