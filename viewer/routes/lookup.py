"""Turning the parts of a request into checked values."""

import re
from typing import Any
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from core.errors import SlideError
from core.geometry import Box
from core.results.models import Model
from core.study.following import follow_files
from core.study.pairs import sections_of
from core.study.slides import Slide
from viewer.context import Context

MAX_COORDINATE = 2**30
_FRESH = {"cache-control": "no-store"}


def context_of(request: Request) -> Context:
    return request.app.state.context


def slide_of(request: Request) -> Slide:
    """Looks at its file first, so that nothing of a slide is shown once another has its place."""
    context, slide_id = context_of(request), request.path_params["slide"]
    if problem := follow_files(context.study, context.decoders, slide_id).unreadable.get(slide_id):
        raise SlideError(problem)
    return recorded_slide(request)


def recorded_slide(request: Request) -> Slide:
    """For pixels, whose readers check the file themselves."""
    slide = context_of(request).study.slides.get(request.path_params["slide"])
    if slide is None:
        raise HTTPException(
            404,
            "This study has no such slide. It may have been removed, or its file replaced by "
            "another. Choose one from the worklist.",
        )
    return slide


def pair_of(request: Request) -> tuple[Slide, Slide]:
    """The H&E, and the section that the address names."""
    he, wanted = slide_of(request), request.path_params["section"]
    for section in sections_of(context_of(request).study, he):
        if section.id == wanted:
            return he, section
    raise HTTPException(
        404, "That is not another stain of this patient. Check the slides' details."
    )


def model_of(request: Request) -> Model:
    return context_of(request).models.find(request.query_params.get("model", ""))


def box_of(text: str) -> Box:
    try:
        left, top, right, bottom = numbers = [int(part) for part in text.split(",")]
        if left < right and top < bottom and max(map(abs, numbers)) < MAX_COORDINATE:
            return Box(left, top, right, bottom)
    except ValueError:
        pass
    raise HTTPException(400, "A region is left,top,right,bottom in whole level-0 pixels.")


def fresh_json(content: Any) -> Response:
    return JSONResponse(content, headers=_FRESH)


def fresh_bytes(content: bytes, media_type: str = "application/octet-stream") -> Response:
    return Response(content, headers=_FRESH, media_type=media_type)


def download(content: bytes, name: str, media_type: str) -> Response:
    """A file to save under `name`, which may be anybody's text."""
    name = re.sub(r'[\x00-\x1f\x7f"*/:<>?\\|]', "_", name)[-150:].lstrip(". ")
    disposition = f"attachment; filename*=UTF-8''{quote(name, safe='')}"
    headers = {"content-disposition": disposition, **_FRESH}
    return Response(content, headers=headers, media_type=media_type)
