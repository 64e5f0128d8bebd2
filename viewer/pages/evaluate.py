"""The dialog that starts an evaluation."""

from dataclasses import asdict

import dash_bootstrap_components as dbc
from dash import Dash, Input, Output, State, html

from core.errors import MorphoscopeError
from core.evaluation.cohort import target_columns
from core.evaluation.external import Evaluation, cohort_for
from core.study.jobs import Request
from core.study.people import Role
from viewer.context import Context
from viewer.pages import question
from viewer.pages.dialog import asking, dialog, field, open_dialog, submits
from viewer.pages.question import USUAL, options

_WHO = {
    "new": "Patients that the model has not seen",
    "held-out": "Its training patients, by their cross-validated scores",
}
_FIELDS = ("model", "who", "by")


def layout() -> html.Div:
    who = dbc.Select(id="evaluate-who", options=options(_WHO), value="new")
    by = dbc.Select(id="evaluate-by")
    body = [
        html.Div(
            [field("Model", dbc.Select(id="evaluate-model")), field("On", who)], className="fields"
        ),
        question.class_fields("evaluate", "Test against"),
        html.Div([question.where_field("evaluate"), field("Subgroups", by)], className="fields"),
        html.P("Nothing is fitted again, not even the threshold.", className="quiet"),
    ]
    return dialog("evaluate", "Evaluate a model", body, "Evaluate", size="lg")


def register(dash: Dash, context: Context) -> None:
    study, models = context.study, context.models

    @dash.callback(
        *(
            Output(f"evaluate-{part}", key)
            for part in ("model", "target", "by")
            for key in ("options", "value")
        ),
        Input("evaluate-request", "data"),
        prevent_initial_call=True,
    )
    def show(request: dict) -> tuple:
        open_dialog("evaluate")
        trained = {one.reference: one.training for one in models.all()[0] if one.training}
        model = next((one for one in (request.get("model"), *trained) if one in trained), None)
        targets = {name: name for name in target_columns(study)}
        target = trained[model]["target"] if model else None
        groups = {name: name for name, found in study.labels.columns().items() if len(found) > 1}
        titles = {name: f"{name}, trained on {one['target']}" for name, one in trained.items()}
        return (
            *(options(titles), model),
            *(options(targets), target if target in targets else None),
            *(options({USUAL: "None", **groups}), USUAL),
        )

    @dash.callback(
        *question.class_outputs("evaluate"),
        Input("evaluate-target", "value"),
        Input("evaluate-model", "value"),
        prevent_initial_call=True,
    )
    def list_classes(target: str | None, reference: str | None) -> tuple:
        trained = {model.reference: model.training for model in models.all()[0]}
        return question.class_choices(study, target, trained.get(reference or ""))

    @dash.callback(
        Input("evaluate-go", "n_clicks"),
        *(State(f"evaluate-{part}", "value") for part in (*_FIELDS, *question.FIELDS)),
        prevent_initial_call=True,
    )
    @submits(dash, "evaluate")
    def start(reference: str | None, who: str, by: str | None, *typed: str) -> dict:
        if not reference:
            raise MorphoscopeError("There is no trained model to evaluate. Train one first.")
        model, (target, positive, negative, where) = models.find(reference), typed
        asked = Evaluation(
            *(target or None, positive or None, negative or None),
            where=question.conditions(where),
            by=(by,) if by and by != USUAL else (),
            held_out=who == "held-out",
        )
        cohort_for(study, model, asked)
        owner = asking().role == Role.owner
        arguments = {"model": str(model.folder), "asked": asdict(asked), "download": owner}
        study.jobs.start_afresh(Request("evaluate", arguments))
        return {}
