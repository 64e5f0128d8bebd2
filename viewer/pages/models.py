"""The Models page. `assets/app/models` fills its left side; a callback draws the evaluation."""

from collections import defaultdict
from typing import Any
from urllib.parse import urlencode

from dash import Dash, Input, Output, dcc, html

from core.errors import MorphoscopeError
from core.results import figures
from core.results.findings_files import PLOT_CONFIG
from core.results.models import Model
from core.results.naming import named_prototypes
from core.results.patients import held_out_scores
from core.results.wording import training_facts
from core.study.reviews import is_blind
from core.study.study import Study
from viewer.context import Context
from viewer.pages.dialog import asking

MAX_ERRORS = 200


def layout() -> list[object]:
    return [
        html.Aside(id="model-inputs", className="side"),
        html.Div(
            [html.Div(id="model-jobs"), html.Div(id="evaluation")], id="model-main", tabIndex=0
        ),
        dcc.Store(id="evaluation-request"),
    ]


def register(dash: Dash, context: Context) -> None:
    @dash.callback(
        Output("evaluation", "children"),
        Input("evaluation-request", "data"),
        prevent_initial_call=True,
    )
    def show(request: dict) -> object:
        try:
            model = context.models.find(request["model"]) if request.get("model") else None
        except MorphoscopeError as error:
            return html.P(str(error), className="error")
        return _evaluation(context.study, model) if model and model.training else _untrained(model)


def _untrained(model: Model | None) -> html.Div:
    title = f"The model “{model.name}” is not trained yet" if model else "No model yet"
    text = (
        "No EGFR or ER model comes with Morphoscope. To train one, add H&E slides or import their "
        "features, and upload a table with each patient's result. Editors can then train."
    )
    return html.Div([html.H1(title), html.P(text)], className="empty")


def _card(title: str, *content: Any) -> html.Section:
    return html.Section([html.H2(title), *content], className="card")


def _plot(title: str, figure: figures.Figure, height: int = 280) -> html.Section:
    return _card(title, dcc.Graph(figure=figure, config=PLOT_CONFIG, style={"height": height}))  # type: ignore[arg-type]


def _evaluation(study: Study, model: Model) -> list[object]:
    training = model.card["training"]
    names = [named.name for named in named_prototypes(study, model)]
    facts = [
        part
        for name, text in training_facts(model).items()
        for part in (html.Dt(name), html.Dd(text))
    ]
    notes = ["Trained on synthetic slides: it means nothing for real tissue."] * model.card[
        "synthetic"
    ]
    height = max(280, 90 + 26 * len(names))
    cards = [
        _card("Cross-validation", html.Dl(facts)),
        _plot("ROC", figures.roc_figure(training), 330),
        _card("Held-out calls", _confusion(training), *_errors(study, model)),
        _plot("Scores by class", figures.density_figure(training)),
        _plot("Prototype mix by class", figures.mix_figure(training, names), height),
        _plot("Effect sizes", figures.effect_figure(training, names), height),
    ]
    return [
        html.H1([model.name, html.Span(f" revision {model.revision}", className="quiet")]),
        *(html.P(note, className="note") for note in [*notes, *training["notes"]]),
        html.Div(cards, className="cards"),
    ]


def _confusion(training: dict) -> html.Table:
    counts, sides = training["evaluation"]["confusion"], ("positive", "negative")
    head = html.Tr([html.Td(), *(html.Th(f"Called {training[side]}") for side in sides)])
    rows = [
        html.Tr(
            [
                html.Th(f"Is {training[side]}"),
                *(html.Td(f"{counts[key]:,}", className=key[0]) for key in keys),
            ]
        )
        for side, keys in zip(sides, (("tp", "fn"), ("fp", "tn")), strict=True)
    ]
    return html.Table(html.Tbody([head, *rows]), className="confusion")


def _errors(study: Study, model: Model) -> list[object]:
    scores = held_out_scores(study, model)
    if not scores:
        return [html.P("Each patient's score is in the study that trained it.", className="quiet")]
    if is_blind(study, asking()):
        return [html.P("The errors are not listed in blind mode.", className="quiet")]
    members = defaultdict(list)
    for slide in study.slides.all():
        if (score := scores.get(slide.id)) and score["label"] != score["positive"]:
            members[score["member"]].append(slide)
    lists = []
    for title, called in (("False positives", True), ("False negatives", False)):
        wrong = [
            slides for slides in members.values() if scores[slides[0].id]["positive"] == called
        ]
        wrong.sort(key=lambda slides: scores[slides[0].id]["probability"], reverse=called)
        links = [
            html.A(
                [html.Span(first.patient or first.name), f"{scores[first.id]['probability']:.2f}"],
                href="viewer?"
                + urlencode({"slide": first.id, "model": model.reference, "layer": "evidence"}),
                title=first.name,
            )
            for first, *_ in wrong[:MAX_ERRORS]
        ]
        worst = f", the worst {MAX_ERRORS}" if len(wrong) > MAX_ERRORS else ""
        lists.append(
            html.Div([html.H2(title + worst), html.Div(links or "None", className="errors")])
        )
    return [html.Div(lists, className="fields")]
