"""The cards that the Models page shows a result in."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlencode

from dash import dcc, html

from core.results.findings import Case, Plot
from core.results.findings_files import PLOT_CONFIG

MAX_ERRORS = 200
BLIND = "The errors are not listed in blind mode."


def card(title: Any, *content: Any, wide: bool = False) -> html.Section:
    return html.Section([html.H2(title), *content], className="card" + " wide" * wide)


def plot_card(plot: Plot) -> html.Section:
    graph = dcc.Graph(figure=plot.figure, config=PLOT_CONFIG, style={"height": plot.height})  # type: ignore[arg-type]
    return card(plot.title, graph)


def fact_list(facts: Mapping[str, str]) -> html.Dl:
    return html.Dl([part for name in facts for part in (html.Dt(name), html.Dd(facts[name]))])


def viewer_link(slide_id: str, model: str | None, **place: object) -> str:
    return "viewer?" + urlencode(
        {"slide": slide_id, **({"model": model} if model else {}), **place}
    )


def error_lists(cases: Sequence[Case], positive: str, model: str | None) -> html.Div:
    """The surest mistakes first, each a link to its slide."""
    lists = []
    for title, called in (("False positives", True), ("False negatives", False)):
        wrong = [case for case in cases if not case.correct and (case.call == positive) == called]
        wrong.sort(key=lambda case: case.probability, reverse=called)
        links = [
            html.A(
                [html.Span(case.name), f"{case.probability:.2f}"],
                href=viewer_link(case.slides[0], model, layer="evidence"),
            )
            for case in wrong[:MAX_ERRORS]
        ]
        worst = f", the worst {MAX_ERRORS}" if len(wrong) > MAX_ERRORS else ""
        lists.append(
            html.Div([html.H2(title + worst), html.Div(links or "None", className="errors")])
        )
    return html.Div(lists, className="fields")
