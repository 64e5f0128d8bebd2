"""The Prototypes page, whose cards `assets/app/prototypes` draws."""

from dash import html


def layout() -> list[object]:
    return [html.Div(id="prototype-cards")]
