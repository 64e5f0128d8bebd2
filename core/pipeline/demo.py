"""Building the demo: synthetic slides, then the real pipeline."""

from collections import Counter
from pathlib import Path

import numpy as np

from core.demo.cohort import TISSUE_TYPES, Case, cohort, planted_types, write_case
from core.demo.layout import Tissue
from core.demo.section import section_name, write_section
from core.errors import MorphoscopeError
from core.evaluation.cohort import Question
from core.files import timestamp
from core.heads.settings import TrainingSettings
from core.pipeline.analyse import analyse
from core.pipeline.discover import discover
from core.pipeline.engine import Engine
from core.pipeline.register import register
from core.progress import Progress, Within
from core.prototypes.settings import DiscoverySettings
from core.results.index import read_index
from core.results.models import Model, Models
from core.results.travelling import keep_copies, read_copy
from core.study.descriptions import Description, begin
from core.study.intake import add_paths
from core.study.slides import Slide
from core.study.stains import HE
from core.study.study import Study

MODEL_NAME = "synthetic-demo"
TARGET = "Synthetic marker"
CLASSES = {True: "Positive", False: "Negative"}
# The first map need not wait for the whole cohort.
DISCOVERY_SLIDES = 8
DISCOVERY_PATCHES = 600

AUTHOR = "Generated from the synthetic layout"
# A patch is judged in this many cells a side, and is pure if this part of them is of one type.
CELLS = 6
PURE = 0.75
LOOKS = {
    "glandular tumour": "closely packed glands, each a ring of nuclei round a lumen",
    "pleomorphic tumour": "sheets of large, dark nuclei of uneven size, with no glands",
    "stroma": "wavy pink fibres with sparse, spindled nuclei",
    "lymphoid": "crowded small, round, dark nuclei",
    "necrosis": "granular pink debris with nuclear dust",
    "fat": "large empty cells with thin walls",
}


def build_slides(engine: Engine, cases: list[Case], progress: Progress) -> list[Slide]:
    folder = engine.study.folder / "slides"
    slides = []
    for place, case in enumerate(cases):
        progress.update("Drawing synthetic slides", place, len(cases))
        path = folder / f"{case.name}.svs"
        if not path.exists():
            engine.decoders.call(write_case, case, folder)
        slides.append(_add(engine, path, case, HE))
    return slides


def sectioned(cases: list[Case]) -> list[Case]:
    """The first case, another that is positive, and a negative one with nothing to stain."""
    first, *rest = cases
    positive = next(case for case in rest if case.positive)
    negative = next(c for c in rest if Tissue.PLEOMORPHIC_TUMOUR not in dict(c.shares or ()))
    return [first, positive, negative]


def build_sections(engine: Engine, slides: dict[Case, Slide], progress: Progress) -> None:
    """Gives a few of the H&E slides a registered IHC section."""
    folder, cases = engine.study.folder / "slides", sectioned(list(slides))
    for place, case in enumerate(cases):
        progress.update("Adding synthetic IHC sections", place, len(cases))
        path = folder / f"{section_name(case)}.svs"
        if not path.exists():
            engine.decoders.call(write_section, case, folder)
        register(engine, slides[case], _add(engine, path, case, TARGET))


def _add(engine: Engine, path: Path, case: Case, stain: str) -> Slide:
    intake = add_paths(engine.study, engine.decoders, [path])
    if intake.failures:
        raise MorphoscopeError(intake.failures[0])
    engine.study.slides.describe([intake.slides[0].id], patient=case.patient, stain=stain)
    return engine.study.slides.find(intake.slides[0].id)


def build_demo(engine: Engine, models: Models, encoder: str, progress: Progress) -> Model:
    """Each part is done once, so a second call carries on or returns at once."""
    study, cases = engine.study, cohort()
    slides = build_slides(engine, cases[:DISCOVERY_SLIDES], progress)
    model = next((one for one in models.all()[0] if one.id == study.setting("demo_model")), None)
    if model is None:
        recipe = engine.recipe(encoder, progress=progress)
        arguments = (engine, models, MODEL_NAME, slides, recipe, DiscoverySettings())
        model = discover(*arguments, size=DISCOVERY_PATCHES, progress=progress).model
        study.set("demo_model", model.id)
    describe_from_layout(study, model, dict(zip(slides, cases, strict=False)))
    slides = build_slides(engine, cases, progress)
    if not model.training:
        from core.pipeline.train import train

        _analyse_all(engine, slides, model, progress)
        labels = {case.patient: [CLASSES[case.positive]] for case in cases}
        with study.database.transaction():
            study.labels.record("patient", {TARGET: labels})
        question, settings = Question(TARGET, CLASSES[True]), TrainingSettings()
        model = train(
            engine,
            models,
            MODEL_NAME,
            question,
            model.recipe,
            settings,
            earlier=model,
            progress=progress,
        ).model
        study.set("demo_model", model.id)
    _analyse_all(engine, slides, model, progress)
    build_sections(engine, dict(zip(cases, slides, strict=True)), progress)
    return model


def _analyse_all(engine: Engine, slides: list[Slide], model: Model, progress: Progress) -> None:
    for place, slide in enumerate(slides, start=1):
        analyse(engine, slide, model, progress=Within(progress, f"Slide {place} of {len(slides)}"))


def describe_from_layout(study: Study, model: Model, cases: dict[Slide, Case]) -> None:
    """Describes each prototype that has no description by what was planted under its patches."""
    labels, parts = [], []
    for slide, case in cases.items():
        if index := read_index(study, model, slide):
            labels.append(index.prototype)
            parts.append(_composition(case, index.xy, index.side_px))
    if not labels:
        return
    prototypes, composition, used = np.concatenate(labels), np.concatenate(parts), Counter[str]()
    for prototype in np.unique(prototypes).tolist():
        name, text = _words(composition[prototypes == prototype])
        used[name] += 1
        name = f"{name} {used[name]}" if used[name] > 1 else name
        if prototype not in read_copy(model):
            first = Description(name, description=text, author=AUTHOR, written_at=timestamp())
            begin(study, model.prototype_set, prototype, first)
    keep_copies(study, model)


def _composition(case: Case, xy: np.ndarray, side_px: int) -> np.ndarray:
    """(patches, types): the part of each patch that each type takes. The rest is glass."""
    cell_px = side_px // CELLS
    corners = xy[:, None] + cell_px * np.indices((CELLS, CELLS)).reshape(2, -1).T
    types = planted_types(case, corners.reshape(-1, 2), cell_px).reshape(len(xy), CELLS**2)
    return (types[..., None] == np.arange(len(TISSUE_TYPES))).mean(1)


def _words(composition: np.ndarray) -> tuple[str, str]:
    first, second = (TISSUE_TYPES[kind] for kind in np.argsort(-composition.sum(0))[:2])
    tissue, main = composition.sum(1), composition[:, TISSUE_TYPES.index(first)]
    edge, pure = np.mean(tissue < 0.9), np.mean(main > PURE * tissue)
    if edge > 0.5:
        text = (
            f"{edge:.0%} of its sampled patches reach the bare glass; the commonest type is {first}"
        )
        return "Tissue edge", f"Synthetic tissue at the edge of the section: {text}."
    if pure <= 0.5:
        text = "No one type fills most of its sampled patches"
        return (
            f"Mixed: {first}, {second}",
            f"Synthetic tissue, mainly {first} and {second}. {text}.",
        )
    text = f"{pure:.0%} of its sampled patches were drawn as this type"
    return first.capitalize(), f"Synthetic tissue: {LOOKS[first]}. {text}."
