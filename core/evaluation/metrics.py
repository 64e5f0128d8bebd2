"""How good scores are, as JSON-able values."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.stats import norm, rankdata
from sklearn.metrics import roc_curve

RESAMPLES = 2000
MAX_CURVE_POINTS = 200


def auc(positive: np.ndarray, scores: np.ndarray) -> float | None:
    """None for a group with one class."""
    if positive.all() or not positive.any():
        return None
    return float(weighted_auc(positive, scores, np.ones((1, len(scores))))[0])


def weighted_auc(positive: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """One AUC for each row of `weights` (R, n); NaN where a row leaves out a class."""
    rank = rankdata(scores, "dense").astype(int) - 1
    negatives = np.zeros((rank.max() + 1, len(weights)))
    np.add.at(negatives, rank[~positive], weights.T[~positive])
    beaten = (negatives.cumsum(0) - negatives / 2)[rank[positive]]
    with np.errstate(invalid="ignore"):
        pairs = weights[:, positive].sum(1) * negatives.sum(0)
        return (beaten * weights.T[positive]).sum(0) / pairs


def resampling_weights(patients: np.ndarray, seed: int) -> np.ndarray:
    """(RESAMPLES, n): how often each bag comes up when patients are drawn with replacement."""
    names, owner = np.unique(patients, return_inverse=True)
    chances = np.full(len(names), 1 / len(names))
    return np.random.default_rng(seed).multinomial(len(names), chances, RESAMPLES)[:, owner]


def auc_interval(
    positive: np.ndarray, scores: np.ndarray, patients: np.ndarray, seed: int
) -> list[float]:
    """95%, from resamples of patients. Needs both classes."""
    resampled = weighted_auc(positive, scores, resampling_weights(patients, seed))
    low, high = np.nanquantile(resampled, [0.025, 0.975]).tolist()
    if 0 < low < high < 1:
        return [low, high]
    # Resamples cannot hold errors that the cohort lacks: with none, all of them are perfect.
    area = float(weighted_auc(positive, scores, np.ones((1, len(scores))))[0])
    sizes = [len(np.unique(patients[side])) for side in (positive, ~positive)]
    return [min(low, _score_bound(area, *sizes)), max(high, 1 - _score_bound(1 - area, *sizes))]


def _score_bound(area: float, positives: int, negatives: int) -> float:
    """The lower end of Newcombe's (2006) method 5, the AUC's kin of Wilson's interval."""
    others, z = (positives + negatives) / 2 - 1, norm.ppf(0.975)

    def excess(true: float) -> float:
        shared = others * ((1 - true) / (2 - true) + true / (1 + true))
        return area - true - z * np.sqrt(true * (1 - true) * (1 + shared) / (positives * negatives))

    # A true AUC of 1 has no variance, and so is a root too.
    return float(brentq(excess, 0, min(area, 1 - 1e-12))) if area else 0.0


def performance(
    positive: np.ndarray, scores: np.ndarray, calls: np.ndarray, patients: np.ndarray, seed: int
) -> dict[str, Any]:
    (tn, fp), (fn, tp) = np.bincount(2 * positive + calls, minlength=4).reshape(2, 2).tolist()
    sensitivity, specificity = _ratio(tp, tp + fn), _ratio(tn, tn + fp)
    area, interval, balanced = auc(positive, scores), None, None
    if sensitivity is not None and specificity is not None:
        interval = auc_interval(positive, scores, patients, seed)
        balanced = (sensitivity + specificity) / 2
    return {
        "auc": area,
        "auc_interval": interval,
        "sensitivity": sensitivity,
        "specificity": specificity,
        "balanced_accuracy": balanced,
        "f1": _ratio(2 * tp, 2 * tp + fp + fn),
        "confusion": {"tp": tp, "fp": fp, "fn": fn, "tn": tn},
    }


def roc(positive: np.ndarray, scores: np.ndarray) -> list[list[float]] | None:
    """False and true positive rates."""
    if auc(positive, scores) is None:
        return None
    curve = np.array(roc_curve(positive, scores)[:2])
    kept = np.unique(np.linspace(0, curve.shape[1] - 1, MAX_CURVE_POINTS).round().astype(int))
    return curve[:, kept].round(4).tolist()


def cohens_d(positive: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(n,), (n, K) -> (K,): positives minus negatives, in pooled SDs; 0 for a constant column."""
    one, other = values[positive], values[~positive]
    spread = np.sqrt((len(one) * one.var(0) + len(other) * other.var(0)) / (len(values) - 2))
    return (one.mean(0) - other.mean(0)) / np.where(spread > 1e-12, spread, np.inf)


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def pooling_note(aucs: Mapping[str, tuple[float, Sequence[float | None]]]) -> list[str]:
    """Why the AUC of all scores can be far below the folds' own. Both are given by method."""
    low = []
    for name, (pooled, fold_aucs) in aucs.items():
        known = [area for area in fold_aucs if area is not None]
        if known and np.mean(known) - pooled >= 0.05:
            low.append(f"{name}, {pooled:.2f} against {np.mean(known):.2f}")
    if not low:
        return []
    return [
        f"The AUC of all scores is below the folds' mean ({'; '.join(low)}): the folds rank their "
        "own patients better than their probabilities agree. With few patients, a fold may give "
        "everybody nearly the same probability."
    ]
