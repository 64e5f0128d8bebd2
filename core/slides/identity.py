"""Which files make up a slide, what it is called, and whether it is still the same slide."""

import hashlib
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from core.errors import SlideError
from core.files import digest
from core.slides import dicom
from core.slides.info import SlideInfo

TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf2", ".tf8", ".qptiff")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg")
VENDOR_SUFFIXES = (
    *(".svs", ".ndpi", ".scn", ".bif", ".mrxs", ".vms", ".vmu"),
    *(".svslide", ".czi", ".avs", ".dcm"),
)
# A scan lists these too, so that their owner is told to convert them.
UNREADABLE_SUFFIXES = (".vsi", ".isyntax", ".i2syntax", ".kfb", ".sdpc")
SUFFIXES = frozenset(TIFF_SUFFIXES + IMAGE_SUFFIXES + VENDOR_SUFFIXES + UNREADABLE_SUFFIXES)

SAMPLES = 16
SAMPLE_BYTES = 16_384

Stamp = tuple[tuple[int, ...], ...]


def slide_name(path: Path) -> str:
    if series := dicom.series_of(path):
        if len(dicom.series_in(path.parent)) > 1 and len(series) > 1:
            return f"{path.parent.name}-{digest(series[0].series)[:6]}"
        if len(series) > 1:
            return path.parent.name
    if path.suffix.lower() not in SUFFIXES:
        return path.name
    is_ome = path.suffix.lower() in TIFF_SUFFIXES and path.stem.lower().endswith(".ome")
    return Path(path.stem).stem if is_ome else path.stem


def spellings(name: str) -> tuple[str, str, str]:
    """A keyboard gives an accented letter as one character, and macOS's file names often as two."""
    return name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)


def companions(path: Path) -> list[Path]:
    """The files that hold the pixels of a slide whose own file is only an index."""
    suffix = path.suffix.lower()
    if suffix == ".mrxs":
        data = path.with_suffix("").glob("*")
        return sorted(
            file for file in data if file.suffix.lower() in {".dat", ".ini"} and file.name[0] != "."
        )
    if suffix in {".vms", ".vmu"}:
        with path.open(encoding="utf-8", errors="replace") as index:
            lines = index.read(1 << 20).splitlines()
        named = {line.partition("=")[2].strip() for line in lines}
        return sorted(file for file in path.parent.iterdir() if file.name in named)
    return []


def member_files(path: Path) -> list[Path]:
    return [member.path for member in dicom.series_of(path)] or [path, *companions(path)]


def fingerprint(files: Sequence[Path]) -> str:
    """Depends on sizes and sampled content, not on names or dates."""
    return digest(sorted(_sample(file) for file in files))


def _sample(path: Path) -> str:
    size = path.stat().st_size
    content = hashlib.sha256(str(size).encode())
    last = max(0, size - SAMPLE_BYTES)
    with path.open("rb") as file:
        for start in sorted({last * step // (SAMPLES - 1) for step in range(SAMPLES)}):
            file.seek(start)
            content.update(file.read(SAMPLE_BYTES))
    return content.hexdigest()


def stamp(files: Sequence[Path]) -> Stamp:
    """Changes when a file is written, replaced or removed; cheap enough for every read."""
    try:
        statuses = [file.stat() for file in files]
    except OSError:
        return ()
    return tuple((s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in statuses)


def lasting_stamp(path: Path) -> str:
    """A `stamp` to store, as some drives number their files afresh. Empty if the file is gone."""
    try:
        statuses = [file.stat() for file in (path, *companions(path))]
    except OSError:
        return ""
    return " ".join(f"{s.st_size}:{s.st_mtime_ns}:{s.st_ctime_ns}" for s in statuses)


def still_holds(path: Path, known_fingerprint: str) -> bool:
    try:
        return fingerprint(member_files(path)) == known_fingerprint
    except OSError:
        return False


def verify(info: SlideInfo) -> tuple[list[Path], Stamp]:
    """The slide's files and their stamp, provided that they still hold what was probed."""
    try:
        files = member_files(Path(info.path))
        before = stamp(files)
        found = fingerprint(files)
    except OSError as error:
        raise SlideError(
            f"{info.name} cannot be read at {info.path} ({error.strerror}). Reconnect its drive, "
            "or add it again from where it is now."
        ) from error
    if found != info.fingerprint:
        raise changed(info)
    return files, before


def changed(info: SlideInfo) -> SlideError:
    return SlideError(f"{info.name} has changed since it was added. Add {info.path} again.")
