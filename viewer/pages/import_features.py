"""The dialog that takes another tool's features."""

import dash_bootstrap_components as dbc
from dash import Dash, Input, State, html

from core.errors import MorphoscopeError
from core.study.jobs import Request
from viewer.context import Context
from viewer.pages.dialog import dialog, field, open_dialog, submits, typed_number, typed_path


def layout() -> html.Div:
    tools = "From CLAM, TRIDENT, STAMP or marugoto, or bare tensors: a file named for each slide."
    size = "Needed only for files with coordinates that do not say."
    body = [
        field("Folder", dbc.Input(id="import-folder", autofocus=True), tools),
        field("Encoder that made them", dbc.Input(id="import-encoder"), "Any name, such as uni."),
        field("Patch size, µm", dbc.Input(id="import-size", placeholder="As the files say"), size),
    ]
    return dialog("import", "Import features", body, "Import")


def register(dash: Dash, context: Context) -> None:
    @dash.callback(Input("import-request", "data"), prevent_initial_call=True)
    def show(_: object) -> None:
        open_dialog("import")

    @dash.callback(
        Input("import-go", "n_clicks"),
        *(State(f"import-{part}", "value") for part in ("folder", "encoder", "size")),
        prevent_initial_call=True,
    )
    @submits(dash, "import")
    def start(folder: str | None, encoder: str | None, size: str | None) -> dict:
        if not ((folder or "").strip() and (encoder or "").strip()):
            raise MorphoscopeError("Give the folder, and a name for the encoder.")
        arguments = {
            "folder": str(typed_path(folder)),
            "encoder": encoder,
            "patch_um": typed_number(size, "a patch size", "112"),
        }
        context.study.jobs.start_afresh(Request("import", arguments))
        return {}
