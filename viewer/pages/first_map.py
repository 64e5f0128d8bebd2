"""The dialog that leads from a folder of slides to a first prototype map."""

import dash_bootstrap_components as dbc
from dash import Dash, Input, Output, State, html

from core.encoders.registry import canonical
from core.errors import MorphoscopeError
from core.prototypes.settings import MAX_PROTOTYPES
from core.results.models import check_name
from core.study.jobs import Request
from core.study.slides import Slide
from core.study.stains import HE, stain_in_name
from viewer.context import Context
from viewer.pages.dialog import dialog, field, open_dialog, submits
from viewer.pages.encoders import choice_label, encoder_choices, usual_encoder

MAX_SHOWN = 48
_OWN = "own"


def layout() -> html.Div:
    own = "A timm or transformers id, a folder, or retccl=/path/to/weights"
    aim = "A sample of patches is grouped into recurring patterns, called prototypes."
    more = [
        field("Model name", dbc.Input(id="discover-name", value="patterns")),
        field("Number of prototypes", dbc.Input(id="discover-count", placeholder="Automatic")),
    ]
    body = [
        html.Div([html.P(aim, className="quiet"), *more], className="fields"),
        html.H2("1. Tick the H&E slides"),
        dbc.Checklist(id="discover-slides", class_name="slide-choices"),
        html.P(id="discover-slides-note", className="quiet"),
        html.H2("2. Choose the encoder, the network that reads each patch"),
        dbc.RadioItems(id="discover-encoder", class_name="encoder-choices"),
        dbc.Input(id="discover-own", placeholder=own),
        html.P(id="discover-encoder-note", className="quiet"),
    ]
    return dialog("discover", "Find tissue patterns", body, "Start", size="xl")


def register(dash: Dash, context: Context) -> None:
    study = context.study

    @dash.callback(
        Output("discover-slides", "options"),
        Output("discover-slides", "value"),
        Output("discover-slides-note", "children"),
        Output("discover-encoder", "options"),
        Output("discover-encoder", "value"),
        Output("discover-encoder-note", "children"),
        Input("discover-request", "data"),
        prevent_initial_call=True,
    )
    def show(_: object) -> tuple:
        open_dialog("discover")
        slides = [slide for slide in study.slides.all() if slide.image and slide.brightfield]
        # Those in doubt come first, since only so many can be shown.
        shown = sorted(slides, key=lambda slide: not _hint(slide))[:MAX_SHOWN]
        shown.sort(key=slides.index)
        machine = study.setting("machine")
        device = machine["device"] if machine else "cpu"
        choices = {**encoder_choices(study), _OWN: ["Another", "RetCCL, or your own"]}
        return (
            [{"label": _slide_label(slide), "value": slide.id} for slide in shown],
            [slide.id for slide in shown if slide.is_he and not _hint(slide)],
            _slides_note(slides, shown),
            [{"label": choice_label(*facts), "value": name} for name, facts in choices.items()],
            usual_encoder(study),
            f"Times are estimates for this machine's {'CPU' if device == 'cpu' else 'GPU'}, "
            "for 1 cm² of tissue a slide. Starting downloads the encoder from Hugging Face once."
            if machine
            else "This machine is still being timed. Open this again shortly to see estimates.",
        )

    dash.clientside_callback(
        f"choice => choice === '{_OWN}' ? {{}} : {{display: 'none'}}",
        Output("discover-own", "style"),
        Input("discover-encoder", "value"),
        prevent_initial_call=True,
    )

    @dash.callback(
        Input("discover-go", "n_clicks"),
        State("discover-slides", "options"),
        *(State(f"discover-{part}", "value") for part in ("slides", "encoder", "own")),
        *(State(f"discover-{part}", "value") for part in ("name", "count")),
        prevent_initial_call=True,
    )
    @submits(dash, "discover")
    def start(
        shown: list[dict], ticked: list[str], choice: str, own: str, name: str, count: str
    ) -> dict:
        arguments = {
            "models": str(context.models.folder),
            "name": check_name((name or "").strip()),
            "encoder": canonical(own or "") if choice == _OWN else choice,
            "prototypes": _count(count),
        }
        slides = [study.slides.find(option["value"]) for option in shown]
        usable = [slide for slide in slides if slide.id in ticked and slide.mpp]
        if any(recipe.imported and recipe.encoder == choice for recipe in study.recipes()):
            usable = [slide for slide in study.slides.all() if slide.imported]
        if not usable:
            raise MorphoscopeError(
                "Tick at least one slide that has a pixel size. A slide's details let you enter it."
            )
        study.slides.describe(ticked, stain=HE)
        for slide in slides:
            if slide.id not in ticked and slide.is_he:
                study.slides.describe([slide.id], stain=_hint(slide) or "Other")
        study.jobs.start_afresh(Request("discover", arguments))
        return {"slide": usable[0].id}


def _hint(slide: Slide) -> str | None:
    return None if slide.stain else stain_in_name(slide.name)


def _count(text: str | None) -> int | None:
    if not (text := (text or "").strip()):
        return None
    if text not in map(str, range(2, MAX_PROTOTYPES + 1)):
        raise MorphoscopeError(f"Give 2 to {MAX_PROTOTYPES} prototypes, or leave the number empty.")
    return int(text)


def _slide_label(slide: Slide) -> list[object]:
    hint = _hint(slide)
    note = f"{hint}?" if hint else slide.stain if slide.mpp else "No pixel size"
    return [
        html.Img(src=f"api/slides/{slide.id}/thumbnail.jpg?v={slide.info.fingerprint}", alt=""),
        html.Span(slide.name, title=slide.name),
        html.Small(note),
    ]


def _slides_note(slides: list[Slide], shown: list[Slide]) -> str:
    if not slides:
        return "No slide has an image. Imported features are all taken as H&E."
    note = "Unticked slides are recorded as another stain, and are not analysed."
    if more := sum(slide.is_he for slide in slides) - sum(slide.is_he for slide in shown):
        note += f" {more:,} more slides are not shown, and count as H&E."
    if unscaled := sum(slide.is_he and slide.mpp is None for slide in slides):
        note += f" Without a pixel size, and left out until one is entered: {unscaled:,}."
    return note
