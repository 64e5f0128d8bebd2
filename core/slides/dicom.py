"""A DICOM slide is a series of files in one folder, one or more for each level."""

import os
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

WHOLE_SLIDE_CLASS = "1.2.840.10008.5.1.4.1.1.77.1.6"
END_OF_FRAMES = b"\xfe\xff\xdd\xe0\0\0\0\0"
TAIL_BYTES = 16_384


@dataclass(frozen=True, slots=True)
class Instance:
    path: Path
    series: str | None
    """None for other kinds of DICOM image, such as CT."""
    is_level: bool = False
    size: tuple[int, int] = (0, 0)
    mpp: float | None = None
    is_split: bool = False
    hides_ycbcr: bool = False
    """The header says RGB, and the JPEG frames say YCbCr."""
    is_cut: bool = False


def read_instance(path: Path) -> Instance | None:
    """None for anything but a readable DICOM file. Archives often give these no extension."""
    try:
        with path.open("rb") as file:
            if file.read(132)[128:] != b"DICM":
                return None
        status = path.stat()
    except OSError:
        return None
    return _parse(path, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=8192)
def _parse(path: Path, size: int, _modified: int) -> Instance | None:
    import pydicom

    try:
        with path.open("rb") as file:
            header = pydicom.dcmread(file, stop_before_pixels=True, defer_size="64 KB")
            is_cut = _is_cut(file, size)
            claims_rgb = header.get("PhotometricInterpretation") == "RGB"
            is_jpeg = header.file_meta.get("TransferSyntaxUID") == pydicom.uid.JPEGBaseline8Bit
            hides_ycbcr = claims_rgb and is_jpeg and _starts_with_jfif(file)
        if header.file_meta.MediaStorageSOPClassUID != WHOLE_SLIDE_CLASS:
            return Instance(path, None)
        shared = (header.get("SharedFunctionalGroupsSequence") or [pydicom.Dataset()])[0]
        measures = (shared.get("PixelMeasuresSequence") or [pydicom.Dataset()])[0]
        spacing_mm = measures.get("PixelSpacing")
        return Instance(
            path,
            str(header.SeriesInstanceUID),
            is_level="VOLUME" in header.ImageType,
            size=(header.TotalPixelMatrixColumns, header.TotalPixelMatrixRows),
            mpp=1000 * float(spacing_mm[1]) if spacing_mm else None,
            is_split=header.get("InConcatenationNumber", 1) != 1,
            hides_ycbcr=hides_ycbcr,
            is_cut=is_cut,
        )
    except Exception:  # pydicom has no one error for a malformed file.
        return None


def _is_cut(file: BinaryIO, size: int) -> bool:
    """From the pixel data's tag, to which it returns."""
    start, length = file.tell(), int.from_bytes(file.read(12)[8:], "little")
    file.seek(0)
    # A file that is a TIFF as well has its directory after the frames.
    is_tiff = file.read(2) in (b"II", b"MM")
    file.seek(max(start, size - TAIL_BYTES))
    ends = is_tiff or END_OF_FRAMES in file.read()
    file.seek(start)
    return not ends if length == 0xFFFFFFFF else start + 12 + length > size


def _starts_with_jfif(file: BinaryIO) -> bool:
    """From the pixel data's tag, past the offset table, to the first frame. JFIF means YCbCr."""
    table_length = int.from_bytes(file.read(20)[16:], "little")
    file.seek(table_length + 8, os.SEEK_CUR)
    start = file.read(64)
    return start[6:11] == b"JFIF\0" and b"Adobe" not in start


def series_in(folder: Path) -> dict[str, list[Instance]]:
    """Each series starts with its full-resolution file, which stands for the slide."""
    found = defaultdict(list)
    for path in sorted(folder.iterdir()):
        visible = not path.name.startswith(".") and path.is_file()
        if visible and (instance := read_instance(path)) and instance.series:
            found[instance.series].append(instance)
    for members in found.values():
        members.sort(key=lambda member: (not member.is_level, -member.size[0], member.is_split))
    return found


def series_of(path: Path) -> list[Instance]:
    """Empty unless the file belongs to a DICOM slide."""
    instance = read_instance(path)
    if not (instance and instance.series):
        return []
    return series_in(path.parent).get(instance.series, [instance])
