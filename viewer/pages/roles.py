"""Who may run each Dash callback. One that nobody has declared is the owner's alone."""

from collections.abc import Iterator
from contextlib import contextmanager

import flask
from dash import Dash

from core.study.people import Role
from viewer.discretion import refusal, with_errors_told
from viewer.pages.dialog import asking


@contextmanager
def open_to(dash: Dash, role: Role) -> Iterator[None]:
    """Declares the callbacks that are registered within."""
    earlier = set(dash.callback_map)
    yield
    for output in dash.callback_map.keys() - earlier:
        dash.callback_map[output]["role"] = role


def role_of(dash: Dash, output: str) -> Role:
    return dash.callback_map.get(output, {}).get("role", Role.owner)


def guard_callbacks(dash: Dash) -> None:
    request = flask.request

    @dash.server.before_request
    def check() -> tuple[dict, int] | None:
        if request.method != "POST":
            return None
        body = request.get_json(silent=True)
        # Dash would unpack a compressed body, and so read another than the one checked here.
        if "content-encoding" in request.headers or not isinstance(body, dict):
            return {"error": "A callback's request is a plain JSON object."}, 400
        needed = role_of(dash, str(body.get("output")))
        return ({"error": refusal(asking(), needed)}, 403) if asking().role < needed else None

    @dash.server.after_request
    def tell(response: flask.Response) -> flask.Response:
        if request.method == "POST" and response.is_json:
            response.set_data(with_errors_told(asking(), response.get_data()))
        return response
