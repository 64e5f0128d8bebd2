"""The patches that a model attended to most, in the patients that it was surest and right about."""

from base64 import b64encode
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice

import numpy as np

from core.errors import SlideError
from core.evaluation.cohort import Cohort
from core.geometry import Box
from core.pipeline.engine import Engine
from core.results.findings import Case, Gallery, Patch
from core.results.maps import MapFiles
from core.results.models import Model
from core.slides.cache import usual_folder
from core.slides.display import Display
from core.study.slides import Slide

PATIENTS = 5
PATCHES_EACH = 4
PICTURE_PX = 224


def top_patches(
    engine: Engine, model: Model, cohort: Cohort, cases: Sequence[Case]
) -> tuple[list[Gallery], list[str]]:
    """A gallery for each class that has pictures, and notes on what they are or why not."""
    training, question = model.card["training"], cohort.question
    measure = "attention" if "attention" in training["scales"] else "evidence"
    galleries, notes = [], []
    with closing(Display(engine.decoders, usual_folder())) as display:
        for sign, name in ((1, question.positive), (-1, question.negative)):
            right = [
                (sign * case.probability, case, member)
                for case, member in zip(cases, cohort.members, strict=True)
                if case.correct and case.label == name
            ]
            right.sort(key=lambda entry: -entry[0])
            found = (
                list(_pictures(engine, display, model, member.slides, case, measure, sign))
                for _, case, member in right
            )
            if patches := [one for some in islice(filter(None, found), PATIENTS) for one in some]:
                galleries.append(Gallery(f"Patches of most {measure}: {name}", patches))
            elif any(case.label == name for case in cases):
                why = "no rightly called one has a readable image with known patch positions"
                notes.append(f"There are no top patches of {name} {cohort.unit}s: {why}.")
    if not any(slide.image for member in cohort.members for slide in member.slides):
        notes = ["There are no top patches, since these slides have features but no images."]
    elif measure == "evidence":
        notes.append("This model has no attention head, so its top patches are by evidence.")
    elif "attention" not in training["heads"]:
        notes.append("The attention head chose the top patches, but takes no part in the call.")
    return galleries, notes


def _pictures(
    engine: Engine,
    display: Display,
    model: Model,
    slides: Sequence[Slide],
    case: Case,
    measure: str,
    sign: int,
) -> Iterator[Patch]:
    """From the slide that most favours the class, since attention is relative to its slide."""
    maps = {s: MapFiles(engine.study, model, s).read_finished() for s in slides if s.image}
    placed = {slide: one for slide, one in maps.items() if one and one.summary["side_px"]}
    if not placed:
        return
    slide = max(placed, key=lambda one: sign * placed[one].summary["call"]["logit"])
    arrays, side = placed[slide].arrays, placed[slide].summary["side_px"]
    values = arrays[measure] * (sign if measure == "evidence" else 1)
    analysed = np.flatnonzero(arrays["prototype"] >= 0)
    best = analysed[np.argsort(-values[analysed], kind="stable")[:PATCHES_EACH]]
    with suppress(SlideError):
        for x, y in arrays["xy"][best].tolist():
            jpeg = display.patch(slide.info, Box(x, y, x + side, y + side), PICTURE_PX)
            caption = f"Score {case.probability:.2f}"
            yield Patch(slide.id, x, y, side, caption, b64encode(jpeg).decode())
