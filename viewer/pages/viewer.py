"""The Viewer page, which `assets/app/viewer` brings to life without callbacks."""

from dash import html


def layout() -> list[object]:
    return [
        html.Aside(
            [
                html.Section(id="slide-card"),
                html.Section([html.H2("Overlay"), html.Div(id="layers"), html.Div(id="opacity")]),
                *(html.Section(id=name) for name in ("sections", "annotations", "views", "saving")),
                html.Section(id="display-options", className="bottom"),
            ],
            className="side left",
            **{"aria-label": "Slide and overlay"},  # type: ignore[arg-type]
        ),
        html.Div(
            [
                html.Div(id="stage"),
                html.Div(id="blend", hidden=True),
                html.Div(id="toolbar", className="floating"),
                html.Div(id="tools", className="floating"),
                html.Div(id="overview", className="floating"),
                html.Div(id="scale-bar", className="floating"),
                html.Div(id="colour-bar", className="floating", hidden=True),
                html.Div(id="tooltip", className="floating", hidden=True),
                html.Div(id="stage-message", hidden=True),
            ],
            id="stage-area",
        ),
        html.Div(id="panes", hidden=True),
        html.Aside(
            [
                html.Section(id=name)
                for name in ("call", "analysis", "concordance", "legend", "examples", "review")
            ],
            className="side right",
            **{"aria-label": "Results"},  # type: ignore[arg-type]
        ),
    ]
