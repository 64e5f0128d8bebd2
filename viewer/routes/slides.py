"""Slides as JSON: the list, one slide, and the worklist."""

from dataclasses import asdict

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from core.results.maps import finished_summaries
from core.results.patients import labels_for, patient_key, pooled_patients
from core.study.slides import Slide
from viewer.routes.lookup import context_of, fresh_json, model_of, slide_of

_LISTED = ("patches", "shares", "warnings")


def _for_pages(slide: Slide) -> dict[str, object]:
    return {
        **slide.to_json(),
        "version": slide.image and slide.image.fingerprint,
        "key": slide.result_key,
        "imported": slide.imported is not None,
        "is_he": slide.is_he,
        "brightfield": slide.brightfield,
        "warnings": slide.image.warnings if slide.image else [],
    }


def all_slides(request: Request) -> Response:
    return fresh_json([slide.to_json() for slide in context_of(request).study.slides.all()])


def one_slide(request: Request) -> Response:
    slide = slide_of(request)
    if slide.image is None:
        return fresh_json({**_for_pages(slide), "levels": []})
    return fresh_json(
        {
            **_for_pages(slide),
            "levels": [asdict(level) for level in slide.info.levels],
            "bounds": asdict(slide.info.bounds),
            "has_icc": slide.info.has_icc,
        }
    )


def worklist(request: Request) -> Response:
    study = context_of(request).study
    slides = study.slides.all()
    rows = [_for_pages(slide) for slide in slides]
    if "model" in request.query_params:
        model = model_of(request)
        summaries, labels = finished_summaries(study, model), labels_for(study, model)
        pooled = pooled_patients(model, slides)
        calls = {
            name: _brief(summaries.get(patient_key(theirs))) for name, theirs in pooled.items()
        }
        jobs = {
            (job.request.slide_id, job.request.arguments.get("key")): job.to_json()
            for job in study.jobs.of_model(model.id)
        }
        for slide, row in zip(slides, rows, strict=True):
            summary = summaries.get(slide.result_key) if slide.is_he else None
            row["summary"] = summary and {key: summary[key] for key in _LISTED}
            row["call"] = summary and _brief(summary["call"])
            row["patient_call"] = calls.get(slide.patient or "")
            row["label"] = labels.get(slide.id)
            row["job"] = jobs.get((slide.id, slide.result_key))
    return fresh_json({"slides": rows, "refused": study.slides.refused()})


def _brief(call: dict | None) -> dict | None:
    return call and {key: call[key] for key in ("probability", "positive")}


def forget_refused(request: Request) -> Response:
    context_of(request).study.slides.forget_refused()
    return fresh_json({})


ROUTES = [
    Route("/api/slides", all_slides),
    Route("/api/slides/{slide}", one_slide),
    Route("/api/worklist", worklist),
    Route("/api/refused", forget_refused, methods=["DELETE"]),
]
