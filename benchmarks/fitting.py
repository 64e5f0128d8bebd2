"""The mixture beside scikit-learn's, and a whole discovery, on 100,000 generated patches."""

import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

import numpy as np
import torch
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import BayesianGaussianMixture

from benchmarks.bench import Bench
from benchmarks.rows import Row, at_least, noted, under
from core.prototypes.discovery import find_prototypes
from core.prototypes.grouping import paper_prior
from core.prototypes.mixture import MIN_ROWS, Fitting, fit_mixture
from core.prototypes.settings import MAX_PROTOTYPES, DiscoverySettings

PATCHES, FEATURES, LATENT = 100_000, 1024, 512
STEPS = 30
PEER_STEPS = 10
"""Its steps all cost the same."""


def measure(_: Bench) -> Iterator[Row]:
    yield from mixture_rows(PATCHES)
    features = generated(PATCHES, FEATURES)
    for latent, settings in (
        ("default latent", DiscoverySettings()),
        (f"latent of {LATENT}", DiscoverySettings(latent_ratio=LATENT / FEATURES)),
    ):
        seconds = _seconds(partial(find_prototypes, features, settings))
        yield under(f"VAE and mixture, {PATCHES:,} × {FEATURES:,}, {latent}", seconds, 300, "s")


def mixture_rows(count: int) -> Iterator[Row]:
    """Both start from the same k-means. A run of one step is taken off, to leave out set-up."""
    latents, concentration = generated(count, LATENT), DiscoverySettings().concentration
    seeds = latents[:MAX_PROTOTYPES]
    labels = KMeans(MAX_PROTOTYPES, init=seeds, max_iter=10).fit(latents).labels_
    rows = torch.from_numpy(latents)
    prior, fitted = paper_prior(rows, concentration), []

    def ours(steps: int) -> None:
        fitting = Fitting(steps, tolerance=0)
        fitted.append(fit_mixture(rows, torch.from_numpy(labels), prior, fitting, lambda: None))

    class Peer(BayesianGaussianMixture):
        def _initialize_parameters(self, points: np.ndarray, *_: object, **__: object) -> None:
            self._initialize(points, np.eye(MAX_PROTOTYPES, dtype=points.dtype)[labels])

    def theirs(points: np.ndarray, steps: int) -> None:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            Peer(
                n_components=MAX_PROTOTYPES,
                covariance_type="diag",
                weight_concentration_prior=concentration,
                max_iter=steps,
                tol=0,
            ).fit(points)

    single, double = (
        _step_seconds(partial(theirs, latents.astype(kind)), PEER_STEPS) for kind in ("f4", "f8")
    )
    first, own = (median(_step_seconds(ours, steps) for _ in range(3)) for steps in (3, STEPS))
    left = int((fitted[-1].counts > MIN_ROWS).sum())
    yield noted(f"Mixture of {count:,} × {LATENT}, mean of {STEPS} steps", own, "s")
    yield noted(f"Components left, of {MAX_PROTOTYPES}", left, "")
    yield noted("A step of scikit-learn's, given float32", single, "s")
    yield noted("A step of scikit-learn's, given float64", double, "s")
    yield at_least("Ratio to the faster", min(single, double) / own, 5, "×")
    yield noted("The same in the first steps", min(single, double) / first, "×")


def generated(count: int, width: int) -> np.ndarray:
    """Twelve overlapping patterns that vary along 24 axes, with noise. Centred."""
    random = np.random.default_rng(0)
    places = random.normal(size=(12, 24))[random.integers(12, size=count)]
    places += random.normal(size=places.shape)
    rows = places.astype(np.float32) @ random.standard_normal((24, width), np.float32) / 5
    rows += random.standard_normal(rows.shape, np.float32)
    return rows - rows.mean(0)


def _step_seconds(fit: Callable[[int], object], steps: int) -> float:
    return (_seconds(partial(fit, 1 + steps)) - _seconds(partial(fit, 1))) / steps


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
