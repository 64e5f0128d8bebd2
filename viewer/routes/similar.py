"""Patches like the one that was clicked."""

import json

import safetensors.numpy
from starlette.requests import Request
from starlette.responses import Response

from core.results.similar import find_similar
from core.study.people import Role
from viewer.routes.blinding import require_seen
from viewer.routes.guarded import Guarded
from viewer.routes.lookup import box_of, context_of, fresh_bytes, model_of, slide_of


def similar(request: Request) -> Response:
    slide, model, box = slide_of(request), model_of(request), box_of(request.path_params["box"])
    require_seen(request, model, slide)
    found = find_similar(context_of(request).study, model, slide, box.left, box.top)
    matches = [
        {
            "slide": {
                "id": one.slide.id,
                "name": one.slide.name,
                "version": one.slide.info.fingerprint,
            },
            "patient": one.slide.patient,
            "x": one.x,
            "y": one.y,
            "side": one.side_px,
            "similarity": one.similarity,
        }
        for one in found.elsewhere
    ]
    summary = json.dumps({"matches": matches, "searched": found.searched})
    content = safetensors.numpy.save({"similarity": found.here}, {"summary": summary})
    return fresh_bytes(content)


ROUTES = [Guarded("/api/slides/{slide}/similar/{box}", similar, Role.viewer)]
