"""What the worker does for each kind of job."""

from collections.abc import Callable
from pathlib import Path

from core.encoders.registry import is_hub_id
from core.errors import MorphoscopeError
from core.evaluation.cohort import Question
from core.geometry import Box
from core.heads.settings import TrainingSettings
from core.pipeline.analyse import analyse, analyse_patient
from core.pipeline.demo import build_demo
from core.pipeline.discover import discover
from core.pipeline.engine import Engine
from core.pipeline.importing import import_features
from core.progress import Progress
from core.prototypes.settings import DiscoverySettings
from core.recipe import Recipe
from core.results.maps import prepare_worklist
from core.results.models import Models, open_model
from core.study.encoders import remember
from core.study.jobs import Request
from core.study.slides import Slide


def _pair(engine: Engine, request: Request) -> tuple[Slide, Slide]:
    """The H&E, and its section."""
    find = engine.study.slides.find
    return find(request.slide_id or ""), find(request.arguments["section"])


def _report_left_out(done: str, what: str, failures: list[str]) -> None:
    if failures:
        reasons = " ".join(failures[:3])
        raise MorphoscopeError(f"{done} {what} left out: {len(failures):,}. {reasons}")


def _analyse(engine: Engine, request: Request, progress: Progress) -> None:
    slide = engine.study.slides.find(request.slide_id or "")
    analyse(engine, slide, open_model(Path(request.arguments["model"])), progress=progress)


def _pool(engine: Engine, request: Request, progress: Progress) -> None:
    slides = [engine.study.slides.find(slide_id) for slide_id in request.arguments["slides"]]
    model = open_model(Path(request.arguments["model"]))
    analyse_patient(engine, slides, model, progress=progress)


def _register(engine: Engine, request: Request, progress: Progress) -> None:
    from core.pipeline.register import register

    register(engine, *_pair(engine, request), progress=progress)


def _concordance(engine: Engine, request: Request, progress: Progress) -> None:
    from core.pipeline.concordance import measure

    model = open_model(Path(request.arguments["model"]))
    measure(engine, model, *_pair(engine, request), progress=progress)


def _fine(engine: Engine, request: Request, progress: Progress) -> None:
    from core.pipeline.fine import refine

    slide, given = engine.study.slides.find(request.slide_id or ""), request.arguments
    model = open_model(Path(given["model"]))
    refine(engine, slide, model, Box(*given["region"]), progress=progress)


def _import(engine: Engine, request: Request, progress: Progress) -> None:
    given = request.arguments
    done = import_features(
        engine.study,
        Path(given["folder"]),
        given["encoder"],
        patch_um=given["patch_um"],
        progress=progress,
    )
    imported = f"Features of {len(done.patches):,} slides were imported."
    _report_left_out(imported, "Files", done.failures)


def _train(engine: Engine, request: Request, progress: Progress) -> None:
    from core.pipeline.train import train

    given = request.arguments
    keep = open_model(Path(given["keep"])) if given["keep"] else None
    if keep:
        recipe = keep.recipe
    elif "recipe" in given:
        recipe = Recipe.from_json(given["recipe"])
    else:
        recipe = engine.recipe(given["encoder"], progress=progress)
    question, settings = Question(**given["question"]), TrainingSettings(**given["settings"])
    arguments = (engine, Models(Path(given["models"])), given["name"], question, recipe, settings)
    prepare_worklist(engine.study, train(*arguments, earlier=keep, progress=progress).model)


def _evaluate(engine: Engine, request: Request, progress: Progress) -> None:
    from core.evaluation.external import Evaluation
    from core.pipeline.evaluate import evaluate

    model, asked = open_model(Path(request.arguments["model"])), request.arguments["asked"]
    done = evaluate(engine, model, Evaluation(**asked), progress=progress)
    _report_left_out("The evaluation is saved.", "Slides", done.failures)


def _compare(engine: Engine, request: Request, progress: Progress) -> None:
    from core.evaluation.methods import Plan
    from core.pipeline.compare import compare

    given = request.arguments
    question, plan = Question(**given["question"]), Plan(**given.get("plan", {}))
    ticked = [Recipe.from_json(recipe) for recipe in given.get("recipes", ())]
    recipes = ticked or [engine.recipe(progress=progress)]
    compare(engine, question, recipes, plan, progress=progress)


def _discover(engine: Engine, request: Request, progress: Progress) -> None:
    given = request.arguments
    recipe = engine.recipe(given["encoder"], progress=progress)
    slides = [slide for slide in engine.study.slides.all() if slide.can_give(recipe)]
    settings = DiscoverySettings(prototypes=given["prototypes"])
    models = Models(Path(given["models"]))
    discover(engine, models, given["name"], slides, recipe, settings, progress=progress)


def _download(engine: Engine, request: Request, progress: Progress) -> None:
    recipe = open_model(Path(request.arguments["model"])).recipe
    # The owner has read which repository it is.
    if is_hub_id(recipe.encoder):
        remember(engine.study, recipe, recipe.encoder)
    engine.weights(recipe, progress)
    for job in engine.study.jobs.of_model(request.model_id or ""):
        if job.error_kind == "EncoderNotDownloaded":
            engine.study.jobs.resume(job.id)


def _demo(engine: Engine, request: Request, progress: Progress) -> None:
    given = request.arguments
    build_demo(engine, Models(Path(given["models"])), given["encoder"], progress)


TASKS: dict[str, Callable[[Engine, Request, Progress], None]] = {
    "analyse": _analyse,
    "compare": _compare,
    "concordance": _concordance,
    "demo": _demo,
    "discover": _discover,
    "download": _download,
    "evaluate": _evaluate,
    "fine": _fine,
    "import": _import,
    "pool": _pool,
    "register": _register,
    "train": _train,
}
