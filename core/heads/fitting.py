"""Everything that is learnt from one training set, and from nothing else."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch

from core.errors import CohortError
from core.evaluation.splits import Split, can_train, stratified_folds
from core.features.bags import Bag, equal_samples
from core.heads.attention import fit_attention
from core.heads.blend import choose_blend
from core.heads.classifier import Classifier
from core.heads.familiarity import fit_familiarity
from core.heads.linear import fit_linear
from core.heads.loop import Task
from core.heads.prototype import fit_prototype, summarise
from core.heads.settings import Loss, TrainingSettings
from core.progress import QUIET, Progress
from core.prototypes.prototypes import Prototypes

INNER_FOLDS = 4
FAIR_SHARE = 0.5
"""A validation set will do if each class has this much of the share that it has overall."""
SAMPLE_ROWS = 20_000
SUMMARY_ROWS = 2048
"""Of each bag, for its mean and its summary. Rows are in even order, so more would add little."""


def inner_task(
    positive: np.ndarray,
    groupings: Sequence[np.ndarray],
    seed: int,
    device: str,
    progress: Progress,
) -> Task:
    """Validates on the first of `groupings` that leaves enough of each class to train on."""
    options = (stratified_folds(positive, groups, INNER_FOLDS, seed) for groups in groupings)
    if not (usable := [splits for splits in options if can_train(positive, splits)]):
        raise CohortError("Too few patients of one class are left to train on. Add more of them.")

    def fairness(split: Split) -> float:
        """A site may hold one class only, and calibrating on it would call everybody that."""
        part, whole = (
            np.bincount(some, minlength=2) / len(some) for some in (positive[split.test], positive)
        )
        return min(FAIR_SHARE, *(part / whole))

    lone = max(chain.from_iterable(usable), key=fairness)
    return Task(positive, usable[0], lone, seed, device, progress)


def fit_classifier(
    bags: Sequence[Bag],
    positive: np.ndarray,
    groupings: Sequence[np.ndarray],
    prototypes: Prototypes,
    settings: TrainingSettings,
    *,
    progress: Progress = QUIET,
) -> Classifier:
    task = inner_task(positive, groupings, settings.seed, prototypes.centres.device.type, progress)
    samples = equal_samples(bags, SAMPLE_ROWS)
    means, summaries = [], []
    for place, bag in enumerate(bags):
        progress.update("Summarising patients", place, len(bags))
        rows = torch.from_numpy(bag.first(SUMMARY_ROWS))
        means.append(rows.mean(0))
        if "prototype" in settings.heads:
            weight = bag.count / len(rows)
            summaries.append(summarise(prototypes.embed(rows), prototypes.centres, weight=weight))
    fits: dict[str, tuple[Any, np.ndarray]] = {}
    if "linear" in settings.heads:
        loss = settings.loss or Loss.cross_entropy
        fits["linear"] = fit_linear(torch.stack(means), task, loss=loss)
    if "attention" in settings.heads:
        sample = torch.from_numpy(np.concatenate(samples))
        fits["attention"] = fit_attention(bags, sample, task, settings)
    if "prototype" in settings.heads:
        fits["prototype"] = fit_prototype(torch.stack(summaries), task, settings)
    blend = choose_blend({head: held_out for head, (_, held_out) in fits.items()}, positive)
    heads = {head: fitted for head, (fitted, _) in fits.items()}
    return Classifier(prototypes, blend, fit_familiarity(samples, task), **heads)
