"""An H&E's matched sections: pairing them, their alignment, and their pixels on the H&E."""

from functools import lru_cache
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from core.geometry import Raster
from core.ihc.transform import Verdict, read_registration, registration_bytes, registration_version
from core.slides.pyramid import tile_box
from core.study import jobs
from core.study.pairs import pair, sections_of, suggested_sections
from core.study.people import Role
from core.study.slides import Slide
from core.study.study import Study
from viewer.routes.blinding import is_hidden
from viewer.routes.guarded import Guarded, body_of, person_of
from viewer.routes.lookup import context_of, fresh_bytes, fresh_json, model_of, pair_of, slide_of

MAX_POINTS = 200
_NOT_ALIGNED = "These sections are not aligned yet. Choose the section in the viewer."


class _Points(BaseModel):
    pairs: list[Annotated[list[FiniteFloat], Field(min_length=4, max_length=4)]] = Field(
        max_length=MAX_POINTS
    )


@lru_cache(maxsize=256)
def _verdict(study: Study, he: Slide, section: Slide, version: str) -> Verdict | None:
    """The page polls for this, and it changes only with the version."""
    registration = read_registration(study, he, section)
    return registration.verdict if registration else None


def sections(request: Request) -> Response:
    study, he = context_of(request).study, slide_of(request)
    if "model" in request.query_params and is_hidden(request, model_of(request), he):
        return fresh_json({"sections": [], "suggested": []})
    found = []
    for section in sections_of(study, he):
        version = registration_version(study, he, section)
        found.append(
            {
                "id": section.id,
                "name": section.name,
                "stain": section.stain,
                "alignment": version,
                "verdict": version and _verdict(study, he, section, version),
            }
        )
    may_pair = person_of(request).role >= Role.editor
    suggested = suggested_sections(study, he) if may_pair else []
    offers = [{"id": one.id, "name": one.name, "stain": stain} for one, stain in suggested]
    return fresh_json({"sections": found, "suggested": offers})


def accept(request: Request) -> Response:
    study, he = context_of(request).study, slide_of(request)
    for section, stain in suggested_sections(study, he):
        if section.id == request.path_params["section"]:
            pair(study, he, section, stain)
            return fresh_json({})
    raise HTTPException(404, "That pair is no longer suggested. Give both slides one patient.")


def watch(request: Request) -> Response:
    study, (he, section) = context_of(request).study, pair_of(request)
    if registration_version(study, he, section):
        return fresh_json({"job": None})
    wanted = jobs.Request("register", {"section": section.id, "keys": [he.key, section.key]}, he.id)
    return fresh_json({"job": study.jobs.watch(wanted, None).to_json()})


def alignment(request: Request) -> Response:
    try:
        content = registration_bytes(context_of(request).study, *pair_of(request))
    except FileNotFoundError:
        raise HTTPException(404, _NOT_ALIGNED) from None
    return fresh_bytes(content)


def points(request: Request) -> Response:
    from core.ihc.manual import align_by_points, forget_alignment

    study, (he, section) = context_of(request).study, pair_of(request)
    if request.method == "DELETE":
        forget_alignment(study, he, section)
    else:
        align_by_points(study, he, section, np.reshape(body_of(request, _Points).pairs, (-1, 4)))
    return fresh_json({})


def warped_tile(request: Request) -> Response:
    from core.ihc.warping import warped_picture

    context, (he, section), given = context_of(request), pair_of(request), request.path_params
    if not (registration := read_registration(context.study, he, section)):
        raise HTTPException(404, _NOT_ALIGNED)
    try:
        level = he.info.levels[given["level"]]
        box = tile_box(level, given["column"], given["row"])
    except IndexError as error:
        raise HTTPException(404, "This slide has no such tile.") from error
    left, top = (round(at * level.downsample) for at in (box.left, box.top))
    place = (Raster(left, top, level.downsample), (box.width, box.height))
    content = context.decoders.call(warped_picture, section.info, registration, *place)
    return Response(
        content, headers={"cache-control": "private, max-age=3600"}, media_type="image/jpeg"
    )


_SECTION = "/api/slides/{slide}/sections/{section}"
ROUTES = [
    Guarded("/api/slides/{slide}/sections", sections, Role.viewer),
    Guarded(_SECTION, accept, Role.editor, "POST"),
    Guarded(_SECTION + "/watch", watch, Role.viewer, "POST"),
    Guarded(_SECTION + "/alignment", alignment, Role.viewer),
    Guarded(_SECTION + "/points", points, Role.editor, "POST", "DELETE"),
    Guarded(_SECTION + "/tiles/{level:int}/{column:int}_{row:int}.jpg", warped_tile, Role.viewer),
]
