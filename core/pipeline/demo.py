"""Building the demo: synthetic slides, then the real pipeline."""

from core.demo.cohort import Case, cohort, write_case
from core.errors import MorphoscopeError
from core.evaluation.cohort import Question
from core.heads.settings import TrainingSettings
from core.pipeline.analyse import analyse
from core.pipeline.discover import discover
from core.pipeline.engine import Engine
from core.progress import Progress, Within
from core.prototypes.settings import DiscoverySettings
from core.results.models import Model, Models
from core.study.intake import add_paths
from core.study.slides import Slide
from core.study.stains import HE

MODEL_NAME = "synthetic-demo"
TARGET = "Synthetic marker"
CLASSES = {True: "Positive", False: "Negative"}
# The first map need not wait for the whole cohort.
DISCOVERY_SLIDES = 8
DISCOVERY_PATCHES = 600


def build_slides(engine: Engine, cases: list[Case], progress: Progress) -> list[Slide]:
    folder = engine.study.folder / "slides"
    slides = []
    for place, case in enumerate(cases):
        progress.update("Drawing synthetic slides", place, len(cases))
        path = folder / f"{case.name}.svs"
        if not path.exists():
            engine.decoders.call(write_case, case, folder)
        intake = add_paths(engine.study, engine.decoders, [path])
        if intake.failures:
            raise MorphoscopeError(intake.failures[0])
        engine.study.slides.describe([intake.slides[0].id], patient=case.patient, stain=HE)
        slides.append(engine.study.slides.find(intake.slides[0].id))
    return slides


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
            keep=model,
            progress=progress,
        ).model
        study.set("demo_model", model.id)
    _analyse_all(engine, slides, model, progress)
    return model


def _analyse_all(engine: Engine, slides: list[Slide], model: Model, progress: Progress) -> None:
    for place, slide in enumerate(slides, start=1):
        analyse(engine, slide, model, progress=Within(progress, f"Slide {place} of {len(slides)}"))
