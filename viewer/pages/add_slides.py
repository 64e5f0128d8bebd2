"""The dialog that adds a folder of slides."""

from pathlib import Path

import dash_bootstrap_components as dbc
from dash import ALL, Dash, Input, Output, State, ctx, html, no_update

from core.errors import MorphoscopeError
from core.study.intake import add_paths
from core.study.slides import natural_order
from viewer.context import Context
from viewer.pages.dialog import dialog, field, open_dialog, submits, typed_path

MAX_FOLDERS = 200


def layout() -> html.Div:
    hint = "Subfolders are included. Slides stay where they are, and are only read."
    body = [
        field("Folder or file", dbc.Input(id="add-path", debounce=False, autofocus=True), hint),
        html.Div(id="add-folders", className="folders"),
    ]
    return dialog("add", "Add slides", body, "Add")


def register(dash: Dash, context: Context) -> None:
    @dash.callback(
        Output("add-path", "value"),
        Input("add-open", "n_clicks"),
        Input("add-request", "data"),
        Input({"folder": ALL}, "n_clicks"),
        prevent_initial_call=True,
    )
    def choose_folder(*_: object) -> object:
        if not any(trigger["value"] for trigger in ctx.triggered):
            return no_update
        if isinstance(ctx.triggered_id, dict):
            return ctx.triggered_id["folder"]
        open_dialog("add")
        return context.study.setting("last_folder") or str(Path.home())

    @dash.callback(
        Output("add-folders", "children"), Input("add-path", "value"), prevent_initial_call=True
    )
    def list_folders(text: str | None) -> list[html.Button]:
        return [
            html.Button(label, id={"folder": str(path)}, className="row-button")
            for label, path in _neighbours(typed_path(text))
        ]

    @dash.callback(
        Input("add-go", "n_clicks"),
        Input("add-path", "n_submit"),
        State("add-path", "value"),
        running=[(Output("add-go", "disabled"), True, False)],
        prevent_initial_call=True,
    )
    @submits(dash, "add")
    def add(text: str | None) -> dict:
        if not (text or "").strip():
            raise MorphoscopeError("Type or choose the folder that holds the slides.")
        path = typed_path(text)
        try:
            intake = add_paths(context.study, context.decoders, [path], progress=context.adding)
        finally:
            context.adding.report = None
        if not intake.slides:
            raise MorphoscopeError(intake.failures[0])
        context.study.set("last_folder", str(path))
        return {}


def _neighbours(path: Path) -> list[tuple[str, Path]]:
    """A folder's parent and subfolders or, for a half-typed name, the folders that it begins."""
    try:
        path = path.expanduser().absolute()
        folder, start = (path, "") if path.is_dir() else (path.parent, path.name.casefold())
        names = [
            child.name
            for child in folder.iterdir()
            if child.name.casefold().startswith(start) and child.name[0] != "." and child.is_dir()
        ]
    except (OSError, ValueError, RuntimeError):
        return []
    below = [(f"{name}/", folder / name) for name in sorted(names, key=natural_order)]
    return [("↑ Up one folder", folder.parent), *below[:MAX_FOLDERS]]
