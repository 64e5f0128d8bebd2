"""Descriptions of prototypes, their galleries, their map and their exports."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from core.results import travelling
from core.results.atlas import atlas, figures_of, prototype_rows, table, typical_pictures
from core.results.findings_files import PLOT_CONFIG
from core.results.gallery import KINDS, Patch, Sample, gallery, sample_of
from core.results.models import Model
from core.results.naming import describe, descriptions_of, named_prototypes
from core.results.offers import offers_for
from core.results.palette import COLOUR_PATTERN, prototype_colour
from core.results.patch_map import map_figure, map_patches
from core.study.descriptions import MAX_DESCRIPTION, MAX_NAME, Description, history
from core.study.people import Role
from viewer.routes.blinding import blinded
from viewer.routes.guarded import Guarded, body_of, person_of
from viewer.routes.lookup import context_of, download, fresh_json, model_of

MAX_SEEN = 100


class _Changes(BaseModel):
    """Only what is given changes."""

    model_config = ConfigDict(extra="forbid")
    name: str = Field("", max_length=MAX_NAME)
    colour: str = Field("", pattern=COLOUR_PATTERN)
    description: str = Field("", max_length=MAX_DESCRIPTION)
    artefact: bool = False


class _Edit(BaseModel):
    changes: _Changes
    seen: dict[
        Literal["name", "description"], Annotated[list[str], Field(max_length=MAX_SEEN)]
    ] = {}


def _prototype_of(request: Request) -> tuple[Model, int]:
    """The address names the set too, so that a text can never land on another set's prototype."""
    model, given = model_of(request), request.path_params
    if given["set"] != model.prototype_set or given["index"] >= len(model.shares):
        raise HTTPException(404, f"{model.reference} has no such prototype. Reload the page.")
    return model, given["index"]


def _json(index: int, one: Description) -> dict[str, Any]:
    return asdict(replace(one, colour=one.colour or prototype_colour(index)))


def _sample(request: Request, model: Model) -> Sample:
    study = context_of(request).study
    return sample_of(study, model, blinded(study, person_of(request), model))


def _places(patches: Iterable[Patch]) -> list[tuple[str, int, int, int]]:
    return [(patch.slide.id, patch.x, patch.y, patch.side_px) for patch in patches]


def _slides(sample: Sample) -> dict[str, dict[str, str]]:
    return {
        slide.id: {"id": slide.id, "name": slide.name, "version": slide.info.fingerprint}
        for slide, _ in sample
    }


def cards(request: Request) -> Response:
    model = model_of(request)
    prototypes = [
        {"written": _json(index, one), "figures": figures_of(model, index)}
        for index, one in enumerate(descriptions_of(context_of(request).study, model))
    ]
    return fresh_json({"prototypes": prototypes, "unusable": travelling.is_unusable(model)})


def edit(request: Request) -> Response:
    study, (model, index) = context_of(request).study, _prototype_of(request)
    given, author = body_of(request, _Edit).model_dump(exclude_unset=True), person_of(request).name
    after = describe(
        study, model, index, given["changes"], seen=given.get("seen", {}), author=author
    )
    copied = travelling.keep_copies(study, model)
    return fresh_json({"written": _json(index, after), "copied": copied})


def versions(request: Request) -> Response:
    context, (model, index) = context_of(request), _prototype_of(request)
    found = [] if context.presenting else history(context.study, model.prototype_set, index)
    return fresh_json([_json(index, one) for one in found])


def patches(request: Request) -> Response:
    context, model = context_of(request), model_of(request)
    sample = _sample(request, model)
    offers = offers_for(context.study, context.models, model, sample)
    brought = travelling.read_examples(model)
    prototypes = [
        {kind: _places(gallery(sample, index, kind)) for kind in KINDS}
        | {"examples": len(examples), "offer": asdict(offer) if offer else None}
        for index, (offer, examples) in enumerate(zip(offers, brought, strict=True))
    ]
    patients = len({slide.owner for slide, _ in sample})
    return fresh_json({"slides": _slides(sample), "patients": patients, "prototypes": prototypes})


def patch_map(request: Request) -> Response:
    model = model_of(request)
    if not (sample := _sample(request, model)):
        raise HTTPException(409, "There are no patches to map. Analyse some slides first.")
    found = map_patches(sample)
    figure = map_figure(found, named_prototypes(context_of(request).study, model))
    places = {"slides": _slides(sample), "patches": _places(found.patches)}
    return fresh_json({"figure": figure | {"config": PLOT_CONFIG}, **places})


def example(request: Request) -> Response:
    model, index = _prototype_of(request)
    pictures, place = travelling.read_examples(model)[index], request.path_params["place"]
    if place >= len(pictures):
        raise HTTPException(404, "The model's folder has no such picture.")
    headers = {"cache-control": "private, max-age=300"}
    return Response(pictures[place], headers=headers, media_type="image/jpeg")


def examples(request: Request) -> Response:
    model = model_of(request)
    if request.method == "POST":
        pictures = typical_pictures(context_of(request).display, model, _sample(request, model))
        travelling.write_examples(model, pictures)
    else:
        travelling.remove_examples(model)
    return fresh_json({})


def as_table(request: Request) -> Response:
    model = model_of(request)
    content = table(model, prototype_rows(context_of(request).study, model))
    return download(content, f"{model.name} prototypes.csv", "text/csv")


def as_atlas(request: Request) -> Response:
    context, model = context_of(request), model_of(request)
    pictures = typical_pictures(context.display, model, _sample(request, model))
    rows, brought = prototype_rows(context.study, model), travelling.read_examples(model)
    return download(atlas(model, rows, pictures, brought), f"{model.name} atlas.html", "text/html")


_ONE = "/api/prototypes/{set}/{index:int}"
ROUTES = [
    Guarded("/api/prototypes", cards, Role.viewer),
    Guarded("/api/prototypes/patches", patches, Role.viewer),
    Guarded("/api/prototypes/map", patch_map, Role.viewer),
    Guarded("/api/prototypes/table.csv", as_table, Role.viewer),
    Guarded("/api/prototypes/atlas.html", as_atlas, Role.viewer),
    Guarded("/api/prototypes/examples", examples, Role.editor, "POST", "DELETE"),
    Guarded(_ONE, edit, Role.editor, "POST"),
    Guarded(_ONE + "/versions", versions, Role.viewer),
    Guarded(_ONE + "/examples/{place:int}.jpg", example, Role.viewer),
]
