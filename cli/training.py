"""The command that trains a biomarker model."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from cli import options, recipes
from cli.batch import working
from cli.output import finish, say, show
from core.heads.settings import HeadChoice, Loss, Preset, TrainingSettings
from core.study.study import Study

if TYPE_CHECKING:
    from core.results.models import Model


def train(
    name: Annotated[str, Argument(metavar="MODEL", help="A used name gets a new revision.")],
    target: Annotated[str, Option(help="The column of labels to predict.")],
    positive: Annotated[str, Option(help="The class to call positive.")],
    negative: Annotated[
        str | None, Option(help="The other class, where the column has more than two.")
    ] = None,
    group_by: Annotated[
        str | None, Option(help="A column, such as site, whose groups no fold splits.")
    ] = None,
    per_slide: Annotated[
        bool,
        Option("--per-slide", help="Labels belong to slides. Folds still keep patients whole."),
    ] = False,
    head: Annotated[
        HeadChoice, Option(help="auto fits all three, and takes what inner validation favours.")
    ] = HeadChoice.auto,
    preset: Annotated[Preset, Option(help="paper uses the published settings.")] = Preset.default,
    loss: Annotated[Loss | None, Option(help="Default: each head's own.")] = None,
    folds: Annotated[int, Option(min=2, max=20)] = 5,
    seed: options.Seed = 0,
    rediscover: Annotated[
        bool, Option("--rediscover", help="Find new prototypes, though the model has some.")
    ] = False,
    prototypes: options.PrototypeCount = None,
    encoder: options.EncoderName = None,
    patch_um: options.PatchMicrons = None,
    keep_pen: options.KeepPen = False,
    skip_holes: options.SkipHoles = False,
    tiling: recipes.TilingName = None,
    reject_blank: recipes.RejectBlank = None,
    macenko: recipes.Macenko = None,
    study_folder: options.StudyFolder = options.STUDY,
    models_folder: options.ModelsFolder = options.MODELS,
    as_json: options.AsJson = False,
) -> None:
    """Cross-validate a model of a binary label, then fit it on everyone."""
    from core.evaluation.cohort import Question, gather
    from core.results.models import Models

    study, models = Study(study_folder), Models(models_folder)
    question = Question(target, positive, negative, group_by, per_slide)
    keep = None if rediscover else models.newest(name)
    # A mistyped column should not wait for torch, or for an encoder's download.
    gather(study, question)
    from core.pipeline import train as step

    settings = TrainingSettings(head, preset, loss, seed, folds, prototypes)
    cutting: dict[str, Any] = {
        "patch_um": patch_um,
        "keep_pen": keep_pen or None,
        "skip_holes": skip_holes or None,
        "reject_blank": reject_blank,
        "macenko": macenko,
        "tiling": tiling,
    }
    cutting = {option: value for option, value in cutting.items() if value is not None}
    with working(study) as (engine, progress):
        if keep and not cutting and encoder in (None, keep.recipe.encoder):
            recipe = keep.recipe
        else:
            encoder = encoder or (keep.recipe.encoder if keep else None)
            recipe = recipes.chosen_recipe(engine, encoder, **cutting, progress=progress)
        arguments = (engine, models, name, question, recipe, settings)
        trained = step.train(*arguments, keep=keep, progress=progress)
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
