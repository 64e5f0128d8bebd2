"""The figures of an evaluation. Each sets the cohort beside the one that the model learnt from."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from core.evaluation.cohort import Question
from core.results.figures import QUIET, figure, plain, titled
from core.results.findings import Plot

_COLOURS = ("#6cb2ff", "#f2c14e", "#e8604c", "#4fc3a1", "#c792ea")
"""The whole cohort, then its largest subgroups."""

Groups = Mapping[str, dict[str, Any]]


def plots(question: Question, groups: Groups, threshold: float | None) -> list[Plot]:
    """`groups` begins with the whole cohort and ends with the training cohort."""
    whole, *parts, training = groups
    largest = sorted(parts, key=lambda name: -groups[name]["patients"])
    lines: dict[str, dict] = {training: {"color": QUIET, "width": 2, "dash": "dash"}}
    for name, colour in zip([whole, *largest], _COLOURS, strict=False):
        lines[name] = {"color": colour, "width": 3 if name == whole else 1.5}
    densities = {
        "Scores by cohort": ("positive", "negative"),
        f"Scores where {question.target} is {question.positive}": ("positive",),
        f"Scores where {question.target} is {question.negative}": ("negative",),
    }
    return [
        _roc(groups, lines),
        *(_densities(title, groups, lines, sides, threshold) for title, sides in densities.items()),
        *([_forest(groups)] if any(groups[name]["auc_interval"] for name in parts) else []),
    ]


def _curve(name: str, x: object, y: object, line: dict) -> dict:
    return {"x": x, "y": y, "mode": "lines", "name": plain(name), "line": line}


def _roc(groups: Groups, lines: Mapping[str, dict]) -> Plot:
    chance = _curve("Chance", [0, 1], [0, 1], {"color": "#8a93a255", "width": 1})
    curves = [
        _curve(name, points[0], points[1], line)
        for name, line in lines.items()
        if (points := groups[name]["roc"])
    ]
    axes = (titled(text, range=[-0.01, 1.01]) for text in ("1 − specificity", "Sensitivity"))
    traces = [chance | {"showlegend": False}, *curves]
    return Plot("ROC", figure(traces, next(axes), next(axes), showlegend=True), 340)


def _densities(
    title: str,
    groups: Groups,
    lines: Mapping[str, dict],
    sides: tuple[str, ...],
    threshold: float | None,
) -> Plot:
    traces = []
    for name, line in lines.items():
        counts = np.sum([groups[name]["histograms"][side] for side in sides], axis=0)
        if counts.any():
            middles = (np.arange(len(counts)) + 0.5) / len(counts)
            traces.append(_curve(name, middles, counts / counts.sum(), line | {"shape": "hvh"}))
    mark = {"type": "line", "x0": threshold, "x1": threshold, "y0": 0, "y1": 1, "yref": "paper"}
    marks = [mark | {"line": {"color": "#e8eaee", "dash": "dot", "width": 1.5}}] * bool(threshold)
    x = titled("Probability" + "; the dotted line is the threshold" * len(marks), range=[0, 1])
    y = titled("Share of the group", tickformat=".0%", rangemode="tozero")
    return Plot(title, figure(traces, x, y, shapes=marks, showlegend=True), 340)


def _forest(groups: Groups) -> Plot:
    known = {name: one for name, one in groups.items() if one["auc_interval"]}
    areas = np.array([one["auc"] for one in known.values()])
    low, high = np.reshape([one["auc_interval"] for one in known.values()], (-1, 2)).T
    names = [
        f"{plain(name)} ({one['counts']['positive']:,} + {one['counts']['negative']:,}) "
        for name, one in known.items()
    ]
    trace = {
        "x": areas,
        "y": names,
        "mode": "markers",
        "marker": {"color": _COLOURS[0], "size": 8},
        "error_x": {"array": high - areas, "arrayminus": areas - low, "width": 0},
    }
    x = titled("AUC and its 95% interval", range=[0, 1.01])
    y = {"type": "category", "autorange": "reversed", "showgrid": False, "dtick": 1}
    height = max(340, 90 + 22 * len(names))
    return Plot("AUC by subgroup (positive + negative)", figure([trace], x, y), height)
