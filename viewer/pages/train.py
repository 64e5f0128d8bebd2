"""The dialog that starts a training."""

import re
from dataclasses import asdict

import dash_bootstrap_components as dbc
from dash import Dash, Input, Output, html

from core.errors import MorphoscopeError
from core.heads.settings import Loss, Preset, TrainingSettings
from core.recipe import Recipe
from core.results.models import check_name
from core.study.encoders import require_source
from core.study.jobs import Request
from core.study.people import Role
from core.study.study import Study
from viewer.context import Context
from viewer.pages import question
from viewer.pages.dialog import asking, dialog, field
from viewer.pages.encoders import encoder_choices, usual_encoder
from viewer.pages.question import USUAL, Choices, options

_HEADS = {
    "auto": "All three; use what validates best",
    "linear": "Linear, on the mean patch",
    "attention": "Attention",
    "prototype": "Prototype",
}
_LOSSES = {USUAL: "Each head's own", **{loss.value: loss.value.capitalize() for loss in Loss}}
PRESETS = {Preset.default.value: "Recommended", Preset.paper.value: "As published"}
_ENCODER, _HELD, _MODEL = "encoder:", "held:", "model:"


def layout() -> html.Div:
    def select(name: str, titles: dict[str, str] | None = None) -> dbc.Select:
        value = next(iter(titles or ()), None)
        return dbc.Select(id=f"train-{name}", options=options(titles or {}), value=value)

    start = (
        "Keeping a model's prototypes keeps their names and descriptions. "
        "To hold some patients out for an evaluation, find new ones."
    )
    naming = [
        field("Model name", dbc.Input(id="train-name"), "A used name gets a new revision."),
        field("Folds keep together", select("group"), "By site is the harder test."),
        question.where_field("train"),
    ]
    method = [
        field("Head", select("head", _HEADS)),
        field("Loss", select("loss", _LOSSES)),
        field("Settings", select("preset", PRESETS)),
    ]
    per_slide = dbc.Checkbox(id="train-per-slide", label="Labels belong to slides, not patients")
    body = [
        question.class_fields("train", "Predict"),
        field("Prototypes and features", select("start"), start),
        html.Div(naming, className="fields"),
        html.Details([html.Summary("Method"), html.Div(method, className="fields"), per_slide]),
    ]
    return dialog("train", "Train a model", body, "Train", size="lg")


def register(dash: Dash, context: Context) -> None:
    study, models = context.study, context.models

    @question.on_open(dash, "train", "target", "group", "start")
    def show(request: dict) -> list[Choices]:
        known = {model.reference: model.recipe.title for model in models.all()[0]}
        starts = {_MODEL + name: f"Keep those of {name} ({title})" for name, title in known.items()}
        starts |= {value: f"Find new ones, with {title}" for value, title in _fresh(study).items()}
        fresh = [_HELD + recipe.key for recipe in study.recipes()] or [
            _ENCODER + usual_encoder(study)
        ]
        usual = (f"{_MODEL}{request.get('model')}", fresh[0], *starts)
        return [
            (question.target_titles(study), request.get("target")),
            question.group_choices(study),
            (starts, next((one for one in usual if one in starts), None)),
        ]

    question.list_classes(dash, context, "train")

    @dash.callback(
        Output("train-name", "value"), Input("train-target", "value"), prevent_initial_call=True
    )
    def propose_name(target: str | None) -> str:
        return "-".join(re.findall(r"\w+", target or ""))[:80]

    @question.on_start(
        dash, "train", "start", "name", "group", "head", "loss", "preset", "per-slide"
    )
    def start(given: dict[str, str]) -> None:
        asked = question.checked(study, given)
        settings = TrainingSettings(
            given["head"], given["preset"], (given["loss"] or "").strip() or None
        )
        arguments = {
            "models": str(models.folder),
            "name": check_name((given["name"] or "").strip()),
            "question": asdict(asked),
            "settings": asdict(settings),
            **_source(context, given["start"] or ""),
        }
        study.jobs.start_afresh(Request("train", arguments))


def _fresh(study: Study) -> dict[str, str]:
    """What new prototypes can be found with. An encoder's name may be a path on the server."""
    held = {_HELD + recipe.key: recipe.title for recipe in study.recipes()}
    if asking().role < Role.owner:
        return held
    used = {recipe.encoder for recipe in study.recipes()}
    return held | {
        _ENCODER + name: f"{title} ({size})"
        for name, (title, _, size, _, _) in encoder_choices(study).items()
        if name not in used
    }


def _source(context: Context, start: str) -> dict[str, object]:
    """Only the owner can name an encoder, or start a training that may download one."""
    owner = asking().role == Role.owner
    held = {_HELD + recipe.key: recipe for recipe in context.study.recipes()}
    if start.startswith(_MODEL):
        model = context.models.find(start.removeprefix(_MODEL))
        if not owner:
            require_at_hand(context.study, model.recipe, model.recipe.revision)
        return {"keep": str(model.folder), "download": owner}
    if start in held:
        if not owner:
            require_at_hand(context.study, held[start], held[start].revision)
        return {"keep": None, "recipe": asdict(held[start]), "download": owner}
    if owner and start.startswith(_ENCODER):
        return {"keep": None, "encoder": start.removeprefix(_ENCODER), "download": True}
    raise MorphoscopeError(
        "Choose a model's prototypes, or features that the study holds. "
        "Only the owner can bring in another encoder."
    )


def require_at_hand(study: Study, recipe: Recipe, revision: str | None) -> None:
    from core.encoders.weights import is_downloaded

    if not (recipe.imported or is_downloaded(require_source(study, recipe), revision)):
        raise MorphoscopeError(
            f"The encoder of these features ({recipe.title}) is not on this machine. "
            "Ask the owner to fetch it, or choose other features."
        )
