"""The worklist: every slide with its results and reviews, as one person may see them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from starlette.requests import Request
from starlette.responses import Response

from core.results.maps import finished_summaries
from core.results.models import Model
from core.results.patients import held_out_scores, labels_for, patient_key, pooled_patients
from core.study.people import Person, Role
from core.study.reviews import Review, reviews_of
from core.study.slides import Slide
from core.study.stains import stain_in_name
from core.study.study import Study
from viewer.routes.blinding import blinded
from viewer.routes.guarded import Guarded, person_of
from viewer.routes.lookup import context_of, fresh_json, model_of
from viewer.routes.slides import for_pages


def worklist(request: Request) -> Response:
    study, person = context_of(request).study, person_of(request)
    slides = study.slides.all()
    rows = [for_pages(slide) for slide in slides]
    for row, slide in zip(rows, slides, strict=True):
        if slide.image and slide.stain is None and (hinted := stain_in_name(slide.name)):
            row["hinted_stain"] = hinted
    if "model" in request.query_params:
        for row, results in zip(
            rows, _results(study, person, model_of(request), slides), strict=True
        ):
            row |= results
        # A patient's IHC would give the answer away.
        unread = {row["patient"] for row in rows if row["is_he"] and row.get("hidden")} - {None}
        rows = [row for row in rows if row["is_he"] or row["patient"] not in unread]
    # They name paths on the server.
    refused = study.slides.refused() if person.role == Role.owner else []
    return fresh_json({"slides": rows, "refused": refused})


def _results(study: Study, person: Person, model: Model, slides: Sequence[Slide]) -> Iterator[dict]:
    summaries, labels = finished_summaries(study, model), labels_for(study, model)
    held_out = held_out_scores(study, model)
    hidden = blinded(study, person, model)
    pooled = {
        patient: _brief(summaries.get(patient_key(theirs)))
        for patient, theirs in pooled_patients(model, slides).items()
        if not any(hidden(slide.id) for slide in theirs)
    }
    jobs = {
        (job.request.slide_id, job.request.arguments.get("key")): job.to_json()
        for job in study.jobs.of_model(model.id)
    }
    reviews: dict[str, list[Review]] = defaultdict(list)
    for review in reviews_of(study, model.id):
        reviews[review.slide_id].append(review)
    for slide in slides:
        key = slide.result_key
        summary, job = summaries.get(key) if slide.is_he else None, jobs.get((slide.id, key))
        if slide.is_he and hidden(slide.id):
            yield {
                "hidden": True,
                "job": job,
                "summary": summary and {"patches": summary["patches"]},
            }
            continue
        given = [review for review in reviews.get(slide.id, ()) if review.verdict]
        yield {
            "job": job,
            "summary": summary
            and {
                "patches": summary["patches"],
                "shares": [round(share, 4) for share in summary["shares"]],
                "warnings": summary["warnings"],
            },
            "call": summary and _brief(summary["call"]),
            "held_out": _brief(held_out.get(slide.id)),
            "patient_call": pooled.get(slide.patient or ""),
            "label": labels.get(slide.id),
            "verdict": next((one.verdict for one in given if one.reviewer == person.name), None),
            "verdicts": [one.verdict for one in given if one.reviewer != person.name],
        }


def _brief(call: dict | None) -> dict | None:
    return call and {key: call[key] for key in ("probability", "positive")}


ROUTES = [Guarded("/api/worklist", worklist, Role.viewer)]
