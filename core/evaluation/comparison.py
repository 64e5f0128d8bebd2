"""From several methods' held-out scores to a row of figures and tests for each."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from core.evaluation.cohort import Cohort
from core.evaluation.methods import Method
from core.evaluation.metrics import auc, performance, resampling_weights, roc
from core.evaluation.splits import Split
from core.evaluation.statistics import bootstrap_difference, corrected_t, holm, signed_rank

TESTS = ("t", "wilcoxon", "bootstrap")
Row = dict[str, Any]


@dataclass(frozen=True, slots=True)
class FoldScores:
    probability: list[float]
    """Of the fold's held-out bags, in order."""
    threshold: float
    prototypes: int | None
    seconds: float


@dataclass(slots=True)
class Outcome:
    method: Method
    features: str | None
    """Named where several kinds are compared."""
    folds: list[FoldScores] = field(default_factory=list)
    error: str | None = None

    @property
    def name(self) -> str:
        return f"{self.method.name} ({self.features})" if self.features else self.method.name


def compared(
    cohort: Cohort, folds: Sequence[Split], outcomes: Sequence[Outcome], seed: int
) -> list[Row]:
    """Each method is tested against the first that did not fail."""
    positive, patients = cohort.positive, cohort.patients
    order = np.concatenate([fold.test for fold in folds]).argsort()
    rows, scored = [], []
    for outcome in outcomes:
        row: Row = {"method": outcome.name, "auc": None, "error": outcome.error}
        rows.append(row)
        if outcome.error:
            continue
        parts = [np.array(fold.probability) for fold in outcome.folds]
        scores = np.concatenate(parts)[order]
        calls = [part >= fold.threshold for part, fold in zip(parts, outcome.folds, strict=True)]
        areas = [auc(positive[fold.test], scores[fold.test]) for fold in folds]
        known = np.array([area for area in areas if area is not None])
        row |= performance(positive, scores, np.concatenate(calls)[order], patients, seed) | {
            "fold_aucs": areas,
            "fold_mean": float(known.mean()) if len(known) else None,
            "fold_sd": float(known.std(ddof=1)) if len(known) > 1 else None,
            "prototypes": [fold.prototypes for fold in outcome.folds if fold.prototypes],
            "kmeans": outcome.method.kmeans,
            "features": outcome.features,
            "seconds": sum(fold.seconds for fold in outcome.folds),
            "roc": roc(positive, scores),
        }
        scored.append((row, scores, known))
    (first, first_scores, first_areas), *others = scored
    weights = resampling_weights(patients, seed)
    for row, scores, known in others:
        interval, p = bootstrap_difference(positive, scores, first_scores, weights)
        row |= {
            "against": first["method"],
            "difference": row["auc"] - first["auc"],
            "difference_interval": interval,
            "p": {
                "t": corrected_t(known - first_areas, test_per_train=1 / (len(folds) - 1)),
                "wilcoxon": signed_rank(positive, scores, first_scores, patients),
                "bootstrap": p,
            },
        }
    corrected = {test: holm([row["p"][test] for row, *_ in others]) for test in TESTS}
    for place, (row, *_) in enumerate(others):
        row["p_holm"] = {test: corrected[test][place] for test in TESTS}
    return rows
