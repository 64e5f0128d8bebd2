"""Saved views: places that a presenter steps through."""

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import Response

from core.study.people import Role
from viewer.routes.guarded import Guarded, body_of
from viewer.routes.lookup import context_of, fresh_json


class _View(BaseModel):
    title: str = Field(min_length=1, max_length=100)
    query: str = Field(max_length=1000)
    """Of the viewer's address."""


def views(request: Request) -> Response:
    rows = context_of(request).study.database.run("SELECT * FROM views ORDER BY id")
    return fresh_json([dict(row) for row in rows])


def save(request: Request) -> Response:
    view, database = body_of(request, _View), context_of(request).study.database
    database.run("INSERT INTO views (title, query) VALUES (?, ?)", view.title, view.query)
    return views(request)


def forget(request: Request) -> Response:
    context_of(request).study.database.run(
        "DELETE FROM views WHERE id = ?", request.path_params["view"]
    )
    return views(request)


ROUTES = [
    Guarded("/api/views", views, Role.viewer),
    Guarded("/api/views", save, Role.editor, "POST"),
    Guarded("/api/views/{view}", forget, Role.editor, "DELETE"),
]
