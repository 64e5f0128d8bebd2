"""The command that evaluates a trained model on other patients."""

from typing import Annotated

from typer import Option

from cli import options
from cli.batch import working
from cli.findings import Outputs, present
from cli.output import finish
from cli.slides import current_study


def evaluate(
    name: options.ModelName,
    target: Annotated[
        str | None, Option(help="The column of labels to test against. Default: the model's.")
    ] = None,
    positive: Annotated[
        str | None, Option(help="The class that a high score should mean. Default: the model's.")
    ] = None,
    negative: options.Negative = None,
    where: options.Where = None,
    by: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Also each subgroup, such as sex or site. May be repeated."),
    ] = None,
    held_out: Annotated[
        bool,
        Option(
            "--held-out", help="The training patients instead, by their cross-validated scores."
        ),
    ] = False,
    outputs: Outputs = None,
    study_folder: options.StudyFolder = options.STUDY,
    models_folder: options.ModelsFolder = options.MODELS,
    as_json: options.AsJson = False,
) -> None:
    """Test a trained model, frozen, on patients that it has not seen."""
    from core.evaluation.external import Evaluation
    from core.pipeline import evaluate as step
    from core.results.models import Models

    study, model = current_study(study_folder), Models(models_folder).find(name)
    asked = Evaluation(target, positive, negative, tuple(where or ()), tuple(by or ()), held_out)

    with working(study, models_folder) as (engine, progress):
        evaluated = step.evaluate(engine, model, asked, progress=progress)
    present(study, evaluated.findings, outputs, as_json)
    finish(evaluated.failures)
