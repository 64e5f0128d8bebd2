"""The command that takes other tools' features."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cli import options
from cli.output import TerminalProgress, finish, say, show
from cli.slides import current_study


def import_features(
    folder: Annotated[
        Path, Argument(metavar="DIR", help="Holds one .h5, .pt or .npy file for each slide.")
    ],
    encoder: Annotated[
        str, Option("--encoder", help="Any name for what made them. Nothing is downloaded.")
    ],
    patch_um: Annotated[
        float | None, Option("--patch-um", help="A patch's side in µm, if the files do not say.")
    ] = None,
    study_folder: options.StudyFolder = options.STUDY,
    as_json: options.AsJson = False,
    _models: options.UnusedModels = None,
) -> None:
    """Take features from CLAM, TRIDENT, STAMP, marugoto or bare tensors. Slides are optional."""
    from core.pipeline import importing as step

    study = current_study(study_folder, may_be_new=True)
    with TerminalProgress() as progress:
        done = step.import_features(study, folder, encoder, patch_um=patch_um, progress=progress)
    rows = [{"name": name, "patches": count} for name, count in done.patches.items()]
    show(rows, as_json, ["Name", "Patches"], (list(row.values()) for row in rows))
    if done.recipe:
        imageless = sum(one.name in done.patches and not one.image for one in study.slides.all())
        say(f"Slides with features from this folder: {len(rows):,} ({done.recipe.title}).")
        if imageless:
            say(f"Without an image: {imageless:,}. `morphoscope add` attaches images by name.")
    finish(done.failures)
