"""How a frozen model did on a cohort and on its subgroups."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.stats import binomtest

from core.evaluation.cohort import Cohort
from core.evaluation.crossvalidation import FEW_PER_CLASS, SCORE_BINS
from core.evaluation.metrics import performance, roc
from core.evaluation.subsets import MIN_NAMED
from core.results.findings import Case, Table
from core.study.slides import natural_order

MIN_TO_RESAMPLE = 3
"""With fewer in a class, resampling gives an interval that is narrow for lack of anyone else."""
_SIDES = ("positive", "negative")

Measured = dict[str, Any]


def measure(cohort: Cohort, cases: Sequence[Case], chosen: np.ndarray) -> Measured:
    """Of the members that `chosen` marks, under the names that a training's evaluation uses."""
    positive, patients = cohort.positive[chosen], cohort.patients[chosen]
    scores, correct, unfamiliar = (
        np.array([getattr(case, part) for case in cases])[chosen]
        for part in ("probability", "correct", "unfamiliar")
    )
    sides = dict(zip(_SIDES, (positive, ~positive), strict=True))
    found = performance(positive, scores, positive == correct, patients, seed=0)
    if min(len(set(patients[side])) for side in sides.values()) < MIN_TO_RESAMPLE:
        found["auc_interval"] = None
    return {
        "patients": len(set(patients)),
        "counts": {name: int(side.sum()) for name, side in sides.items()},
        **found,
        **_rate_intervals(found["confusion"]),
        "unfamiliar": int(unfamiliar.sum()),
        "roc": roc(positive, scores),
        "histograms": {
            name: np.histogram(scores[side], SCORE_BINS, (0, 1))[0].tolist()
            for name, side in sides.items()
        },
    }


def _rate_intervals(confusion: Mapping[str, int]) -> dict[str, list[float] | None]:
    """Wilson's, which stays wide for 7 of 7 where a bootstrap's has no width."""

    def interval(right: int, wrong: int) -> list[float] | None:
        if not right + wrong:
            return None
        return list(binomtest(right, right + wrong).proportion_ci(method="wilson"))

    return {
        "sensitivity_interval": interval(confusion["tp"], confusion["fn"]),
        "specificity_interval": interval(confusion["tn"], confusion["fp"]),
    }


def subgroups(cohort: Cohort, labels: Mapping[str, str]) -> dict[str, np.ndarray]:
    """Marks the members of each; every member is in one."""
    values = [{labels[s.id] for s in one.slides if s.id in labels} for one in cohort.members]
    names = np.array([min(v) if len(v) == 1 else "(several)" if v else "(missing)" for v in values])
    patients, groups = cohort.patients, dict[str, np.ndarray]()
    for name in sorted(set(names.tolist()), key=natural_order):
        if len(set(patients[names == name])) >= MIN_NAMED:
            groups[name] = names == name
    if (rest := ~np.isin(names, list(groups))).any():
        groups[f"(groups of under {MIN_NAMED})"] = rest
    return groups


def in_training(training: Mapping[str, Any]) -> Measured:
    evaluation = training["evaluation"]
    return {**training, **evaluation, **_rate_intervals(evaluation["confusion"])}


def tables(cohort: Cohort, groups: Mapping[str, Measured]) -> list[Table]:
    def pair(found: Measured, name: str) -> list[float | None]:
        return [found[name], *(found[f"{name}_interval"] or (None, None))]

    performances = [
        [
            *(name, one["patients"], *(one["counts"][side] for side in _SIDES), *pair(one, "auc")),
            *(one[part] for part in ("balanced_accuracy", "f1", "unfamiliar")),
        ]
        for name, one in groups.items()
    ]
    calls = [
        [
            *(name, *(one["confusion"][part] for part in ("tp", "fn", "fp", "tn"))),
            *(*pair(one, "sensitivity"), *pair(one, "specificity")),
        ]
        for name, one in groups.items()
    ]
    counts = ("Group", "Patients", *(f"{side.capitalize()} {cohort.unit}s" for side in _SIDES))
    return [
        Table(
            "Performance",
            [*counts, "AUC", "AUC low", "AUC high", "Balanced accuracy", "F1", "Unfamiliar"],
            performances,
            "Low and high bound a 95% interval. A group with one class has no AUC. The last row "
            "is the model's own cross-validation.",
        ),
        Table(
            "Calls",
            [
                *("Group", "TP", "FN", "FP", "TN"),
                *("Sensitivity", "Sens. low", "Sens. high"),
                *("Specificity", "Spec. low", "Spec. high"),
            ],
            calls,
            "True and false positives and negatives. No threshold was fitted to these patients.",
        ),
    ]


def caveats(cohort: Cohort, whole: Measured) -> list[str]:
    notes, fewest, units = [], min(whole["counts"].values()), f"{cohort.unit}s"
    if not fewest:
        notes.append(f"All of these {units} are of one class, so there is no AUC.")
    elif fewest < FEW_PER_CLASS:
        notes.append(f"One class has only {fewest} of the {units}: too few for reliable figures.")
    if whole["unfamiliar"]:
        notes.append(
            f"{units.capitalize()} unlike the training data: {whole['unfamiliar']:,} of "
            f"{len(cohort.members):,}. They get no call in the viewer, but count here."
        )
    return notes


def brief(found: Measured) -> Measured:
    return {name: value for name, value in found.items() if name not in ("roc", "histograms")}
