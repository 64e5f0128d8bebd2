"""The Slides page: the worklist, whose rows `assets/app/worklist` draws."""

import dash_bootstrap_components as dbc
from dash import html


def layout() -> list[object]:
    return [
        html.Div(
            [
                html.H1("Slides"),
                html.Span(id="worklist-count", className="quiet"),
                html.Div(id="worklist-search"),
                html.Label(id="blind", className="toggle"),
                html.Button("Analyse all", id="prepare", className="button", hidden=True),
                html.Button("Find tissue patterns", id="find-patterns", className="button"),
                dbc.Button("Add slides", id="add-open", color="", class_name="button"),
            ],
            className="page-head",
        ),
        html.Div(id="worklist-filters"),
        html.Div(id="worklist-notices"),
        html.Div(id="worklist"),
    ]
