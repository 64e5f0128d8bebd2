"""The fields that say what is predicted, and on whom, and the callbacks of dialogs that ask."""

import re
from collections.abc import Callable, Mapping

import dash_bootstrap_components as dbc
from dash import Dash, Input, Output, State, html

from core.errors import MorphoscopeError
from core.evaluation.cohort import Question, gather, require_enough, target_columns
from core.evaluation.subsets import EITHER, named_classes
from core.study.study import Study
from viewer.context import Context
from viewer.pages.dialog import field, open_dialog, submits

USUAL = " "
"""The value of a choice that means none. A select shows an empty value as blank."""
_FIELDS = ("target", "positive", "negative", "where")
_POSITIVE = re.compile(r"(?i)pos.*|amplified|mut.*|malignant|tumou?r|high|yes|true|1|\+")
_NOT_PROFILED = "NP"
"""cBioPortal's word for a missing copy number."""

Choices = tuple[dict[str, str], object]
"""A select's titles by value, and what is chosen."""


def options(titles: dict[str, str]) -> list:
    return [{"value": value, "label": label} for value, label in titles.items()]


def class_fields(dialog: str, verb: str) -> html.Div:
    titles = {"target": verb, "positive": "Positive class", "negative": "Negative class"}
    selects = [field(title, dbc.Select(id=f"{dialog}-{part}")) for part, title in titles.items()]
    return html.Div(selects, className="fields")


def where_field(dialog: str) -> html.Label:
    control = dbc.Input(id=f"{dialog}-where", placeholder="All slides")
    return field("Only slides with", control, "For example: site!=A2,B6; sex=female")


def conditions(typed: str | None) -> tuple[str, ...]:
    return tuple(part for part in (typed or "").split(";") if part.strip())


def target_titles(study: Study) -> dict[str, str]:
    return {name: name for name in target_columns(study)}


def group_choices(study: Study) -> Choices:
    columns = study.labels.columns()
    groups = {name: f"Each {name}" for name, found in columns.items() if len(found) > 2}
    return {USUAL: "Each patient", **groups}, USUAL


def checked(study: Study, given: Mapping[str, str]) -> Question:
    """Needs `group` and `per-slide` too. Refuses a cohort that is too small to learn from."""
    if not (given["target"] and given["positive"]):
        raise MorphoscopeError("Choose what to predict, and its positive class.")
    classes = (given["target"], given["positive"], given["negative"])
    group_by = (given["group"] or "").strip() or None
    question = Question(*classes, group_by, bool(given["per-slide"]), conditions(given["where"]))
    require_enough(gather(study, question))
    return question


def on_open(dash: Dash, dialog: str, *parts: str) -> Callable[[Callable], None]:
    """The decorated function is given the scripts' request, and returns `Choices` for each part."""

    def decorate(choose: Callable[[dict], list[Choices]]) -> None:
        request = Input(f"{dialog}-request", "data")

        @dash.callback(*_outputs(dialog, *parts), request, prevent_initial_call=True)
        def show(request: dict) -> list:
            open_dialog(dialog)
            return _values(choose(request))

    return decorate


def on_start(dash: Dash, dialog: str, *parts: str) -> Callable[[Callable], None]:
    """The decorated function is given the values of these parts and the question's, by name."""
    parts = (*_FIELDS, *parts)

    def decorate(start: Callable[[dict[str, str]], None]) -> None:
        states = (State(f"{dialog}-{part}", "value") for part in parts)

        @dash.callback(Input(f"{dialog}-go", "n_clicks"), *states, prevent_initial_call=True)
        @submits(dash, dialog)
        def submit(*values: str) -> dict:
            start(dict(zip(parts, values, strict=True)))
            return {}

    return decorate


def list_classes(dash: Dash, context: Context, dialog: str, *, of_model: bool = False) -> None:
    """Keeps the classes in step with the target and, `of_model`, with the dialog's model."""
    followed = ("target", "model") if of_model else ("target",)
    inputs = (Input(f"{dialog}-{part}", "value") for part in followed)

    @dash.callback(*_outputs(dialog, "positive", "negative"), *inputs, prevent_initial_call=True)
    def follow(target: str | None, reference: str | None = None) -> list:
        models = context.models.all()[0] if reference else []
        training = next((one.training for one in models if one.reference == reference), None)
        return _values(_class_choices(context.study, target, training))


def _outputs(dialog: str, *parts: str) -> list[Output]:
    return [Output(f"{dialog}-{part}", key) for part in parts for key in ("options", "value")]


def _values(choices: list[Choices]) -> list:
    return [value for titles, chosen in choices for value in (options(titles), chosen)]


def _class_choices(study: Study, target: str | None, training: dict | None) -> list[Choices]:
    """Positive, then negative. A `training` proposes its own classes, where they are here."""
    counts = study.labels.columns().get(target or "", {})
    titles = {name: f"{name} ({count:,} slides)" for name, count in counts.items()}
    known = [name for name in counts if name != _NOT_PROFILED]
    rests = {
        EITHER.join(other for other in known if other != name): f"Any but {name}"
        for name in (known if len(known) > 2 else ())
    }
    positive = next(filter(_POSITIVE.fullmatch, counts), None)
    # Among several numbers, such as copy numbers, 1 does not mean yes.
    positive = None if positive == "1" and rests else positive
    negative = next((name for name in counts if positive and name != positive), None)
    if training:
        own = [named_classes(training[side], counts) for side in ("positive", "negative")]
        if all(counts.keys() & side for side in own):
            positive, negative = map(EITHER.join, own)
    chosen = [{name: name} if name else {} for name in (positive, negative)]
    return [(chosen[0] | titles, positive), (chosen[1] | titles | rests, negative)]
