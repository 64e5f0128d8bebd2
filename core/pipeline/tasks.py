"""What the worker does for each kind of job."""

from collections.abc import Callable
from pathlib import Path

from core.encoders.weights import fetch
from core.pipeline.analyse import analyse
from core.pipeline.demo import build_demo
from core.pipeline.discover import discover
from core.pipeline.engine import Engine
from core.progress import Progress
from core.prototypes.settings import DiscoverySettings
from core.results.maps import prepare_worklist
from core.results.models import Models, open_model
from core.study.jobs import Request


def _analyse(engine: Engine, request: Request, progress: Progress) -> None:
    slide = engine.study.slides.find(request.slide_id or "")
    analyse(engine, slide, open_model(Path(request.arguments["model"])), progress=progress)


def _discover(engine: Engine, request: Request, progress: Progress) -> None:
    given = request.arguments
    slides = [slide for slide in engine.study.slides.all() if slide.is_he and slide.mpp]
    recipe = engine.recipe(given["encoder"], progress=progress)
    settings = DiscoverySettings(prototypes=given["prototypes"])
    models = Models(Path(given["models"]))
    discover(engine, models, given["name"], slides, recipe, settings, progress=progress)


def _download(engine: Engine, request: Request, progress: Progress) -> None:
    recipe = open_model(Path(request.arguments["model"])).recipe
    fetch(recipe.encoder, revision=recipe.revision, download=True, progress=progress)
    for job in engine.study.jobs.of_model(request.model_id or ""):
        if job.error_kind == "EncoderNotDownloaded":
            engine.study.jobs.resume(job.id)


def _demo(engine: Engine, request: Request, progress: Progress) -> None:
    given = request.arguments
    model = build_demo(engine, Models(Path(given["models"])), given["encoder"], progress)
    prepare_worklist(engine.study, model)


TASKS: dict[str, Callable[[Engine, Request, Progress], None]] = {
    "analyse": _analyse,
    "demo": _demo,
    "discover": _discover,
    "download": _download,
}
