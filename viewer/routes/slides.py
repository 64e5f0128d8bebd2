"""Slides as JSON: the list, one slide, and the worklist."""

from dataclasses import asdict

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from core.results.maps import finished_summaries
from core.study.slides import Slide
from viewer.routes.lookup import context_of, fresh_json, model_of, slide_of


def _for_pages(slide: Slide) -> dict[str, object]:
    return {
        **slide.to_json(),
        "version": slide.info.fingerprint,
        "key": slide.key,
        "is_he": slide.is_he,
        "brightfield": slide.info.brightfield,
        "warnings": slide.info.warnings,
    }


def all_slides(request: Request) -> Response:
    return fresh_json([slide.to_json() for slide in context_of(request).study.slides.all()])


def one_slide(request: Request) -> Response:
    slide = slide_of(request)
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
    summaries, jobs = {}, {}
    if "model" in request.query_params:
        model = model_of(request)
        summaries = finished_summaries(study, model)
        jobs = {
            (job.request.slide_id, job.request.arguments.get("slide_key")): job
            for job in study.jobs.of_model(model.id)
        }
    rows = []
    for slide in study.slides.all():
        summary = summaries.get(slide.key) if slide.is_he else None
        job = jobs.get((slide.id, slide.key))
        rows.append({**_for_pages(slide), "summary": summary, "job": job and job.to_json()})
    return fresh_json({"slides": rows, "refused": study.slides.refused()})


def forget_refused(request: Request) -> Response:
    context_of(request).study.slides.forget_refused()
    return fresh_json({})


ROUTES = [
    Route("/api/slides", all_slides),
    Route("/api/slides/{slide}", one_slide),
    Route("/api/worklist", worklist),
    Route("/api/refused", forget_refused, methods=["DELETE"]),
]
