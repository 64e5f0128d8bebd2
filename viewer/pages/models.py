"""The Models page. `assets/app/models` fills its left side; a callback draws the chosen result."""

from dash import Dash, Input, Output, dcc, html

from core.errors import MorphoscopeError
from core.results import figures
from core.results.findings import Case, Plot
from core.results.models import Model
from core.results.naming import named_prototypes
from core.results.patients import held_out_scores
from core.results.wording import training_facts
from core.study.reviews import is_blind
from core.study.study import Study
from viewer.context import Context
from viewer.pages.cards import BLIND, card, error_lists, fact_list, plot_card
from viewer.pages.dialog import asking
from viewer.pages.findings import findings_view


def layout() -> list[object]:
    return [
        html.Aside(id="model-inputs", className="side"),
        html.Div(
            [html.Div(id=part) for part in ("model-jobs", "findings-bar", "evaluation")],
            id="model-main",
            tabIndex=0,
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
            if request.get("findings"):
                return findings_view(context.study, request["findings"])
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


def _evaluation(study: Study, model: Model) -> list[object]:
    training = model.card["training"]
    names = [named.name for named in named_prototypes(study, model)]
    notes = ["Trained on synthetic slides: it means nothing for real tissue."] * model.card[
        "synthetic"
    ]
    height = max(280, 90 + 26 * len(names))
    cards = [
        card("Cross-validation", fact_list(training_facts(model))),
        plot_card(Plot("ROC", figures.roc_figure(training), 330)),
        card("Held-out calls", _confusion(training), _errors(study, model)),
        plot_card(Plot("Scores by class", figures.density_figure(training), 280)),
        plot_card(Plot("Prototype mix by class", figures.mix_figure(training, names), height)),
        plot_card(Plot("Effect sizes", figures.effect_figure(training, names), height)),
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


def _errors(study: Study, model: Model) -> object:
    scores, training = held_out_scores(study, model), model.card["training"]
    if not scores:
        return html.P("Each patient's score is in the study that trained it.", className="quiet")
    if is_blind(study, asking()):
        return html.P(BLIND, className="quiet")
    names, cases = {True: training["positive"], False: training["negative"]}, {}
    for slide in study.slides.all():
        if (score := scores.get(slide.id)) and score["member"] not in cases:
            label, call = names[score["label"]], names[score["positive"]]
            cases[score["member"]] = Case(
                [slide.id],
                label,
                call,
                score["probability"],
                label == call,
                name=slide.patient or slide.name,
            )
    return error_lists(list(cases.values()), training["positive"], model.reference)
