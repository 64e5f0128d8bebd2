"""Uploading a label table, and what the study's labels hold."""

from starlette.requests import Request
from starlette.responses import Response

from core.evaluation.cohort import target_columns
from core.labels.limits import MAX_BYTES
from core.study.people import Role
from viewer.routes.guarded import Guarded
from viewer.routes.lookup import context_of, fresh_json


def columns(request: Request) -> Response:
    found = target_columns(context_of(request).study)
    return fresh_json([{"name": name, "classes": list(found[name].items())} for name in found])


def upload(request: Request) -> Response:
    from core.labels.join import AwaitingSlideTable, join_table

    given = request.query_params
    told = {name: given.get(name) or None for name in ("slide_column", "patient_column", "sheet")}
    try:
        joined = join_table(
            context_of(request).study, given.get("name", "table"), request.state.body, **told
        )
    except AwaitingSlideTable as waiting:
        return fresh_json({"lines": [str(waiting)]})
    return fresh_json({"lines": joined.lines()})


ROUTES = [
    Guarded("/api/labels", columns, Role.editor),
    Guarded("/api/labels", upload, Role.editor, "POST", max_body_size=MAX_BYTES),
]
