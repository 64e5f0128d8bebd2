"""The command that joins label tables to the study."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cli import options
from cli.output import say, show
from cli.slides import current_study
from core.labels.limits import MAX_BYTES


def labels(
    tables: Annotated[list[Path], Argument(metavar="TABLE", help="CSV, TSV or Excel files.")],
    slide_column: Annotated[str | None, Option(help="The column that names slides.")] = None,
    patient_column: Annotated[str | None, Option(help="The column that names patients.")] = None,
    sheet: Annotated[
        str | None, Option(help="A workbook's sheet. Default: the first that matches.")
    ] = None,
    study_folder: options.StudyFolder = options.STUDY,
    as_json: options.AsJson = False,
    _models: options.UnusedModels = None,
) -> None:
    """Join tables of labels to the study's slides and patients."""
    from core.labels.join import join_tables

    files = [(path.name, _read(path)) for path in tables]
    joined = join_tables(
        current_study(study_folder),
        files,
        slide_column=slide_column,
        patient_column=patient_column,
        sheet=sheet,
    )
    for line in joined.lines():
        (say if as_json else print)(line)
    show(joined.to_json(), as_json, [], [])


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_BYTES + 1)
