"""What people draw on a slide, and its exchange with QuPath."""

from dataclasses import fields, replace
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from core.results.maps import MapFiles
from core.study.annotations import (
    MAX_BYTES,
    MAX_NAME,
    MAX_NOTE,
    Annotation,
    Effect,
    Kind,
    amend_annotation,
    changed_since,
    history,
)
from core.study.people import Role
from viewer.routes.blinding import require_seen
from viewer.routes.guarded import Guarded, body_of, person_of
from viewer.routes.lookup import context_of, download, fresh_json, model_of, slide_of

MAX_EDIT_BYTES = 5 * 2**20
_Version = Annotated[int, Field(ge=0, lt=2**53)]
_Colour = Annotated[str, Field(pattern="^(#[0-9a-f]{6})?$")]


class _Changes(BaseModel):
    """Only what is given changes."""

    model_config = ConfigDict(extra="forbid")
    kind: Kind = "polygon"
    geometry: dict = Field(default_factory=dict)
    name: str = Field("", max_length=MAX_NAME)
    note: str = Field("", max_length=MAX_NOTE)
    effect: Effect = "none"
    classification: str = Field("", max_length=MAX_NAME)
    class_colour: _Colour = ""
    colour: _Colour = ""
    contested: bool = False
    deleted: bool = False


class _Edit(BaseModel):
    changes: _Changes
    seen: dict[str, _Version] = Field(default_factory=dict)


def _for_page(one: Annotation) -> dict[str, object]:
    return {f.name: getattr(one, f.name) for f in fields(one) if f.name != "imported"}


def listing(request: Request) -> Response:
    """With `after`, only those that changed since that version."""
    context, after = context_of(request), request.query_params.get("after", "0")
    if not (after.isdecimal() and len(after) < 16):
        raise HTTPException(400, "`after` is the number of a version.")
    found = changed_since(context.study, slide_of(request).id, int(after))
    if person_of(request).role < Role.editor:
        # All that a viewer needs of a deleted one is that it has gone.
        found = [replace(one.anonymous(), geometry={}) if one.deleted else one for one in found]
    return fresh_json([_for_page(one.anonymous() if context.presenting else one) for one in found])


def versions(request: Request) -> Response:
    study, annotation_id = context_of(request).study, str(request.path_params["annotation"])
    return fresh_json(
        [_for_page(one) for one in history(study, slide_of(request).id, annotation_id)]
    )


def amend(request: Request) -> Response:
    from core.results.geojson_limits import Tangles
    from core.results.shapes import BadShape, as_json, read_shape, tidy

    slide, edit = slide_of(request), body_of(request, _Edit)
    changes = edit.changes.model_dump(exclude_unset=True)
    if "geometry" in changes:
        try:
            Tangles().measure(given := read_shape(changes["geometry"]))
            changes["geometry"] = as_json(tidy(given))
        except BadShape as reason:
            raise HTTPException(422, f"A shape was refused: {reason}. Reshape it.") from reason
    annotation_id, author = str(request.path_params["annotation"]), person_of(request).name
    study = context_of(request).study
    saved = amend_annotation(study, slide.id, annotation_id, author, changes, edit.seen)
    return fresh_json(_for_page(saved))


def export(request: Request) -> Response:
    """With `model`, its prototype regions too."""
    from core.results.geojson import slide_geojson

    context, slide, model, slide_map = context_of(request), slide_of(request), None, None
    if "model" in request.query_params:
        model = model_of(request)
        require_seen(request, model, slide)
        if not (slide_map := MapFiles(context.study, model, slide).read_finished()):
            raise HTTPException(
                409, "This slide is still being analysed. Export it once it is done."
            )
    content = slide_geojson(context.study, slide, model, slide_map, anonymous=context.presenting)
    return download(content, f"{slide.name}.geojson", "application/geo+json")


def upload(request: Request) -> Response:
    from core.results.geojson_import import import_annotations

    study, slide, author = context_of(request).study, slide_of(request), person_of(request).name
    name = request.query_params.get("name", "The file")
    return fresh_json(import_annotations(study, slide, name, request.state.body, author).to_json())


_ALL = "/api/slides/{slide}/annotations"
ROUTES = [
    Guarded(_ALL, listing, Role.viewer),
    Guarded(_ALL + ".geojson", export, Role.viewer),
    Guarded(_ALL + ".geojson", upload, Role.editor, "POST", max_body_size=MAX_BYTES),
    Guarded(_ALL + "/{annotation:uuid}", versions, Role.editor),
    Guarded(_ALL + "/{annotation:uuid}", amend, Role.editor, "POST", max_body_size=MAX_EDIT_BYTES),
]
