"""Scoring every patient with a model that never saw them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from core.errors import CohortError
from core.evaluation.cohort import Cohort, require_enough
from core.evaluation.metrics import auc, cohens_d, performance, roc
from core.evaluation.splits import MIN_TO_TRAIN, Split, can_train, stratified_folds
from core.features.bags import Bag
from core.heads.classifier import Classifier
from core.progress import Progress, Within
from core.prototypes.prototypes import Prototypes

FEW_PER_CLASS = 20
SCORE_BINS = 20

Fit = Callable[[np.ndarray, Progress], Classifier]
"""Learns from the members with these indices alone."""


@dataclass(frozen=True, slots=True, eq=False)
class HeldOut:
    fold: int
    probability: float
    threshold: float
    unfamiliar: bool
    head_logits: dict[str, float]
    shares: np.ndarray
    evidence: np.ndarray
    """Both by the final model's prototypes, since each fold has others of its own."""


def plan_folds(cohort: Cohort, count: int, seed: int) -> list[Split]:
    question, positive = cohort.question, cohort.positive
    require_enough(cohort)
    folds = stratified_folds(positive, cohort.groups, count, seed)
    if not can_train(positive, folds, MIN_TO_TRAIN + 1):
        remedy = (
            f"Group by another column than {question.group_by}"
            if question.group_by
            else "Use more folds"
        )
        raise CohortError(
            f"This cohort is too small to evaluate in such folds: one of them leaves under "
            f"{MIN_TO_TRAIN + 1} of a class to train on. {remedy}, or add patients."
        )
    return folds


def cross_validate(
    bags: Sequence[Bag], folds: Sequence[Split], fit: Fit, final: Prototypes, progress: Progress
) -> tuple[list[HeldOut], list[list[str]]]:
    """Each bag's score, and the heads that made each fold's calls."""
    scores, chosen = {}, []
    for number, fold in enumerate(folds, start=1):
        within = Within(progress, f"Fold {number} of {len(folds)}")
        classifier = fit(fold.train, within)
        chosen.append(list(classifier.blend.weights))
        for place, index in enumerate(fold.test):
            within.update("Scoring the held-out patients", place, len(fold.test))
            scores[index] = _score(bags[index], classifier, final, number)
    return [scores[index] for index in range(len(bags))], chosen


def _score(bag: Bag, classifier: Classifier, final: Prototypes, fold: int) -> HeldOut:
    explained = classifier.explain(classifier.patches_of(bag.chunks()))
    labels = np.concatenate([final.assign(chunk)[0] for chunk in bag.chunks()])
    return HeldOut(
        fold=fold,
        probability=explained.probability,
        threshold=classifier.blend.threshold,
        unfamiliar=classifier.unfamiliarity(bag) > 1,
        head_logits=explained.head_logits,
        shares=np.bincount(labels, minlength=final.count) / len(labels),
        evidence=np.bincount(labels, explained.evidence, final.count),
    )


def evaluation_json(
    cohort: Cohort, scores: Sequence[HeldOut], chosen: Sequence[Sequence[str]], seed: int
) -> dict[str, Any]:
    """Sums and curves only: it goes into the model's folder, which names nobody."""
    positive = cohort.positive
    probability = np.array([score.probability for score in scores])
    calls = probability >= np.array([score.threshold for score in scores])
    tested = [np.array([s.fold == n + 1 for s in scores]) for n in range(len(chosen))]
    shares, evidence = (np.array([getattr(s, a) for s in scores]) for a in ("shares", "evidence"))
    sides = {"positive": positive, "negative": ~positive}

    def fold_aucs(values: np.ndarray) -> list[float | None]:
        return [auc(positive[fold], values[fold]) for fold in tested]

    def mean_auc(head: str) -> float | None:
        areas = fold_aucs(np.array([score.head_logits[head] for score in scores]))
        known = [area for area in areas if area is not None]
        return float(np.mean(known)) if known else None

    return {
        **performance(positive, probability, calls, cohort.patients, seed),
        "roc": roc(positive, probability),
        "folds": [
            {
                "size": int(fold.sum()),
                "auc": area,
                "heads": heads,
                "roc": roc(positive[fold], probability[fold]),
            }
            for fold, area, heads in zip(tested, fold_aucs(probability), chosen, strict=True)
        ],
        "head_aucs": {head: mean_auc(head) for head in scores[0].head_logits},
        "unfamiliar": sum(score.unfamiliar for score in scores),
        "histograms": {
            name: np.histogram(probability[side], SCORE_BINS, (0, 1))[0].tolist()
            for name, side in sides.items()
        },
        "mean_shares": {name: shares[side].mean(0).tolist() for name, side in sides.items()},
        "share_d": cohens_d(positive, shares).tolist(),
        "evidence_d": cohens_d(positive, evidence).tolist(),
    }
