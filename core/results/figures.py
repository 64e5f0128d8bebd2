"""A model's evaluation as plotly figures, in plotly's JSON."""

from collections.abc import Sequence
from html import escape
from typing import Any

POSITIVE, NEGATIVE, QUIET = "#e8604c", "#5b8fe0", "#8a93a2"
MAX_LETTERS = 24
"""Of a name on an axis, whose room is taken from the plot."""
Figure = dict[str, Any]


def plain(text: str) -> str:
    """plotly reads some HTML in its labels, and a pair of dollar signs as TeX."""
    return escape(text, quote=False).replace("$", "&#36;")


def figure(traces: list[dict], x: dict, y: dict, **layout: object) -> Figure:
    axis = {
        "gridcolor": "#8a93a233",
        "ticklabelstandoff": 4,
        "zerolinecolor": QUIET,
        "automargin": True,
        "fixedrange": True,
    }
    return {
        "data": traces,
        "layout": {
            "paper_bgcolor": "#0000",
            "plot_bgcolor": "#0000",
            "font": {"color": "#a3abb9", "family": "Inter, sans-serif", "size": 12},
            "margin": {"l": 10, "r": 10, "t": 30, "b": 10},
            "legend": {"orientation": "h", "y": 1, "yanchor": "bottom", "x": 0},
            "xaxis": axis | x,
            "yaxis": axis | y,
            **layout,
        },
    }


def titled(text: str, **axis: object) -> dict:
    return {"title": {"text": plain(text), "standoff": 8}, **axis}


def roc_figure(training: dict) -> Figure:
    evaluation = training["evaluation"]

    def curve(points: list, name: str, colour: str, width: float, **more: object) -> dict:
        line = {"color": colour, "width": width}
        return {"x": points[0], "y": points[1], "mode": "lines", "name": name, "line": line, **more}

    folds = [
        curve(fold["roc"], f"Fold {number}: AUC {fold['auc']:.2f}", QUIET, 1, showlegend=False)
        for number, fold in enumerate(evaluation["folds"], start=1)
        if fold["roc"]
    ]
    chance = curve([[0, 1], [0, 1]], "Chance", "#8a93a255", 1, showlegend=False)
    whole = curve(evaluation["roc"], "All held-out scores; thin lines are folds", "#6cb2ff", 3)
    return figure(
        [chance, *folds, whole],
        titled("1 − specificity", range=[-0.01, 1.01]),
        titled("Sensitivity", range=[-0.01, 1.01]),
        showlegend=True,
        hoverlabel={"namelength": -1},
    )


def density_figure(training: dict) -> Figure:
    traces = []
    for side, colour in (("negative", NEGATIVE), ("positive", POSITIVE)):
        counts = training["evaluation"]["histograms"][side]
        x = [(place + 0.5) / len(counts) for place in range(len(counts))]
        y = [count / sum(counts) for count in counts]
        traces.append(_bars(plain(training[side]), x, y, colour) | {"opacity": 0.65})
    at = training["threshold"]
    line = {"type": "line", "x0": at, "x1": at, "y0": 0, "y1": 1, "yref": "paper"}
    return figure(
        traces,
        titled("Held-out probability; the line is the threshold", range=[0, 1]),
        titled("Share of the class", tickformat=".0%"),
        barmode="overlay",
        bargap=0.05,
        shapes=[line | {"line": {"color": "#e8eaee", "dash": "dot", "width": 1.5}}],
    )


def mix_figure(training: dict, names: Sequence[str]) -> Figure:
    shares = training["evaluation"]["mean_shares"]
    series = [
        (plain(training[side]), shares[side], colour)
        for side, colour in (("positive", POSITIVE), ("negative", NEGATIVE))
    ]
    return _by_prototype(series, names, titled("Mean share of the tissue", tickformat=".0%"))


def effect_figure(training: dict, names: Sequence[str]) -> Figure:
    evaluation = training["evaluation"]
    series = [
        ("Of its share", evaluation["share_d"], "#c9ced8"),
        ("Of its held-out evidence", evaluation["evidence_d"], "#f2c14e"),
    ]
    return _by_prototype(
        series, names, titled(f"Cohen's d; above 0 is more in {training['positive']}")
    )


def _by_prototype(series: list[tuple[str, list, str]], names: Sequence[str], x: dict) -> Figure:
    # By position, since two prototypes may have one name.
    places = list(range(len(names)))
    style = {"orientation": "h", "hovertext": list(map(plain, names)), "hoverinfo": "x+text+name"}
    traces = [_bars(name, values, places, colour) | style for name, values, colour in series]
    short = [name if len(name) <= MAX_LETTERS else f"{name[: MAX_LETTERS - 1]}…" for name in names]
    y = {
        "tickvals": places,
        "ticktext": [f"{plain(name)} " for name in short],
        "autorange": "reversed",
    }
    return figure(traces, x, y | {"showgrid": False, "zeroline": False}, bargap=0.25)


def _bars(name: str, x: Sequence, y: Sequence, colour: str) -> dict:
    return {"type": "bar", "name": name, "x": x, "y": y, "marker": {"color": colour}}
