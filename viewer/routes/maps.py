"""What is drawn over a slide: the tissue mask, and a model's per-patch arrays."""

from dataclasses import asdict

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from core.recipe import TissueSettings
from core.results.maps import MapFiles, analysis_request
from core.results.patients import (
    patient_request,
    pooled_patients,
    read_patient_call,
    training_record,
)
from core.results.tissue import TissueMask, tissue_mask
from core.study.people import Role
from viewer.routes.blinding import is_hidden, require_seen
from viewer.routes.guarded import Guarded
from viewer.routes.lookup import box_of, context_of, fresh_bytes, fresh_json, model_of, slide_of


def _mask(request: Request) -> TissueMask:
    context = context_of(request)
    chosen = "model" in request.query_params
    settings = model_of(request).recipe.tissue if chosen else TissueSettings()
    return tissue_mask(context.study, context.decoders, slide_of(request), settings)


def tissue(request: Request) -> Response:
    mask = _mask(request)
    return fresh_json({**asdict(mask.raster), "area_mm2": mask.area_mm2, "warnings": mask.warnings})


def tissue_image(request: Request) -> Response:
    return fresh_bytes(_mask(request).path.read_bytes(), "image/png")


def watch(request: Request) -> Response:
    """The viewer's heartbeat: it keeps this slide's analysis first, and learns how far it is."""
    study, slide, model = context_of(request).study, slide_of(request), model_of(request)
    slide.require_he()
    if slide.image and not model.recipe.imported:
        slide.require_mpp()
    files = MapFiles(study, model, slide)
    if files.is_finished():
        return fresh_json({"version": "finished", "job": None})
    visible = box_of(text) if (text := request.query_params.get("visible")) else None
    job = study.jobs.watch(analysis_request(model, slide), visible)
    return fresh_json({"version": files.running_version(), "job": job.to_json()})


def patient(request: Request) -> Response:
    """Whether the model was trained on this slide's patient, and their call from all slides."""
    study, slide, model = context_of(request).study, slide_of(request), model_of(request)
    require_seen(request, model, slide)
    siblings = study.slides.with_siblings(slide)
    pooled = pooled_patients(model, siblings).get(slide.patient or "", [])
    if any(is_hidden(request, model, one) for one in pooled):
        pooled = []
    call = read_patient_call(study, model, pooled)
    # The slide on screen is analysed first.
    wanted = pooled and not call and MapFiles(study, model, slide).is_finished()
    return fresh_json(
        {
            "training": training_record(study, model, siblings),
            "slides": [{"id": one.id, "name": one.name} for one in pooled],
            "call": call,
            "job": study.jobs.watch(patient_request(model, pooled), None).to_json()
            if wanted
            else None,
        }
    )


def slide_map(request: Request) -> Response:
    require_seen(request, model_of(request), slide_of(request))
    content = MapFiles(context_of(request).study, model_of(request), slide_of(request)).read_bytes()
    if content is None:
        raise HTTPException(404, "This slide has no map from that model yet. Open it to make one.")
    return fresh_bytes(content)


ROUTES = [
    Guarded("/api/slides/{slide}/tissue", tissue, Role.viewer),
    Guarded("/api/slides/{slide}/tissue.png", tissue_image, Role.viewer),
    Guarded("/api/slides/{slide}/watch", watch, Role.viewer, "POST"),
    Guarded("/api/slides/{slide}/patient", patient, Role.viewer, "POST"),
    Guarded("/api/slides/{slide}/map", slide_map, Role.viewer),
]
