"""HDF5 that cannot lead to another file, and that is written without the library's own writes.

HDF5's own checksum needs chunks, which could not be read by their offsets. So each row of
`features` has its sum in `row_sums`, and the attribute `crc32` covers the places.
"""

import io
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import BinaryIO

import h5py
import numpy as np


class NotHeld(ValueError):
    """A name in a file stands for something else than data in that file."""


def own_dataset(file: h5py.File, name: str) -> h5py.Dataset:
    """Raises KeyError if there is no such name."""
    if (link := file.get(name, getlink=True)) is None:
        raise KeyError(name)
    found = file[name] if isinstance(link, h5py.HardLink) else None
    if not isinstance(found, h5py.Dataset) or found.is_virtual or found.external:
        raise NotHeld(name)
    return found


def row_sums(rows: np.ndarray) -> np.ndarray:
    """Each row's values, taken as unsigned integers, summed with overflow."""
    # Quicker than `sum`, and far quicker than a CRC.
    return np.einsum("ij->i", rows.view(f"<u{rows.itemsize}"))


def set_texts(holder: h5py.HLObject, **texts: str) -> None:
    """Of fixed length. Others lie outside the headers, where damage can make HDF5 hang."""
    holder.attrs.update({name: np.bytes_(text.encode()) for name, text in texts.items()})


def require_intact(file: h5py.File) -> None:
    """Of all but the rows. Raises KeyError or ValueError."""
    if _crc32(file) != file.attrs["crc32"]:
        raise ValueError("The places have changed.")


def _crc32(file: h5py.File) -> int:
    crc = 0
    for name in sorted({"coords", "unreadable_coords"}.intersection(file)):
        places = own_dataset(file, name)
        if places.nbytes != places.id.get_storage_size():
            raise ValueError(f"`{name}` is not all there.")
        crc = zlib.crc32(places[()], crc)
    return crc


@dataclass(frozen=True, slots=True)
class Outline:
    """All of a feature file but the rows of `features`, which go from `start` to `stop`.

    It is made in memory, because HDF5 crashes the process when a write finds the disk full.
    """

    content: bytes
    start: int
    stop: int

    def write(self, file: BinaryIO) -> None:
        file.seek(0)
        file.write(self.content[: self.start])
        file.seek(self.stop)
        file.write(self.content[self.stop :])


def outline(
    shape: tuple[int, int],
    dtype: np.dtype | str,
    describe: Callable[[h5py.File], None],
    sums: np.ndarray | None = None,
) -> Outline:
    """`describe` adds the attributes and the places. Without `sums`, it tells where rows go."""
    memory = io.BytesIO()
    # From this version on, HDF5 checksums its own headers.
    with h5py.File(memory, "w", libver=("v108", "v108")) as file:
        describe(file)
        file.attrs["crc32"] = _crc32(file)
        file["row_sums"] = row_sums(np.zeros((shape[0], 1), dtype)) if sums is None else sums
        features = file.create_dataset("features", shape, dtype)
        # HDF5 gives a dataset its place at the first write. Last of all, the rest takes no memory.
        features[0, 0] = 0
        start, size = features.id.get_offset(), features.nbytes
    return Outline(memory.getvalue(), start, start + size)
