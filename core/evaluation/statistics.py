"""Whether two methods differ, from their scores on the same patients. Each p is two-sided."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import t as student
from scipy.stats import wilcoxon

from core.evaluation.metrics import weighted_auc


def corrected_t(differences: np.ndarray, *, test_per_train: float) -> float | None:
    """Nadeau and Bengio's paired t-test over folds, whose training sets overlap."""
    if len(differences) < 2:
        return None
    variance = differences.var(ddof=1) * (1 / len(differences) + test_per_train)
    if variance < 1e-24:
        # Small folds can tie exactly, which is no proof of a constant difference.
        return None if differences.any() else 1.0
    return float(2 * student.sf(abs(differences.mean()) / np.sqrt(variance), len(differences) - 1))


def signed_rank(
    positive: np.ndarray, one: np.ndarray, other: np.ndarray, patients: np.ndarray
) -> float:
    """Wilcoxon's test of the probabilities given to the true class. A patient counts once."""
    owner = np.unique(patients, return_inverse=True)[1]
    gains = np.bincount(owner, np.where(positive, one - other, other - one)) / np.bincount(owner)
    return float(wilcoxon(gains).pvalue) if gains.any() else 1.0


def bootstrap_difference(
    positive: np.ndarray, one: np.ndarray, other: np.ndarray, weights: np.ndarray
) -> tuple[list[float], float]:
    """The 95% interval of AUC(one) − AUC(other) over the resamples in `weights`, and its p."""
    gaps = weighted_auc(positive, one, weights) - weighted_auc(positive, other, weights)
    gaps = gaps[np.isfinite(gaps)]
    tail = min((gaps <= 0).sum(), (gaps >= 0).sum())
    return np.quantile(gaps, [0.025, 0.975]).tolist(), min(2 * int(tail + 1) / (len(gaps) + 1), 1.0)


def holm(values: Sequence[float | None]) -> list[float | None]:
    """Each p, corrected for the number of tests that could be made."""
    ranked = sorted((value, place) for place, value in enumerate(values) if value is not None)
    corrected, floor = list(values), 0.0
    for rank, (value, place) in enumerate(ranked):
        corrected[place] = floor = min(max(floor, value * (len(ranked) - rank)), 1.0)
    return corrected
