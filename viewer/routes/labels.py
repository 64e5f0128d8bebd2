"""Uploading a label table, and what the study's labels hold."""

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from core.labels.limits import MAX_BYTES
from viewer.routes.lookup import context_of, fresh_json

MAX_CLASSES = 12
"""A column with more is an id or a measurement, not something to predict."""


def columns(request: Request) -> Response:
    found = context_of(request).study.labels.columns()
    return fresh_json(
        [
            {"name": name, "classes": list(classes.items())}
            for name, classes in found.items()
            if 2 <= len(classes) <= MAX_CLASSES
        ]
    )


async def upload(request: Request) -> Response:
    return await run_in_threadpool(_join, request, await request.body())


def _join(request: Request, content: bytes) -> Response:
    from core.labels.join import AwaitingSlideTable, join_table

    given = request.query_params
    told = {name: given.get(name) or None for name in ("slide_column", "patient_column", "sheet")}
    try:
        joined = join_table(context_of(request).study, given.get("name", "table"), content, **told)
    except AwaitingSlideTable as waiting:
        return fresh_json({"lines": [str(waiting)]})
    return fresh_json({"lines": joined.lines()})


ROUTES = [
    Route("/api/labels", columns),
    Route("/api/labels", upload, methods=["POST"], max_body_size=MAX_BYTES),
]
