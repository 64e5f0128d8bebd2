"""A comparison as tables and figures."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

from core.evaluation.comparison import TESTS, Row
from core.evaluation.methods import Plan
from core.evaluation.metrics import pooling_note
from core.heads.settings import Preset
from core.recipe import Recipe
from core.results.figures import QUIET, figure, plain, titled
from core.results.findings import Findings, Plot, Table

COLOURS = ("#6cb2ff", "#f2c14e", "#e8604c", "#4fc3a1", "#c58af9", "#ff9f5a", "#f28bb6", "#a3b86c")
MAX_CURVES = len(COLOURS)


def comparison_findings(
    asked: str, rows: Sequence[Row], cohort: dict[str, Any], recipes: Sequence[Recipe], plan: Plan
) -> Findings:
    done = [row for row in rows if not row["error"]]
    counts, folds = cohort["counts"], len(done[0]["fold_aucs"])
    facts = {
        "Cohort": f"{counts['positive']:,} {cohort['positive']} and {counts['negative']:,} "
        f"{cohort['negative']} {cohort['unit']}s",
        "Features": "; ".join(recipe.title for recipe in recipes),
        "Folds": f"{folds}, by {cohort['group_by'] or 'patient'}, seed {plan.seed}",
    }
    if plan.preset == Preset.paper:
        facts["Settings"] = "as published"
    if any(method.baseline for method in plan.methods()):
        facts["Baselines"] = "on the VAE's latents" if plan.latents else "on the features"
    notes = [*cohort["notes"], *(f"{r['method']} failed. {r['error']}" for r in rows if r["error"])]
    notes += pooling_note({row["method"]: (row["auc"], row["fold_aucs"]) for row in done})
    plots = [_intervals(done), _curves(done)]
    if len({row["kmeans"] for row in done} - {None}) > 1:
        plots.append(_by_count(done))
    return Findings(
        id=asked,
        kind="comparison",
        title=f"Comparison of methods for {cohort['target']}"
        + (f": {plan.experiment}" if plan.experiment else ""),
        summary=[{key: value for key, value in row.items() if key != "roc"} for row in rows],
        tables=[_scores(done), *([_differences(done[1:])] if done[1:] else []), _folds(done)],
        plots=plots,
        notes=notes,
        facts=facts,
    )


def _scores(rows: Sequence[Row]) -> Table:
    headings = ["Method", "AUC", "Low", "High", "Sensitivity", "Specificity", "F1", "Prototypes"]
    cells = [
        [
            *(row["method"], row["auc"], *row["auc_interval"]),
            *(row["sensitivity"], row["specificity"], row["f1"], _span(row["prototypes"])),
        ]
        for row in rows
    ]
    note = "Of all held-out scores together. Low and high bound the AUC's 95% interval."
    return Table("Methods", headings, cells, note)


def _span(counts: Sequence[int]) -> str | None:
    if not counts:
        return None
    return f"{min(counts)} to {max(counts)}" if len(set(counts)) > 1 else str(counts[0])


def _differences(rows: Sequence[Row]) -> Table:
    headings = ["Method", "AUC gain", "Low", "High", "p, t-test", "p, Wilcoxon", "p, bootstrap"]
    cells = [
        [row["method"], row["difference"], *row["difference_interval"]]
        + [row["p_holm"][test] for test in TESTS]
        for row in rows
    ]
    note = (
        f"Each p is corrected for the {len(rows)} comparisons (Holm); the 95% intervals are not. "
        if len(rows) > 1
        else ""
    )
    note += (
        "The t-test is of the folds' AUCs (Nadeau–Bengio), and the bootstrap of the AUC over "
        "patients. Wilcoxon's test is of the probability given to the true class, not of the AUC."
    )
    return Table(f"Against {rows[0]['against']}", headings, cells, note)


def _folds(rows: Sequence[Row]) -> Table:
    numbers = [f"Fold {place + 1}" for place in range(len(rows[0]["fold_aucs"]))]
    cells = [
        [row["method"], row["fold_mean"], row["fold_sd"], *row["fold_aucs"], round(row["seconds"])]
        for row in rows
    ]
    note = "A fold with one class has none. A shared VAE's time counts for its first user."
    return Table("AUC by fold", ["Method", "Mean", "SD", *numbers, "Seconds"], cells, note)


def _errors(rows: Sequence[Row]) -> dict[str, Any]:
    return {
        "array": [row["auc_interval"][1] - row["auc"] for row in rows],
        "arrayminus": [row["auc"] - row["auc_interval"][0] for row in rows],
        "thickness": 1.2,
        "width": 3,
    }


def _intervals(rows: Sequence[Row]) -> Plot:
    names, at = [plain(row["method"]) for row in rows], rows[0]["auc"]
    points = {
        "x": [row["auc"] for row in rows],
        "y": names,
        "error_x": _errors(rows),
        "mode": "markers",
        "marker": {"color": COLOURS[0], "size": 8},
        "hovertemplate": "%{y}: %{x:.3f}<extra></extra>",
    }
    line = {"type": "line", "x0": at, "x1": at, "y0": 0, "y1": 1, "yref": "paper"}
    drawn = figure(
        [points],
        titled("Held-out AUC and its 95% interval"),
        {"type": "category", "autorange": "reversed"},
        shapes=[line | {"line": {"color": QUIET, "dash": "dot", "width": 1}}],
    )
    return Plot("AUC of each method", drawn, max(300, 90 + 22 * len(rows)))


def _curves(rows: Sequence[Row]) -> Plot:
    chance = {"x": [0, 1], "y": [0, 1], "mode": "lines", "showlegend": False, "hoverinfo": "skip"}
    traces: list[dict] = [chance | {"line": {"color": "#8a93a255", "width": 1}}]
    for place, (row, colour) in enumerate(zip(rows, cycle(COLOURS))):
        curve = {"x": row["roc"][0], "y": row["roc"][1], "name": plain(row["method"])}
        line = {"color": colour, "width": 1.3 if place else 3}
        visible = place < MAX_CURVES or "legendonly"
        traces.append(curve | {"mode": "lines", "line": line, "visible": visible})
    drawn = figure(
        traces,
        titled("1 − specificity", range=[-0.01, 1.01]),
        titled("Sensitivity", range=[-0.01, 1.01]),
        showlegend=True,
        legend={"x": 1.01, "y": 1},
        hoverlabel={"namelength": -1},
    )
    return Plot("ROC", drawn)


def _by_count(rows: Sequence[Row]) -> Plot:
    series: dict[str, list[Row]] = {}
    for row in (row for row in rows if row["prototypes"]):
        name = row["method"].replace(f"kmeans-{row['kmeans']}", "k-means")
        series.setdefault(name, []).append(row)
    traces = []
    for (name, some), colour in zip(series.items(), cycle(COLOURS)):
        some = sorted(some, key=lambda row: row["prototypes"])
        traces.append(
            {
                "name": plain(name),
                "x": [sum(row["prototypes"]) / len(row["prototypes"]) for row in some],
                "y": [row["auc"] for row in some],
                "error_y": _errors(some),
                "mode": "lines+markers",
                "marker": {"color": colour, "size": 6 if some[0]["kmeans"] else 12},
            }
        )
    x = titled("Prototypes; where found automatically, the mean of the folds")
    return Plot(
        "AUC against the number of prototypes", figure(traces, x, titled("AUC"), showlegend=True)
    )
