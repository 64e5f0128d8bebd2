"""The dialog that starts a comparison of methods."""

from dataclasses import asdict

import dash_bootstrap_components as dbc
from dash import Dash, Input, Output, html

from core.errors import MorphoscopeError
from core.evaluation import methods
from core.evaluation.methods import Experiment, Plan
from core.study.jobs import Request
from viewer.context import Context
from viewer.pages import question
from viewer.pages.dialog import dialog, field
from viewer.pages.question import USUAL, Choices, options
from viewer.pages.train import PRESETS, require_at_hand

_EXPERIMENTS = {
    USUAL: "The methods ticked below",
    Experiment.papers: "The default against both papers' settings",
    Experiment.prototypes: "Automatic prototypes against k-means",
    Experiment.baselines: "The prototype head against four baselines",
    Experiment.latent: "Latent sizes",
    Experiment.concentration: "Concentrations α",
    Experiment.smoothing: "Smoothings c",
    Experiment.loss: "Losses",
    Experiment.encoder: "Encoders",
    Experiment.macenko: "With and without stain normalisation",
}
_METHODS = {
    "default": "Default, as Train fits it",
    "linear": "Linear head",
    "attention": "Attention head",
    "prototype": "Prototype head",
    "paper-a": "Danaei Mehr et al.",
    "paper-b": "Chatterji et al.",
    "clam": "CLAM",
    "transmil": "TransMIL",
    "dtfd": "DTFD",
    "acmil": "ACMIL",
}


def layout() -> html.Div:
    titles = options({name: _METHODS.get(name, name) for name in methods.NAMES})
    heads = dbc.Checklist(id="compare-heads", options=titles, value=[*methods.USUAL], inline=True)
    experiment = dbc.Select(id="compare-experiment", options=options(_EXPERIMENTS), value=USUAL)
    preset = dbc.Select(id="compare-preset", options=options(PRESETS), value=next(iter(PRESETS)))
    group = field("Folds keep together", dbc.Select(id="compare-group"))
    body = [
        question.class_fields("compare", "Predict"),
        dbc.Checkbox(id="compare-per-slide", label="Labels belong to slides, not patients"),
        html.Div([question.where_field("compare"), group], className="fields"),
        html.Div([field("Compare", experiment), field("Settings", preset)], className="fields"),
        html.Div([html.H2("Methods, each tested against the first"), heads], id="compare-methods"),
        html.H2("Features"),
        dbc.Checklist(id="compare-features"),
    ]
    return dialog("compare", "Compare methods", body, "Compare", size="lg")


def register(dash: Dash, context: Context) -> None:
    study = context.study

    @question.on_open(dash, "compare", "target", "group", "features")
    def show(request: dict) -> list[Choices]:
        targets = question.target_titles(study)
        target = next((one for one in (request.get("target"), *targets) if one in targets), None)
        held = {recipe.key: recipe.title for recipe in study.recipes()}
        return [(targets, target), question.group_choices(study), (held, list(held)[:1])]

    question.list_classes(dash, context, "compare")

    @dash.callback(
        Output("compare-methods", "hidden"),
        Input("compare-experiment", "value"),
        prevent_initial_call=True,
    )
    def hide_methods(experiment: str) -> bool:
        return experiment != USUAL

    @question.on_start(
        dash, "compare", "group", "per-slide", "features", "experiment", "heads", "preset"
    )
    def start(given: dict[str, str]) -> None:
        asked, experiment = question.checked(study, given), given["experiment"].strip() or None
        heads = [] if experiment else [name for name in methods.NAMES if name in given["heads"]]
        if not (experiment or heads):
            raise MorphoscopeError("Tick the methods to compare.")
        plan = Plan(heads, experiment, given["preset"])
        plan.methods()
        recipes = [recipe for recipe in study.recipes() if recipe.key in (given["features"] or ())]
        if not recipes:
            raise MorphoscopeError(
                "Tick the features to use. If none are listed, import some or train a model first."
            )
        for recipe in recipes:
            require_at_hand(context.study, recipe, None)
        arguments = {"question": asdict(asked), "plan": asdict(plan), "download": False}
        study.jobs.start_afresh(
            Request("compare", arguments | {"recipes": [*map(asdict, recipes)]})
        )
