"""The command that compares methods."""

from typing import Annotated, Any

from typer import BadParameter, Option

from cli import options, recipes
from cli.batch import working
from cli.findings import Outputs, present
from cli.output import finish
from cli.slides import current_study
from core.errors import MorphoscopeError
from core.evaluation.methods import NAMES, Experiment, Plan
from core.heads.settings import Preset


@recipes.with_options
def compare(
    target: options.Target,
    positive: options.Positive,
    negative: options.Negative = None,
    heads: Annotated[
        str,
        Option(
            help=f"Any of {', '.join(NAMES)} and kmeans-K, with commas between. The others are "
            "tested against the first. Default: the experiment's, else the default model, the "
            "three heads and the four baselines.",
        ),
    ] = "",
    experiment: Annotated[
        Experiment | None, Option(help="One of the papers' comparisons or ablations.")
    ] = None,
    preset: options.PresetName = Preset.default,
    latents: Annotated[
        bool, Option("--latents", help="Give the baselines the VAE's latents, not the features.")
    ] = False,
    group_by: options.GroupBy = None,
    per_slide: options.PerSlide = False,
    where: options.Where = None,
    folds: options.Folds = 5,
    seed: options.Seed = 0,
    encoder: Annotated[
        list[str] | None, Option(help="Repeat it to compare several. Default: the study's.")
    ] = None,
    *,
    asked: dict[str, Any],
    outputs: Outputs = None,
    study_folder: options.StudyFolder = options.STUDY,
    models_folder: options.ModelsFolder = options.MODELS,
    as_json: options.AsJson = False,
) -> None:
    """Cross-validate heads, baselines or ablations on identical folds. A stopped run resumes."""
    from core.evaluation.cohort import Question, gather

    names = [name for name in heads.split(",") if name.strip()]
    plan = Plan(names, experiment, preset, latents, seed, folds)
    try:
        plan.methods()
    except MorphoscopeError as error:
        raise BadParameter(str(error), param_hint="--heads") from None
    study = current_study(study_folder)
    question = Question(target, positive, negative, group_by, per_slide, where or ())
    # A mistyped column should not wait for torch, or for an encoder's download.
    gather(study, question)
    from core.pipeline import compare as step

    with working(study, models_folder) as (engine, progress):
        chosen = [
            recipes.chosen_recipe(engine, name, **asked, progress=progress)
            for name in encoder or (None,)
        ]
        done = step.compare(engine, question, chosen, plan, progress=progress)
    present(study, done.findings, outputs, as_json)
    finish(done.failures)
