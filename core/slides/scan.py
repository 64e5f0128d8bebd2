"""Finding the slides in a folder."""

import os
from contextlib import suppress
from pathlib import Path

from core.errors import SlideError
from core.slides import dicom
from core.slides.identity import SUFFIXES, companions


def find_slides(path: Path) -> list[Path]:
    """One absolute path per slide. Broken files are listed too, so that `probe` can name them."""
    path = absolute(path)
    try:
        if path.is_dir():
            return _walk(path)
        path.stat()
        return [entry_file(path)]
    except OSError as error:
        raise SlideError(
            f"{path} cannot be read ({error.strerror}). Check the spelling, and that its drive "
            "is connected."
        ) from error


def absolute(path: Path) -> Path:
    """A link to a file is kept: its name is the one that the user gave the slide."""
    path = Path(os.path.expanduser(path))  # noqa: PTH111  (pathlib raises for an unknown ~user)
    if path.is_dir():
        return path.resolve()
    return Path(os.path.realpath(path.parent), path.name)


def entry_file(path: Path) -> Path:
    series = dicom.series_of(path)
    return series[0].path if series else path


def _walk(root: Path) -> list[Path]:
    slides, folders = _look_in(root)
    seen = {root}
    while folders:
        folder = Path(os.path.realpath(folders.pop()))
        # A link back up the tree would pull in everything beside the folder asked for.
        if folder in seen or root.is_relative_to(folder):
            continue
        seen.add(folder)
        with suppress(PermissionError):
            found, below = _look_in(folder)
            slides += found
            folders += below
    return sorted(slides)


def _is_hidden(name: str) -> bool:
    """Windows keeps deleted slides, with their extensions, at the top of each drive."""
    return name.startswith(".") or name.lower() == "$recycle.bin"


def _look_in(folder: Path) -> tuple[list[Path], list[Path]]:
    """The slides and the subfolders."""
    entries = [entry for entry in folder.iterdir() if not _is_hidden(entry.name)]
    if any(entry.name.lower() == "slidedat.ini" for entry in entries):
        return [], []
    files = [entry for entry in entries if entry.is_file()]
    named = {file for file in files if file.suffix.lower() in SUFFIXES}
    parts = {part for file in named for part in companions(file)}
    slides = {file for file in named - parts if not dicom.read_instance(file)}
    slides |= {members[0].path for members in dicom.series_in(folder).values()}
    return list(slides), [entry for entry in entries if entry.is_dir()]
