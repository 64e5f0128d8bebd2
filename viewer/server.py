"""The application: plain routes first, Dash beneath them, and one guard in front of both."""

import mimetypes
from pathlib import Path

from a2wsgi import WSGIMiddleware
from dash import Dash
from flask import Flask
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from core.errors import MorphoscopeError, StorageError
from viewer.access import Guard
from viewer.attempts import Attempts
from viewer.context import Context
from viewer.discretion import told
from viewer.pages import frame
from viewer.routes import (
    accounts,
    annotations,
    concordance,
    findings,
    fine,
    images,
    jobs,
    labels,
    maps,
    prototypes,
    reports,
    reviews,
    sections,
    similar,
    slides,
    views,
    worklist,
)
from viewer.routes.body_limit import BodyLimit
from viewer.routes.guarded import person_of
from viewer.site import Site

ASSETS = Path(__file__).parents[1] / "assets"
# Python takes these from Windows' registry, where other programs often make scripts plain text.
_MEDIA_TYPES = {
    ".css": "text/css",
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".svg": "image/svg+xml",
}
# Tiles first, since routes are tried in turn.
_SUBJECTS = (
    images,
    slides,
    maps,
    fine,
    jobs,
    labels,
    prototypes,
    similar,
    reviews,
    annotations,
    reports,
    findings,
    views,
    sections,
    concordance,
    worklist,
    accounts,
)


class _Assets(StaticFiles):
    """Modules import each other by plain names, so a browser must ask whether they changed."""

    def file_response(self, *arguments: object, **options: object) -> Response:
        response = super().file_response(*arguments, **options)  # type: ignore[arg-type]
        response.headers["cache-control"] = "no-cache"
        return response


def create_app(context: Context, token: str, site: Site | None = None) -> Guard:
    for suffix, media_type in _MEDIA_TYPES.items():
        mimetypes.add_type(media_type, suffix)
    site = site or Site()
    dash = _create_dash(context, site)
    app = Starlette(
        routes=[
            *(route for subject in _SUBJECTS for route in subject.ROUTES),
            # Dash would answer these with its page.
            Route("/api/{rest:path}", _missing),
            Route("/tiles/{rest:path}", _missing),
            Mount("/assets", _Assets(directory=ASSETS)),
            Mount("/", WSGIMiddleware(dash.server)),  # type: ignore[arg-type]
        ],
        exception_handlers=dict.fromkeys((MorphoscopeError, StorageError, HTTPException), _explain),
        middleware=[Middleware(BodyLimit)],
    )
    app.state.context, app.state.site, app.state.dash = context, site, dash
    app.state.attempts = Attempts()
    return Guard(app, token=token, script_hashes=list(dash.csp_hashes()))


def _create_dash(context: Context, site: Site) -> Dash:
    dash = Dash(
        __name__,
        server=Flask(__name__, static_folder=None),  # type: ignore[arg-type]
        title="Morphoscope",
        update_title=None,
        assets_folder=str(ASSETS),
        include_assets_files=False,
        index_string=frame.index_page(ASSETS),
        routes_pathname_prefix="/",
        requests_pathname_prefix=site.prefix,
        enable_mcp=False,
    )
    frame.register(dash, context)
    return dash


def _missing(request: Request) -> Response:
    raise HTTPException(404, "There is no such route.")


def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code)
    message = told(person_of(request), str(error), type(error).__name__)
    # Pages try again after 507, since it may pass.
    status = 507 if isinstance(error, StorageError) else 422
    return JSONResponse({"error": message}, status, {"cache-control": "no-store"})
