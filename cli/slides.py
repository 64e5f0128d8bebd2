"""Commands that add and list slides."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option

from cli import options
from cli.output import TerminalProgress, finish, say, show
from core.errors import MorphoscopeError, SlideError
from core.slides.info import check_mpp
from core.study.following import Changes, follow_files
from core.study.slides import Slide, listing
from core.study.stains import stain_in_name
from core.study.study import Study

if TYPE_CHECKING:
    from core.slides.decoders import Decoders

MAX_NOTES = 10


def add(
    paths: Annotated[list[Path], Argument(metavar="PATH", help="Slide files or folders.")],
    mpp: options.Mpp = None,
    stain: Annotated[str | None, Option(help="Their stain, if it is not H&E.")] = None,
    patient: Annotated[str | None, Option(help="Their patient.")] = None,
    study_folder: options.StudyFolder = options.STUDY,
    as_json: options.AsJson = False,
    _models: options.UnusedModels = None,
) -> None:
    """Add slides to the study. Adding one again updates it. The files are only read."""
    from core.slides.decoders import Decoders

    study = Study(study_folder)
    with Decoders(2) as decoders:
        added, failures = add_slides(study, decoders, paths, mpp=mpp, stain=stain, patient=patient)
    _list([slide.to_json() for slide in added], as_json)
    finish(failures)


def slides(
    study_folder: options.StudyFolder = options.STUDY,
    as_json: options.AsJson = False,
    _models: options.UnusedModels = None,
) -> None:
    """List the study's slides."""
    found, changes = [], Changes()
    if study_folder.exists():
        changes = follow(study := Study(study_folder))
        found = listing(study.database)
    _list(found, as_json)
    missing = set(changes.missing)
    _say_some(
        [
            *changes.unreadable.values(),
            *(
                f"The file of {slide['name']} is missing. Reconnect its drive, add it from where "
                "it is now, or `morphoscope remove` it."
                for slide in found
                if slide["id"] in missing
            ),
        ]
    )
    if not found:
        say(f"{study_folder} has no slides yet. Add some with `morphoscope add FOLDER`.")


def remove(
    names: Annotated[
        list[str], Argument(metavar="NAME", help="Slides' names or ids, or results' with --result.")
    ],
    results: Annotated[
        bool,
        Option(
            "--result",
            help="Delete evaluations or comparisons instead, by their titles or ids.",
        ),
    ] = False,
    study_folder: options.StudyFolder = options.STUDY,
    as_json: options.AsJson = False,
    _models: options.UnusedModels = None,
) -> None:
    """Take slides off the study. Adding a file again brings back its reviews and features."""
    study = Study(study_folder)
    if results:
        from core.results.findings import remove_findings

        gone = remove_findings(study, names)
        show(
            [{"id": one, "title": gone[one]} for one in gone],
            as_json,
            ["Id", "Title"],
            gone.items(),
        )
        return
    chosen = {slide.id: slide for slide in map(study.slides.find, names)}
    for slide_id in chosen:
        study.slides.remove(slide_id)
    _list([slide.to_json() for slide in chosen.values()], as_json)


def follow(study: Study) -> Changes:
    """Takes in files that were replaced, and says so."""
    changes = follow_files(study)
    _say_some(changes.notes)
    return changes


def current_study(folder: Path, *, may_be_new: bool = False) -> Study:
    """In step with its slide files."""
    if not (may_be_new or folder.exists()):
        raise MorphoscopeError(
            f"There is no study in {folder}. Check --study, or start one with `morphoscope add`."
        )
    study = Study(folder)
    _say_some(list(follow(study).unreadable.values()))
    return study


def current_slide(study: Study, name: str) -> Slide:
    """Never the earlier one, where another file has taken its place."""
    slide = study.slides.find(name)
    changes = follow_files(study, slide_id=slide.id)
    _say_some(changes.notes)
    if problem := changes.unreadable.get(slide.id):
        raise SlideError(problem)
    return study.slides.find(name)


def add_slides(
    study: Study,
    decoders: "Decoders",
    paths: Sequence[Path],
    *,
    mpp: float | None,
    stain: str | None = None,
    patient: str | None = None,
) -> tuple[list[Slide], list[str]]:
    from core.study.intake import add_paths

    try:
        mpp = None if mpp is None else check_mpp(mpp)
    except MorphoscopeError as error:
        raise BadParameter(str(error), param_hint="--mpp") from error
    with TerminalProgress() as progress:
        intake = add_paths(study, decoders, paths, progress=progress)
    ids = [slide.id for slide in intake.slides]
    study.slides.describe(ids, mpp=mpp, stain=stain, patient=patient)
    added = [study.slides.find(slide_id) for slide_id in ids]
    _say_some(intake.notes + [note for slide in added for note in _notes(slide)])
    return added, intake.failures


def _say_some(notes: Sequence[str]) -> None:
    for note in notes[:MAX_NOTES]:
        say(note)
    if len(notes) > MAX_NOTES:
        say(f"… and {len(notes) - MAX_NOTES} more such notes.")


def _notes(slide: Slide) -> list[str]:
    notes = [f"{slide.name}: {warning}" for warning in slide.info.warnings]
    if not slide.brightfield:
        return notes
    if slide.mpp is None:
        notes.append(f"{slide.name} has no believable pixel size. To analyse it, give --mpp.")
    elif slide.info.mpp and abs(slide.mpp / slide.info.mpp - 1) > 0.02:
        notes.append(f"{slide.name}: using {slide.mpp:g} µm/px; its file says {slide.info.mpp:g}.")
    if slide.stain is None and (stain := stain_in_name(slide.name)):
        notes.append(
            f"{slide.name} counts as H&E, but its name suggests {stain}. "
            f"If so, `morphoscope add` it with --stain {stain}."
        )
    return notes


def _list(found: Sequence[dict[str, Any]], as_json: bool) -> None:
    show(
        found,
        as_json,
        ["Name", "Id", "Pixels", "µm/px", "Patient", "Stain"],
        (
            [
                *(slide["name"], slide["id"]),
                f"{slide['width']} × {slide['height']}" if slide["width"] else "No image",
                *(slide["mpp"] and f"{slide['mpp']:.4g}", slide["patient"], slide["stain"]),
            ]
            for slide in found
        ),
    )
