"""HDF5 that cannot lead to another file, and that is written without the library's own writes."""

import io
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
    shape: tuple[int, int], dtype: np.dtype | str, describe: Callable[[h5py.File], None]
) -> Outline:
    """`describe` adds the attributes and the small datasets."""
    memory = io.BytesIO()
    with h5py.File(memory, "w") as file:
        describe(file)
        features = file.create_dataset("features", shape, dtype)
        # HDF5 gives a dataset its place at the first write. Last of all, the rest takes no memory.
        features[0, 0] = 0
        start, size = features.id.get_offset(), features.nbytes
    return Outline(memory.getvalue(), start, start + size)
