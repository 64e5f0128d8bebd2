"""The dialog that starts an evaluation."""

from dataclasses import asdict

import dash_bootstrap_components as dbc
from dash import Dash, html

from core.errors import MorphoscopeError
from core.evaluation.external import Evaluation, cohort_for
from core.study.jobs import Request
from core.study.people import Role
from viewer.context import Context
from viewer.pages import question
from viewer.pages.dialog import asking, dialog, field
from viewer.pages.question import USUAL, Choices, options

_WHO = {
    "new": "Patients that the model has not seen",
    "held-out": "Its training patients, by their cross-validated scores",
}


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

    @question.on_open(dash, "evaluate", "model", "target", "by")
    def show(request: dict) -> list[Choices]:
        trained = {one.reference: one.training for one in models.all()[0] if one.training}
        model = next((one for one in (request.get("model"), *trained) if one in trained), None)
        targets = question.target_titles(study)
        target = trained[model]["target"] if model else None
        groups = {name: name for name, found in study.labels.columns().items() if len(found) > 1}
        titles = {name: f"{name}, trained on {one['target']}" for name, one in trained.items()}
        return [
            (titles, model),
            (targets, target if target in targets else None),
            ({USUAL: "None", **groups}, USUAL),
        ]

    question.list_classes(dash, context, "evaluate", of_model=True)

    @question.on_start(dash, "evaluate", "model", "who", "by")
    def start(given: dict[str, str]) -> None:
        if not given["model"]:
            raise MorphoscopeError("There is no trained model to evaluate. Train one first.")
        model, by = models.find(given["model"]), given["by"]
        asked = Evaluation(
            *(given["target"] or None, given["positive"] or None, given["negative"] or None),
            where=question.conditions(given["where"]),
            by=(by,) if by and by != USUAL else (),
            held_out=given["who"] == "held-out",
        )
        cohort_for(study, model, asked)
        owner = asking().role == Role.owner
        arguments = {"model": str(model.folder), "asked": asdict(asked), "download": owner}
        study.jobs.start_afresh(Request("evaluate", arguments))
