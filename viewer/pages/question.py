"""The fields that say what is predicted, and on whom, in every dialog that asks."""

import re
from collections.abc import Mapping

import dash_bootstrap_components as dbc
from dash import Output, html

from core.errors import MorphoscopeError
from core.evaluation.cohort import Question, gather, require_enough
from core.evaluation.subsets import EITHER, named_classes
from core.study.study import Study
from viewer.pages.dialog import field

USUAL = " "
"""The value of a choice that means none. A select shows an empty value as blank."""
FIELDS = ("target", "positive", "negative", "where")
_POSITIVE = re.compile(r"(?i)pos.*|amplified|mut.*|malignant|tumou?r|high|yes|true|1|\+")
_NOT_PROFILED = "NP"
"""cBioPortal's word for a missing copy number."""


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


def group_options(study: Study) -> list:
    columns = study.labels.columns()
    groups = {name: f"Each {name}" for name, found in columns.items() if len(found) > 2}
    return options({USUAL: "Each patient", **groups})


def checked(study: Study, given: Mapping[str, str]) -> Question:
    """From `FIELDS`, `group` and `per-slide`, provided that there is a cohort to learn from."""
    if not (given["target"] and given["positive"]):
        raise MorphoscopeError("Choose what to predict, and its positive class.")
    classes = (given["target"], given["positive"], given["negative"])
    group_by = (given["group"] or "").strip() or None
    question = Question(*classes, group_by, bool(given["per-slide"]), conditions(given["where"]))
    require_enough(gather(study, question))
    return question


def class_outputs(dialog: str) -> list[Output]:
    sides = ("positive", "negative")
    return [Output(f"{dialog}-{side}", key) for side in sides for key in ("options", "value")]


def class_choices(study: Study, target: str | None, training: dict | None = None) -> tuple:
    """The values of `class_outputs`. A `training` proposes its own classes, where they are here."""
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
    return options(chosen[0] | titles), positive, options(chosen[1] | titles | rests), negative
