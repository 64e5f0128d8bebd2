"""The command that takes annotations from QuPath."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from cli import options
from cli.output import say, show
from cli.slides import current_slide
from core.study.annotations import MAX_BYTES
from core.study.people import OWNER
from core.study.study import Study


def import_annotations(
    slide_name: Annotated[str, Argument(metavar="SLIDE", help="A slide's name or id.")],
    path: Annotated[Path, Argument(metavar="FILE", help="GeoJSON, as QuPath exports it.")],
    study_folder: options.StudyFolder = options.STUDY,
    as_json: options.AsJson = False,
) -> None:
    """Add the annotations of a GeoJSON file to a slide."""
    from core.results import geojson_import

    study = Study(study_folder)
    slide = current_slide(study, slide_name)
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    imported = geojson_import.import_annotations(study, slide, path.name, content, OWNER.name)
    for line in imported.lines():
        (say if as_json else print)(line)
    show(imported.to_json(), as_json, [], [])
    if imported.found.skipped["off_slide"] or imported.found.skipped["unusable"]:
        raise Exit(1)
