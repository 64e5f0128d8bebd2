"""The dialog for what a slide's file does not say: pixel size, stain and patient."""

import dash_bootstrap_components as dbc
from dash import Dash, Input, Output, State, html

from core.study.stains import HE
from viewer.context import Context
from viewer.pages.dialog import dialog, field, open_dialog, submits, typed_number

_FIELDS = ("details-mpp", "details-stain", "details-patient")


def layout() -> html.Div:
    body = [
        field(
            "Pixel size, µm per pixel",
            dbc.Input(id="details-mpp", inputmode="numeric", autofocus=True),
            html.Span(id="details-mpp-hint"),
        ),
        dbc.Checkbox(id="details-everywhere", label="Use it for every slide that has none"),
        field("Stain", dbc.Input(id="details-stain", placeholder=HE), "Only H&E is analysed."),
        field("Patient", dbc.Input(id="details-patient")),
    ]
    return dialog("details", "Slide details", body, "Save")


def register(dash: Dash, context: Context) -> None:
    slides = context.study.slides

    @dash.callback(
        *(Output(name, "value") for name in _FIELDS),
        Output("details-title", "children"),
        Output("details-mpp-hint", "children"),
        Output("details-mpp", "placeholder"),
        Output("details-everywhere", "value"),
        Input("details-request", "data"),
        prevent_initial_call=True,
    )
    def show(request: dict) -> tuple:
        slide = slides.find(request["slide"])
        open_dialog("details")
        stored = f"{slide.info.mpp:.4g}" if slide.image and slide.info.mpp else ""
        hint = (
            f"The file says {stored}. Leave this empty to use that."
            if stored
            else "The file has no believable value. The scanner's settings give it: "
            "often about 0.25 for a 40× scan, and 0.5 for 20×."
        )
        typed = str(slide.typed_mpp or "")
        return typed, slide.stain or "", slide.patient or "", slide.name, hint, stored, False

    @dash.callback(
        Input("details-go", "n_clicks"),
        *(Input(name, "n_submit") for name in _FIELDS),
        State("details-request", "data"),
        State("details-everywhere", "value"),
        *(State(name, "value") for name in _FIELDS),
        prevent_initial_call=True,
    )
    @submits(dash, "details")
    def save(request: dict, everywhere: bool, mpp: str, stain: str, patient: str) -> dict:
        slide, typed = slides.find(request["slide"]), typed_number(mpp, "a pixel size", "0.25")
        slides.describe([slide.id], mpp=typed, stain=stain, patient=patient)
        if typed is None:
            slides.forget_typed_mpp(slide.id)
        elif everywhere:
            slides.describe([other.id for other in slides.all() if other.mpp is None], mpp=typed)
        return {}
