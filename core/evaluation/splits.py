"""Folds that keep each patient, or each site, on one side."""

import warnings
from dataclasses import dataclass

import numpy as np

MIN_TO_TRAIN = 3
"""Bags of each class on the training side of any split."""


@dataclass(frozen=True, slots=True, eq=False)
class Split:
    train: np.ndarray
    test: np.ndarray


def stratified_folds(
    positive: np.ndarray, groups: np.ndarray, count: int, seed: int
) -> list[Split]:
    """Each bag is tested once. With fewer groups than `count`, there is a fold for each group."""
    # Applying a model needs only `Split`, and is spared this second of importing.
    from sklearn.model_selection import StratifiedGroupKFold

    names, numbers = np.unique(groups, return_inverse=True)
    if (count := min(count, len(names), int(np.bincount(positive).max()))) < 2:
        return []
    # Renumbered at random, so that the seed matters even where scikit-learn breaks ties in order.
    numbers = np.random.default_rng(seed).permutation(len(names))[numbers]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        folds = list(StratifiedGroupKFold(count).split(positive, positive, numbers))
    return [Split(train, test) for train, test in folds if len(test)]


def can_train(positive: np.ndarray, splits: list[Split], least: int = MIN_TO_TRAIN) -> bool:
    counts = (np.bincount(positive[split.train], minlength=2).min() for split in splits)
    return min(counts, default=0) >= least
