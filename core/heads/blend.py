"""Which heads make the call, and how their logits become a probability."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import expit, logit

from core.heads.settings import HeadChoice

MIN_SLOPE = 0.02
"""Per SD of a logit. A head that validates badly is silenced, never turned upside down."""
CLEARLY = 0.5
"""Standard errors by which other heads must beat the linear one: validation sets are small."""


@dataclass(frozen=True, slots=True)
class Blend:
    """logit = baseline + Σ weight × (a head's logit − its centre)."""

    weights: dict[str, float]
    centres: dict[str, float]
    """A head's logit for the average training patient, who therefore shows no evidence."""
    baseline: float
    threshold: float
    """The share of positives in training: for calibrated scores, the best balanced accuracy."""

    def logit(self, head_logits: Mapping[str, float] | Mapping[str, np.ndarray]) -> np.ndarray:
        terms = [w * (head_logits[head] - self.centres[head]) for head, w in self.weights.items()]
        return self.baseline + np.sum(terms, axis=0)


def choose_blend(held_out: Mapping[str, np.ndarray], positive: np.ndarray) -> Blend:
    """From each head's logits on bags that it was not trained on; NaN where there is none."""
    prevalence = float(positive.mean())
    known = np.isfinite(np.sum(list(held_out.values()), axis=0))
    logits, positive = {head: values[known] for head, values in held_out.items()}, positive[known]
    centres = {head: float(values.mean()) for head, values in logits.items()}
    slopes = {head: calibrate(logits[head] - centres[head], positive)[0] for head in logits}

    def candidate(heads: tuple[str, ...]) -> tuple[Blend, np.ndarray]:
        total = np.sum([slopes[head] * (logits[head] - centres[head]) for head in heads], axis=0)
        slope, baseline = calibrate(total, positive)
        weights = {head: slope * slopes[head] for head in heads}
        blend = Blend(weights, {head: centres[head] for head in heads}, baseline, prevalence)
        return blend, np.logaddexp(0, np.where(positive, -1, 1) * blend.logit(logits))

    sizes = range(1, len(logits) + 1)
    tried = {heads: candidate(heads) for size in sizes for heads in combinations(logits, size)}
    best, best_losses = min(tried.values(), key=lambda pair: pair[1].mean())
    linear, linear_losses = tried.get((HeadChoice.linear,), (best, best_losses))
    gains = linear_losses - best_losses
    return best if gains.mean() > CLEARLY * gains.std() / np.sqrt(len(gains)) else linear


def calibrate(centred: np.ndarray, positive: np.ndarray) -> tuple[float, float]:
    """Platt's slope and intercept. His softened labels keep a perfect separation finite."""
    from scipy.optimize import minimize

    counts = np.bincount(positive, minlength=2)
    targets = np.where(positive, (counts[1] + 1) / (counts[1] + 2), 1 / (counts[0] + 2))
    spread = max(float(centred.std()), 1e-6)
    design = np.stack([centred / spread, np.ones(len(centred))], axis=1)

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        logits = design @ line
        return (np.logaddexp(0, logits) - targets * logits).sum(), (
            expit(logits) - targets
        ) @ design

    bounds = [(MIN_SLOPE, None), (None, None)]
    slope, intercept = minimize(loss, [1, logit(targets.mean())], jac=True, bounds=bounds).x
    return float(slope / spread), float(intercept)
