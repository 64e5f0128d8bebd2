"""What the dialogs have in common."""

import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dash_bootstrap_components as dbc
import flask
from dash import ClientsideFunction, Dash, Input, ctx, dcc, html, set_props

from core.errors import MorphoscopeError, StorageError
from core.study.people import Person
from viewer.discretion import told


def dialog(name: str, title: str, body: list[Any], action: str, *, size: str = "") -> html.Div:
    """Scripts open it by writing to `<name>-request`, and hear of `<name>-done`."""
    modal = dbc.Modal(
        [
            dbc.ModalHeader(dbc.ModalTitle(title, id=f"{name}-title")),
            dbc.ModalBody(body),
            dbc.ModalFooter(
                [
                    html.Div(id=f"{name}-error", className="error", role="alert"),
                    dbc.Button(action, id=f"{name}-go", color="", class_name="button primary"),
                ]
            ),
        ],
        id=f"{name}-dialog",
        size=size or None,
        labelledby=f"{name}-title",
        scrollable=True,
        fade=False,
    )
    return html.Div([modal, dcc.Store(id=f"{name}-request"), dcc.Store(id=f"{name}-done")])


def field(label: str, control: Any, hint: Any = None) -> html.Label:
    return html.Label([html.Span(label), control, hint and html.Small(hint)], className="field")


def open_dialog(name: str) -> None:
    set_props(f"{name}-error", {"children": ""})
    set_props(f"{name}-dialog", {"is_open": True})


def submits(dash: Dash, name: str) -> Callable[[Callable[..., dict]], Callable[..., None]]:
    """Closes the dialog and tells the scripts, or shows the error and keeps what was typed.

    The decorated function is given the callback's states, without its inputs.
    """
    dash.clientside_callback(
        ClientsideFunction("morphoscope", "done"),
        Input(f"{name}-done", "data"),
        prevent_initial_call=True,
    )

    def decorate(work: Callable[..., dict]) -> Callable[..., None]:
        @functools.wraps(work)
        def callback(*values: object) -> None:
            try:
                outcome = work(*values[len(ctx.inputs_list) :])
            except (MorphoscopeError, StorageError) as error:
                message = told(asking(), str(error), type(error).__name__)
                set_props(f"{name}-error", {"children": message})
                return
            set_props(f"{name}-dialog", {"is_open": False})
            set_props(f"{name}-done", {"data": {"dialog": name, "at": time.time(), **outcome}})

        return callback

    return decorate


def typed_path(text: str | None) -> Path:
    # Windows' "Copy as path" adds the quotes.
    return Path((text or "").strip().strip('"'))


def typed_number(text: str | None, meaning: str, example: str) -> float | None:
    try:
        return float(text.replace(",", ".")) if text and text.strip() else None
    except ValueError:
        raise MorphoscopeError(
            f"“{str(text)[:40]}” is not {meaning}. Type only the number, such as {example}."
        ) from None


def asking() -> Person:
    """Whose request this callback serves."""
    return flask.request.environ["asgi.scope"]["person"]
