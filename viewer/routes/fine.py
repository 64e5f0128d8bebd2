"""Finer heatmaps: what those of a view would cost, having them made, and their arrays."""

from dataclasses import dataclass

import numpy as np
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from core.geometry import Box
from core.results.fine import (
    MAX_PATCHES,
    FineFile,
    patches_under,
    require_refinable,
    require_within_limit,
)
from core.results.maps import MapFiles
from core.study.people import Role
from viewer.routes.blinding import require_seen
from viewer.routes.guarded import Guarded
from viewer.routes.lookup import box_of, context_of, fresh_bytes, fresh_json, model_of, slide_of


@dataclass(frozen=True, slots=True)
class _View:
    region: Box
    xy: np.ndarray
    side_px: int


def _file(request: Request) -> FineFile:
    slide, model = slide_of(request), model_of(request)
    require_seen(request, model, slide)
    require_refinable(model)
    return FineFile(context_of(request).study, model, slide)


def _view(request: Request) -> _View:
    """Without a region, the whole slide."""
    slide, text = slide_of(request), request.query_params.get("region")
    region = box_of(text) if text else slide.info.bounds
    slide_map = MapFiles(context_of(request).study, model_of(request), slide).read_finished()
    if slide_map is None:
        raise HTTPException(409, "This slide's analysis is not finished. Open it, and wait for it.")
    return _View(region, patches_under(slide_map, region), slide_map.summary["side_px"])


def cells(request: Request) -> Response:
    return fresh_bytes(_file(request).read().to_bytes())


def offer(request: Request) -> Response:
    file, view = _file(request), _view(request)
    answer = {"patches": len(view.xy), "limit": MAX_PATCHES}
    if len(view.xy) > MAX_PATCHES:
        return fresh_json(answer)
    missing = file.missing(view.xy)
    cost = {"missing": len(missing), "seconds": file.seconds_for(missing, view.side_px)}
    return fresh_json({**answer, **cost, "version": file.version()})


def watch(request: Request) -> Response:
    """Has the view's cells made while somebody is waiting. The job is null once they are."""
    jobs, file, view = context_of(request).study.jobs, _file(request), _view(request)
    require_within_limit(view.xy)
    job = jobs.watch(file.request(view.region), None) if len(file.missing(view.xy)) else None
    if job and job.state in ("failed", "cancelled"):
        # A failure is told once, so that whoever asks again has it tried again.
        jobs.dismiss(job.id)
    return fresh_json({"job": job and job.to_json(), "version": file.version()})


ROUTES = [
    Guarded("/api/slides/{slide}/fine", cells, Role.viewer),
    Guarded("/api/slides/{slide}/fine/view", offer, Role.viewer),
    Guarded("/api/slides/{slide}/fine/view", watch, Role.viewer, "POST"),
]
