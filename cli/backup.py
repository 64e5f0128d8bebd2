"""The command that copies a study's database."""

import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from typer import Argument

from cli import options
from cli.output import say, show
from core.study.backup import back_up


def backup(
    place: Annotated[
        str, Argument(metavar="FILE_OR_FOLDER", help="A new file, or a folder for a dated one.")
    ],
    study_folder: options.StudyFolder = options.STUDY,
    as_json: options.AsJson = False,
) -> None:
    """Copy all that people wrote in the study. The server may be running."""
    target = Path(place).resolve()
    if target.is_dir() or place.endswith(("/", os.sep)):
        target /= f"{study_folder.resolve().name}-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.sqlite"
    back_up(study_folder, target)
    say(f"The study's database is in {target}. Slides, features and models are not.")
    show({"path": str(target), "bytes": target.stat().st_size}, as_json, [], [])
