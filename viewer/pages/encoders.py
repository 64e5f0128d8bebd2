"""Choosing an encoder, in any dialog that needs features."""

from dash import html

from core.encoders.int8.compiled import IS_X86
from core.encoders.pace import COMPILED_GAIN, sample_size
from core.encoders.registry import ENCODERS, EncoderSpec, default_encoder
from core.study.study import Study

TYPICAL_SLIDE_PATCHES = 8000


def usual_encoder(study: Study) -> str:
    held, machine = study.recipes(), study.setting("machine")
    return held[-1].encoder if held else default_encoder(machine["device"] if machine else "cpu")


def encoder_choices(study: Study) -> dict[str, list[str]]:
    """By name: title, summary, download, licence and time. Those with features here come first."""
    from core.encoders.weights import is_downloaded

    machine = study.setting("machine")
    choices = {
        recipe.encoder: ["Imported" if recipe.imported else "Your own", recipe.title, "", "", ""]
        for recipe in study.recipes()
        if recipe.imported or recipe.encoder not in ENCODERS
    }
    for spec in sorted(ENCODERS.values(), key=lambda spec: (spec.gated, spec.gflops)):
        if spec.hub_id and spec.name not in choices:
            choices[spec.name] = [
                spec.title,
                spec.summary,
                "Downloaded" if is_downloaded(spec.name) else f"{spec.download_mb:,} MB",
                spec.licence + ("; ask for access first" if spec.gated else ""),
                _estimate(spec, machine) if machine else "",
            ]
    return choices


def choice_label(title: str, *facts: str) -> list[object]:
    return [html.B(title), *(html.Span(fact) for fact in facts)]


def _estimate(spec: EncoderSpec, machine: dict) -> str:
    per_s = machine["gflops"] / spec.gflops
    # What compiling saves on the first sample, it takes itself.
    first = _duration(sample_size(spec.name, machine["device"]) / per_s + 15)
    gain = COMPILED_GAIN if machine["device"] == "cpu" and IS_X86 else 1
    return f"First map {first}; {_duration(TYPICAL_SLIDE_PATCHES / per_s / gain)} a slide"


def _duration(seconds: float) -> str:
    if seconds < 50:
        return f"{max(1, round(seconds / 5)) * 5} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
