"""Adding files and folders to a study."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import filterfalse
from pathlib import Path

from core.errors import MorphoscopeError
from core.progress import QUIET, Progress
from core.slides.decoders import Decoders
from core.slides.dicom import read_instance
from core.slides.identity import lasting_stamp, still_holds
from core.slides.info import SlideInfo
from core.slides.probe import probe
from core.slides.scan import find_slides
from core.study.slides import Slide
from core.study.study import Study

# Few enough that tiles, which share the decoders, never queue behind a whole archive.
OPENED_AT_ONCE = 8


@dataclass(slots=True)
class Intake:
    slides: list[Slide] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def add_paths(
    study: Study, decoders: Decoders, paths: Sequence[Path], *, progress: Progress = QUIET
) -> Intake:
    """A file that cannot be opened fails alone; one that is known and unchanged is not opened."""
    intake = Intake()
    progress.update("Looking for slides")
    files = _find(decoders, paths, intake.failures)
    former = {slide.id for slide in study.slides.former()}
    for start in range(0, len(files), OPENED_AT_ONCE):
        progress.update("Opening slides", start, len(files))
        opening: list[tuple[Path, str, Future[SlideInfo]]] = []
        for path in files[start : start + OPENED_AT_ONCE]:
            stamp = lasting_stamp(path)
            known = study.slides.unchanged(path, stamp)
            # A DICOM slide's stamp is that of only one of its files.
            if known and (not read_instance(path) or still_holds(path, known.info.fingerprint)):
                intake.slides.append(known)
            else:
                opening.append((path, stamp, decoders.submit(probe, path)))
        for path, stamp, info in opening:
            try:
                with study.slides.unsynced():
                    intake.slides.append(study.slides.record(info.result(), stamp))
            except MorphoscopeError as error:
                study.slides.refuse(path, str(error))
                intake.failures.append(str(error))
    intake.notes = [
        f"{slide.name} is now another image, and starts afresh. The earlier one's reviews and "
        "annotations are kept, and come back if its file is added again."
        for slide in study.slides.former()
        if slide.id not in former
    ]
    return intake


def _find(decoders: Decoders, paths: Sequence[Path], failures: list[str]) -> list[Path]:
    files: list[Path] = []
    for path in paths:
        try:
            found = decoders.call(find_slides, path.expanduser().absolute())
        except MorphoscopeError as error:
            failures.append(str(error))
            continue
        if not found:
            failures.append(f"{path} holds no slide files. Choose the folder that they are in.")
        for file in filterfalse(_is_spelled, found):
            shown = str(file).encode(errors="replace").decode()
            failures.append(f"{shown} has letters in an unknown encoding. Rename it.")
        files += filter(_is_spelled, found)
    return list(dict.fromkeys(files))


def _is_spelled(path: Path) -> bool:
    """False for a name in an old encoding, which Python holds as halves of surrogate pairs."""
    return not any("\ud800" <= letter <= "\udfff" for letter in str(path))
