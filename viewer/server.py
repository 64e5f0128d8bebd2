"""The application: plain routes first, Dash beneath them, and one guard in front of both."""

from pathlib import Path

from a2wsgi import WSGIMiddleware
from dash import Dash
from flask import Flask
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from core.errors import MorphoscopeError
from viewer.access import Guard
from viewer.context import Context
from viewer.pages import frame
from viewer.routes import images, jobs, labels, maps, slides

ASSETS = Path(__file__).parents[1] / "assets"
MAX_REQUEST_BYTES = 2**20


class _Assets(StaticFiles):
    """Modules import each other by plain names, so a browser must ask whether they changed."""

    def file_response(self, *arguments: object, **options: object) -> Response:
        response = super().file_response(*arguments, **options)  # type: ignore[arg-type]
        response.headers["cache-control"] = "no-cache"
        return response


def create_app(context: Context, token: str) -> ASGIApp:
    dash = _create_dash(context)
    app = Starlette(
        routes=[
            *images.ROUTES,
            *slides.ROUTES,
            *maps.ROUTES,
            *jobs.ROUTES,
            *labels.ROUTES,
            # Dash would answer these with its page.
            Route("/api/{rest:path}", _missing),
            Route("/tiles/{rest:path}", _missing),
            Mount("/assets", _Assets(directory=ASSETS)),
            Mount("/", WSGIMiddleware(dash.server)),  # type: ignore[arg-type]
        ],
        exception_handlers={MorphoscopeError: _explain, HTTPException: _explain},
        max_body_size=MAX_REQUEST_BYTES,
    )
    app.state.context = context
    return Guard(app, token=token, script_hashes=list(dash.csp_hashes()))


def _create_dash(context: Context) -> Dash:
    dash = Dash(
        __name__,
        server=Flask(__name__, static_folder=None),  # type: ignore[arg-type]
        title="Morphoscope",
        update_title=None,
        assets_folder=str(ASSETS),
        include_assets_files=False,
        index_string=frame.index_page(ASSETS),
        url_base_pathname="/",
        enable_mcp=False,
    )
    frame.register(dash, context)
    return dash


def _missing(request: Request) -> Response:
    raise HTTPException(404, "There is no such route.")


def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code)
    return JSONResponse({"error": str(error)}, 422, {"cache-control": "no-store"})
