"""The frame around every page.

All pages are in the document at once and `assets/app/main.mjs` shows one, so that opening a slide
waits for no callback. Scripts fill the elements that are left empty here.
"""

from pathlib import Path
from urllib.parse import quote

from dash import ClientsideFunction, Dash, Input, dcc, html

from core.study.people import Role
from viewer.context import Context
from viewer.pages import (
    add_slides,
    compare,
    evaluate,
    first_map,
    import_features,
    models,
    prototypes,
    slide_details,
    slides,
    train,
    viewer,
)
from viewer.pages.roles import guard_callbacks, open_to

PAGES = {
    "slides": ("Slides", "./", slides),
    "viewer": ("Viewer", "viewer", viewer),
    "prototypes": ("Prototypes", "prototypes", prototypes),
    "models": ("Models", "models", models),
}
DIALOGS = (add_slides, compare, evaluate, first_map, import_features, slide_details, train)
_ROLES = {
    compare: Role.editor,
    evaluate: Role.editor,
    slide_details: Role.editor,
    train: Role.editor,
    models: Role.viewer,
}

_INDEX = """<!doctype html>
<html lang="en" data-bs-theme="dark">
<head>
{%metas%}
<title>{%title%}</title>
<link rel="icon" href="data:image/svg+xml,ICON">
<link rel="stylesheet" href="assets/vendor/bootstrap/bootstrap.min.css">
STYLES
{%css%}
MODULES
<script src="assets/bridge.js"></script>
</head>
<body>
{%app_entry%}
{%config%}
{%scripts%}
{%renderer%}
<script src="assets/vendor/openseadragon/openseadragon.min.js"></script>
</body>
</html>"""


def index_page(assets: Path) -> str:
    def links(relation: str, pattern: str) -> str:
        paths = (path.relative_to(assets).as_posix() for path in sorted(assets.glob(pattern)))
        return "\n".join(f'<link rel="{relation}" href="assets/{path}">' for path in paths)

    # Inline, or the browser asks for it again whenever the address notes a new view.
    page = _INDEX.replace("ICON", quote((assets / "icon.svg").read_bytes()))
    page = page.replace("STYLES", links("stylesheet", "styles/*.css"))
    return page.replace("MODULES", links("modulepreload", "app/**/*.mjs"))


def register(dash: Dash, context: Context) -> None:
    dash.layout = html.Div(
        [
            _header(),
            html.Div(id="notices", role="status"),
            *(
                html.Main(module.layout(), id=f"page-{name}", className="page", hidden=True)
                for name, (_, _, module) in PAGES.items()
            ),
            *(dialog.layout() for dialog in DIALOGS),
            dcc.Store(id="mounted", data=True),
        ],
        id="frame",
    )
    dash.clientside_callback(ClientsideFunction("morphoscope", "start"), Input("mounted", "data"))
    for part in (*DIALOGS, models):
        with open_to(dash, _ROLES.get(part, Role.owner)):
            part.register(dash, context)
    guard_callbacks(dash)


def _header() -> html.Header:
    links = [html.A(title, href=href, id=f"to-{name}") for name, (title, href, _) in PAGES.items()]
    return html.Header(
        [
            html.A([html.Img(src="assets/icon.svg", alt=""), "Morphoscope"], href="./", id="brand"),
            html.Nav(links),
            html.Div(id="activity"),
            html.Span("Presenting", id="presenting", className="tag", hidden=True),
            html.Span("Synthetic slides", id="synthetic", className="tag warning", hidden=True),
            html.Label(["Model", html.Select(id="model")], id="model-choice", hidden=True),
            html.Span("Research use only, not for diagnosis", className="quiet"),
            html.Div(id="account", hidden=True),
        ],
        id="top",
    )
