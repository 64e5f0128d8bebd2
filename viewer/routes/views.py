"""Saved views: places that a presenter steps through."""

from urllib.parse import parse_qsl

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
    context = context_of(request)
    saved = [dict(row) for row in context.study.database.run("SELECT * FROM views ORDER BY id")]
    # A title may name its patient in words that no list of ids holds.
    for number, view in enumerate(saved if context.presenting else (), start=1):
        slide = context.study.slides.get(dict(parse_qsl(view["query"])).get("slide", ""))
        view["title"] = f"View {number}: {slide.name}" if slide else f"View {number}"
    return fresh_json(saved)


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
