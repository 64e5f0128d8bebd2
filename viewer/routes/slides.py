"""Slides as JSON: the list, and one slide."""

from dataclasses import asdict
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response

from core.study.people import Role
from core.study.slides import Slide
from viewer.routes.guarded import Guarded
from viewer.routes.lookup import context_of, fresh_json, slide_of


def for_pages(slide: Slide) -> dict[str, object]:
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
        return fresh_json({**for_pages(slide), "levels": []})
    return fresh_json(
        {
            **for_pages(slide),
            "levels": [asdict(level) for level in slide.info.levels],
            "bounds": asdict(slide.info.bounds),
            "has_icc": slide.info.has_icc,
            "missing": not Path(slide.info.path).exists(),
        }
    )


def forget_refused(request: Request) -> Response:
    context_of(request).study.slides.forget_refused()
    return fresh_json({})


ROUTES = [
    Guarded("/api/slides", all_slides, Role.viewer),
    Guarded("/api/slides/{slide}", one_slide, Role.viewer),
    Guarded("/api/refused", forget_refused, Role.editor, "DELETE"),
]
