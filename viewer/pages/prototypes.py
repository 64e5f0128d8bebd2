"""The Prototypes page, whose cards `assets/app/prototypes` draws."""

from dash import Dash, html

from viewer.context import Context


def layout() -> list[object]:
    return [html.Div(id="prototype-cards")]


def register(dash: Dash, context: Context) -> None:
    pass
