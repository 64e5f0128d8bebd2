"""A patient's call, pooled over their slides, and what training made of them while held out."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from core.errors import MorphoscopeError
from core.files import digest
from core.results.marks import marks
from core.results.models import Model
from core.study.jobs import Request
from core.study.pseudonyms import PseudonymousSlides
from core.study.slides import Slide
from core.study.study import Study


def pooled_patients(model: Model, slides: Iterable[Slide]) -> dict[str, list[Slide]]:
    """The patients whose call is not just one slide's, each with the slides that make it."""
    if not model.training or model.training["unit"] != "patient":
        return {}
    patients = defaultdict(list)
    for slide in slides:
        if slide.patient and slide.can_give(model.recipe):
            patients[slide.patient].append(slide)
    return {patient: theirs for patient, theirs in patients.items() if len(theirs) > 1}


def patient_key(slides: Sequence[Slide]) -> str:
    return digest(sorted((slide.id, slide.result_key) for slide in slides))


def patient_request(model: Model, slides: Sequence[Slide]) -> Request:
    arguments = {"model": str(model.folder), "slides": sorted(slide.id for slide in slides)}
    return Request(
        "pool",
        {**arguments, "key": patient_key(slides)},
        min(slide.id for slide in slides),
        model.id,
    )


def read_patient_call(study: Study, model: Model, slides: Sequence[Slide]) -> dict[str, Any] | None:
    query = "SELECT summary FROM results WHERE model_id = ? AND key = ?"
    rows = study.database.run(query, model.id, patient_key(slides))
    return json.loads(rows[0]["summary"]) if rows else None


def write_patient_call(
    study: Study, model: Model, slides: Sequence[Slide], call: dict[str, Any]
) -> None:
    keys = (model.id, patient_key(slides))
    study.database.run("REPLACE INTO results VALUES (?, ?, ?)", *keys, json.dumps(call))


def write_held_out(study: Study, model: Model, scores: Mapping[str, dict[str, Any]]) -> None:
    """By slide id. They name patients, so they stay in the study and out of the model's folder."""
    with study.database.transaction():
        for slide_id, score in scores.items():
            values = (model.id, slide_id, json.dumps(score))
            study.database.run("REPLACE INTO scores VALUES (?, ?, ?)", *values)


def held_out_scores(study: Study, model: Model) -> dict[str, dict[str, Any]]:
    rows = study.database.run("SELECT slide_id, score FROM scores WHERE model_id = ?", model.id)
    return {row["slide_id"]: json.loads(row["score"]) for row in rows}


def training_record(study: Study, model: Model, slides: Sequence[Slide]) -> dict[str, Any] | None:
    """For the first of a patient's slides. None if the model saw none of them."""
    if not model.training:
        return None
    for slide in slides:
        query = "SELECT score FROM scores WHERE model_id = ? AND slide_id = ?"
        if rows := study.database.run(query, model.id, slide.id):
            own = slide is slides[0] or model.training["unit"] == "patient"
            return {"held_out": json.loads(rows[0]["score"]) if own else None}
    former = [one for one in study.slides.former() if one.owner == slides[0].owner]
    if marks(study, [*slides, *former], model.recipe) & set(model.training["seen"]):
        return {"held_out": None}
    return None


def labels_for(study: Study, model: Model) -> dict[str, str]:
    """What the study's tables say of the model's target, by slide id."""
    try:
        labels = study.labels.of(model.training["target"]) if model.training else {}
    except MorphoscopeError:
        return {}
    if not isinstance(study.slides, PseudonymousSlides):
        return labels
    # A cell may hold any remark. An audience gets only what the classes' names say anyway.
    classes = f"{model.class_name(True)}\n{model.class_name(False)}"
    return {slide: label if label in classes else "Other" for slide, label in labels.items()}
