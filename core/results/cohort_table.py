"""The whole study's predictions and reviews under one model, as a spreadsheet."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from core.results.audience import INSIDER, Audience
from core.results.maps import finished_summaries
from core.results.marks import marks
from core.results.models import Model
from core.results.naming import named_prototypes
from core.results.palette import prototype_name
from core.results.patients import held_out_scores, labels_for, patient_key, pooled_patients
from core.results.tables import spreadsheet
from core.study.reviews import Review, reviews_of
from core.study.slides import Slide
from core.study.study import Study

_SLIDE = ("slide", "slide_id", "patient", "model", "status", "patches")
_CALL = (
    *("label", "probability", "call", "threshold", "unfamiliar", "in_training"),
    *("held_out_probability", "patient_probability", "patient_call"),
)
_REVIEW = ("reviewer", "reading", "verdict", "comment", "reviewed_at", "analysis_changed")

Cells = dict[str, Any]


def cohort_table(study: Study, model: Model, audience: Audience = INSIDER) -> bytes:
    """A row for each slide and reviewer, and one for a slide that has no review."""
    slides, summaries = study.slides.all(), finished_summaries(study, model)
    labels, trained_on = labels_for(study, model), _trained_on(study, model, slides)
    scores = held_out_scores(study, model)
    if model.training and model.training["unit"] == "patient":
        theirs = {slide.owner: scores[slide.id] for slide in slides if slide.id in scores}
        scores = {one.id: theirs[one.owner] for one in slides if one.owner in theirs} | scores
    pooled = {
        patient: summaries.get(patient_key(some), {})
        for patient, some in pooled_patients(model, slides).items()
        if not any(audience.hidden(slide.id) for slide in some)
    }
    reviews = defaultdict(list)
    for review in audience.reviews(reviews_of(study, model.id)):
        reviews[review.slide_id].append(review)
    shares = [
        f"share_{index + 1}" + ("" if one.name == prototype_name(index) else f" {one.name}")
        for index, one in enumerate(named_prototypes(study, model))
    ]

    def results(slide: Slide) -> Cells:
        if not slide.is_he:
            return {"status": "not H&E"}
        if audience.hidden(slide.id):
            return {"status": "hidden in blind mode"}
        patient = pooled.get(slide.patient or "", {})
        cells = {
            "status": "not analysed",
            "label": labels.get(slide.id),
            "in_training": slide.owner in trained_on,
            "held_out_probability": scores.get(slide.id, {}).get("probability"),
            "patient_probability": patient.get("probability"),
            "patient_call": model.class_name(patient.get("positive")),
        }
        if summary := summaries.get(slide.result_key):
            call = summary["call"] or {}
            cells |= {key: call.get(key) for key in ("probability", "threshold", "unfamiliar")}
            cells |= {"status": "analysed", "patches": summary["patches"]}
            cells |= {"call": model.class_name(call.get("positive"))}
            cells |= zip(shares, summary["shares"], strict=True)
        return cells

    headings, rows = [*_SLIDE, *(_CALL if model.training else ()), *shares, *_REVIEW], []
    for slide in slides:
        cells = {"slide": slide.name, "slide_id": slide.id, "patient": slide.patient}
        cells |= {"model": model.reference, **results(slide)}
        for said in [_review_cells(model, slide, one) for one in reviews[slide.id]] or [{}]:
            rows.append(list(map((cells | said).get, headings)))
    return spreadsheet(headings, rows)


def _review_cells(model: Model, slide: Slide, review: Review) -> Cells:
    return {
        "reviewer": review.reviewer,
        "reading": review.reading and (model.training or {}).get(review.reading, review.reading),
        "verdict": review.verdict,
        "comment": review.comment,
        "reviewed_at": review.written_at,
        "analysis_changed": review.verdict and review.result_key != slide.result_key,
    }


def _trained_on(study: Study, model: Model, slides: Sequence[Slide]) -> set[str]:
    """The owners of the slides that the model saw: `training_record` for a whole study at once."""
    if not model.training:
        return set()
    scores, seen = held_out_scores(study, model), set(model.training["seen"])
    slides = [*slides, *study.slides.former()]
    owners = {slide.owner for slide in slides if slide.id in scores}
    others = [slide for slide in slides if slide.owner not in owners]
    return owners | {slide.owner for slide in others if marks(study, [slide], model.recipe) & seen}
