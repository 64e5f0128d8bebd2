"""From a sample of patch features to prototypes."""

from dataclasses import dataclass

import numpy as np
import torch

from core.progress import QUIET, Progress
from core.prototypes.prototypes import Embedding, Prototypes, nearest
from core.prototypes.pruning import count_to_knee
from core.prototypes.settings import MAX_PROTOTYPES, DiscoveryError, DiscoverySettings

MIN_PATCHES = 20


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
    """(n, d) float32 -> prototypes, on `device`."""
    from sklearn.mixture import BayesianGaussianMixture

    if len(features) < MIN_PATCHES:
        raise DiscoveryError(
            f"Finding patterns takes at least {MIN_PATCHES} patches, and there are "
            f"{len(features)}. Add slides with more tissue."
        )
    progress.update("Learning the tissue's variation")
    rows = torch.tensor(features)
    mean, scale = rows.mean(0), rows.std(0).clamp_min(1e-6)
    axes = torch.linalg.eigh(((rows - mean) / scale).T.cov()).eigenvectors.T[-16:]
    embedding = Embedding(mean, scale, axes.contiguous())
    latents = embedding(rows)
    progress.update("Grouping patches into patterns")
    mixture = BayesianGaussianMixture(
        n_components=settings.prototypes or 10,
        covariance_type="diag",
        weight_concentration_prior=settings.concentration,
        random_state=settings.seed,
    ).fit(latents.numpy())
    weights = np.pad(mixture.weights_, (0, MAX_PROTOTYPES - len(mixture.weights_)))
    count = settings.prototypes or count_to_knee(weights, smoothing=settings.smoothing)
    centres = torch.tensor(mixture.means_[np.argsort(-weights)[:count]]).float()
    sizes, order = nearest(latents, centres)[0].bincount(minlength=count).sort(descending=True)
    prototypes = Prototypes(embedding, centres[order]).to(device)
    return Discovery(prototypes, [size / len(rows) for size in sizes.tolist()], ())
