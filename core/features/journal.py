"""Features of a slide in progress: batches appended as they finish, so that work can resume.

Each batch is a header (rows, dimensions, CRC-32), the patches' corners as int64 and their features
as float32. A batch that was cut short or damaged ends the journal. Several processes may share one.
"""

import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
from filelock import FileLock

from core.errors import MorphoscopeError
from core.features.store import CHUNK_ROWS
from core.files import require_room, storing

_HEADER = struct.Struct("<III")


class FinishedElsewhere(Exception):
    """Another job has published the feature file, and the journal is gone."""


def _keys(xy: np.ndarray) -> np.ndarray:
    return (xy[:, 0].astype(np.int64) << 32) + xy[:, 1]


@cache
def _sweep(folder: Path) -> None:
    """A process that was killed just after it published has left its journal."""
    for path in folder.glob("*.journal"):
        if path.with_suffix(".h5").exists():
            path.unlink(missing_ok=True)


def _lock(feature_path: Path) -> FileLock:
    return FileLock(feature_path.parent / "locks" / feature_path.stem)


def _exact_mark(feature_path: Path) -> Path:
    """Says that somebody wants this precision, even once another is finished."""
    return feature_path.parent / "locks" / f"{feature_path.stem}.exact"


class Journal:
    def __init__(
        self, feature_path: Path, xy: np.ndarray, *, kin: Sequence[Path] = (), exact: bool = False
    ) -> None:
        """`kin` are the same features in any precision. Unless `exact`, one of them will do."""
        self._feature_path, self._kin = feature_path, kin
        self._enough = {feature_path, *(() if exact else kin)}
        self._path = feature_path.with_suffix(".journal")
        self._lock = _lock(feature_path)
        self._xy = xy
        self._by_key = np.argsort(_keys(xy))
        self._sorted_keys = _keys(xy)[self._by_key]
        self._offsets = np.full(len(xy), -1)
        self._dimensions = 0
        self._end = 0
        _sweep(feature_path.parent)
        with self._locked():
            self._path.touch()
            if exact:
                _exact_mark(feature_path).touch()

    @property
    def stored(self) -> np.ndarray:
        """Whether each patch has its features."""
        return self._offsets >= 0

    def lacking(self, indices: np.ndarray) -> np.ndarray:
        return indices[self._offsets[indices] < 0]

    def append(self, indices: np.ndarray, features: np.ndarray) -> None:
        body = self._xy[indices].astype("<i8").tobytes() + features.astype("<f4").tobytes()
        with self._locked():
            require_room(self._path.parent, len(body))
            with self._path.open("ab") as file:
                if file.tell() != self._end:
                    file.truncate(self._end)
                file.write(_HEADER.pack(*features.shape, zlib.crc32(body)) + body)
            self._note(indices, np.arange(len(indices)), *features.shape)

    def chunks(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        """The features of stored patches, in the order asked for."""
        for start in range(0, len(indices), CHUNK_ROWS):
            offsets = self._offsets[indices[start : start + CHUNK_ROWS]]
            features = np.empty((len(offsets), self._dimensions), "<f4")
            with self._locked(), self._path.open("rb", buffering=0) as file:
                for row, offset in zip(features, offsets.tolist(), strict=True):
                    file.seek(offset)
                    if file.readinto(row.data) != row.nbytes:
                        raise self._cut_short()
            yield features

    @contextmanager
    def closing(self) -> Iterator[None]:
        """Publish the feature file in this block; the journals go once that has worked."""
        with self._locked():
            yield
            self._path.unlink(missing_ok=True)
            _exact_mark(self._feature_path).unlink(missing_ok=True)
        for path in self._kin:
            if (journal := path.with_suffix(".journal")).exists():
                with _lock(path):
                    if not _exact_mark(path).exists():
                        journal.unlink(missing_ok=True)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with storing(self._path), self._lock:
            if any(path.exists() for path in self._enough):
                raise FinishedElsewhere
            self._catch_up()
            yield

    def _catch_up(self) -> None:
        size = self._path.stat().st_size if self._path.exists() else 0
        if size < self._end:
            raise self._cut_short()
        if size == self._end:
            return
        with self._path.open("rb") as file:
            file.seek(self._end)
            while len(header := file.read(_HEADER.size)) == _HEADER.size:
                rows, dimensions, checksum = _HEADER.unpack(header)
                body = file.read(min(size, rows * (16 + 4 * dimensions)))
                if rows == 0 or zlib.crc32(body) != checksum:
                    return
                keys = _keys(np.frombuffer(body, "<i8", 2 * rows).reshape(rows, 2))
                places = np.searchsorted(self._sorted_keys, keys) % len(self._xy)
                known = np.flatnonzero(self._sorted_keys[places] == keys)
                self._note(self._by_key[places[known]], known, rows, dimensions)

    def _cut_short(self) -> MorphoscopeError:
        return MorphoscopeError(f"{self._path} was removed or cut short while in use. Start again.")

    def _note(self, indices: np.ndarray, positions: np.ndarray, rows: int, dimensions: int) -> None:
        """Steps over the next batch, which holds these patches at these positions."""
        first = self._end + _HEADER.size + 16 * rows
        self._offsets[indices] = first + 4 * dimensions * positions
        self._dimensions, self._end = dimensions, first + 4 * dimensions * rows
