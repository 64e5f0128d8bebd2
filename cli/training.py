"""The command that trains a biomarker model."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from cli import options, recipes
from cli.batch import working
from cli.output import finish, say, show
from cli.slides import current_study
from core.heads.settings import HeadChoice, Loss, Preset, TrainingSettings

if TYPE_CHECKING:
    from core.results.models import Model


@recipes.with_options
def train(
    name: Annotated[str, Argument(metavar="MODEL", help="A used name gets a new revision.")],
    target: options.Target,
    positive: options.Positive,
    negative: options.Negative = None,
    group_by: options.GroupBy = None,
    where: options.Where = None,
    per_slide: options.PerSlide = False,
    head: Annotated[
        HeadChoice, Option(help="auto fits all three, and takes what inner validation favours.")
    ] = HeadChoice.auto,
    preset: options.PresetName = Preset.default,
    loss: Annotated[Loss | None, Option(help="Default: each head's own.")] = None,
    folds: options.Folds = 5,
    seed: options.Seed = 0,
    rediscover: Annotated[
        bool, Option("--rediscover", help="Find new prototypes, though the model has some.")
    ] = False,
    prototypes: options.PrototypeCount = None,
    *,
    asked: dict[str, Any],
    study_folder: options.StudyFolder = options.STUDY,
    models_folder: options.ModelsFolder = options.MODELS,
    as_json: options.AsJson = False,
) -> None:
    """Cross-validate a model of a binary label, then fit it on everyone."""
    from core.evaluation.cohort import Question, gather
    from core.results.models import Models
    from core.study.encoders import require_source

    study, models = current_study(study_folder), Models(models_folder)
    question = Question(target, positive, negative, group_by, per_slide, where or ())
    earlier = models.newest(name)
    keep = None if rediscover else earlier
    # A mistyped column should not wait for torch, or for an encoder's download.
    gather(study, question)
    from core.pipeline import train as step

    settings = TrainingSettings(head, preset, loss, seed, folds, prototypes)
    with working(study, models_folder) as (engine, progress):
        if keep and asked in ({}, {"encoder": keep.recipe.encoder}):
            recipe = keep.recipe
            if asked and not recipe.local:
                engine.allow(recipe, asked["encoder"])
        else:
            if keep and "encoder" not in asked:
                asked["encoder"] = require_source(study, keep.recipe)
            recipe = recipes.chosen_recipe(engine, **asked, progress=progress)
        arguments = (engine, models, name, question, recipe, settings)
        trained = step.train(*arguments, earlier=earlier, rediscover=rediscover, progress=progress)
    _report(trained.model, as_json)
    finish(trained.failures)


def _report(model: "Model", as_json: bool) -> None:
    from core.results.wording import training_facts

    training = model.card["training"]
    say(f"Saved {model.reference}.")
    for note in training["notes"]:
        say(note)
    drawn = ("roc", "histograms")
    evaluation = {key: value for key, value in training["evaluation"].items() if key not in drawn}
    evaluation["folds"] = [
        {key: value for key, value in fold.items() if key not in drawn}
        for fold in evaluation["folds"]
    ]
    document = {
        "model": model.reference,
        "prototypes": len(model.shares),
        **{
            key: value
            for key, value in training.items()
            if key not in ("evaluation", "scales", "seen")
        },
        **evaluation,
    }
    show(document, as_json, ["", ""], training_facts(model).items())
