"""Finished features: one HDF5 file for each slide, recipe and precision."""

import json
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import h5py
import numpy as np

from core.errors import MorphoscopeError, NoImage
from core.features.hdf5 import outline, own_dataset, require_intact, row_sums, set_texts
from core.features.placing import Frame, NoMap, Placed, place
from core.files import digest, publishing, require_format
from core.recipe import Recipe
from core.slides.decoders import Decoders
from core.study.slides import Slide
from core.study.study import Study

FORMAT = 1
CHUNK_ROWS = 4096
PRECISIONS = ("float32", "float16", "int8")


class DamagedFeatures(MorphoscopeError):
    """A stored file is cut short, or is not as it was written."""


@dataclass(frozen=True, slots=True)
class Layout:
    """Where a slide's patches are. Rows are in even order: any first rows are a fair sample."""

    xy: np.ndarray
    side_px: int
    """0 where positions are unknown: then `xy` is zeros, and a warning says why."""
    unreadable_xy: np.ndarray
    warnings: tuple[str, ...]
    rejected: np.ndarray
    """Which rows of `xy` have proved blank. Filled in as extraction goes; a file has none."""

    def taken(self, rows: np.ndarray | slice) -> "Layout":
        return replace(self, xy=self.xy[rows], rejected=self.rejected[rows])


@dataclass(frozen=True, slots=True)
class FeatureFile:
    path: Path
    count: int
    dimensions: int
    precision: str | None
    """Of the encoder's arithmetic. Unknown for imported features."""
    _dtype: np.dtype
    _offset: int
    _sums_offset: int
    _stamp: tuple[int, int]
    _study: Study
    _slide: Slide
    _checked: np.ndarray = field(compare=False)
    """Training reads each row many times, and only the first pays for its checksum."""

    def layout(self, decoders: Decoders | None = None) -> Layout:
        """Imported coordinates are checked against the tissue, which `decoders` may have to find.

        Without them, a process is started for a slide whose tissue has not been found yet.
        """
        rejected = np.zeros(self.count, bool)
        with _opened(self.path, self._slide) as file:
            if "receipt" not in file.attrs:
                coords = _places(file, "coords", self.count)
                return Layout(
                    xy=coords[:],
                    side_px=int(coords.attrs["patch_size_level0"]),
                    unreadable_xy=_places(file, "unreadable_coords")[:],
                    warnings=tuple(map(str, json.loads(file.attrs["warnings"]))),
                    rejected=rejected,
                )
            source = None
            if "coords" in list(file):
                coords = _places(file, "coords", self.count)
                source = coords[:], Frame(**json.loads(coords.attrs["frame"]))
        try:
            if source is None:
                raise NoMap("these features were imported without coordinates")
            placed = place(self._study, self._slide, *source, decoders)
        except NoMap as reason:
            nowhere = np.zeros((self.count, 2), np.int64)
            placed = Placed(nowhere, 0, (f"There is no map: {reason}.",))
        return Layout(placed.xy, placed.side_px, placed.xy[:0], placed.warnings, rejected)

    def rows(self, start: int, stop: int) -> np.ndarray:
        """As float32. The dataset is contiguous, and a plain read is far quicker than HDF5's."""
        start, stop, _ = slice(start, stop).indices(self.count)
        rows = np.empty((max(0, stop - start), self.dimensions), self._dtype)
        size, checked = self._dtype.itemsize, self._checked[start:stop]
        sums = np.empty(0 if checked.all() else len(rows), f"<u{size}")
        with self.path.open("rb") as file:
            file.seek(self._offset + start * self.dimensions * size)
            whole = file.readinto(rows.data) == rows.nbytes
            if len(sums):
                file.seek(self._sums_offset + start * size)
                file.readinto(sums.data)
            if not whole or _stamp(os.fstat(file.fileno())) != self._stamp:
                raise MorphoscopeError(
                    f"The features of {self._slide.name} were replaced or cut short while in use. "
                    "Start again."
                )
        if len(sums) and not np.array_equal(row_sums(rows), sums):
            _set_aside(self.path, self._slide)
            raise _damaged(self.path, self._slide)
        checked[:] = True
        if rows.dtype == np.float16 and rows.size > 1:
            import cv2

            # NumPy widens these a dozen times more slowly: a third of a training step.
            return cv2.multiply(rows, 1.0, dtype=cv2.CV_32F)
        return rows.astype(np.float32, copy=False)

    def first(self, count: int) -> np.ndarray:
        return self.rows(0, count)


def feature_path(
    study: Study, slide: Slide, recipe: Recipe, precision: str, extra: Layout | None = None
) -> Path:
    places = [extra.xy.tolist()] if extra else []
    return study.folder / "features" / f"{digest(slide.key, recipe.key, precision, *places)}.h5"


def imported_path(study: Study, slide_id: str, recipe: Recipe) -> Path:
    """By id, because the slide may get its image or its pixel size later."""
    return study.folder / "features" / "imported" / slide_id / f"{recipe.key}.h5"


def find_features(
    study: Study, slide: Slide, recipe: Recipe, *, exact: bool = False, extra: Layout | None = None
) -> FeatureFile | None:
    """The most precise that are stored, whichever device made them.

    A damaged file that can be made again is set aside, and counts as missing.
    """
    if recipe.imported:
        path = imported_path(study, slide.id, recipe)
        return _open(path, study, slide) if path.exists() else None
    for precision in PRECISIONS[:1] if exact else PRECISIONS:
        if (path := feature_path(study, slide, recipe, precision, extra)).exists():
            try:
                return _open(path, study, slide)
            except DamagedFeatures:
                _set_aside(path, slide)
    return None


def _set_aside(path: Path, slide: Slide) -> None:
    logging.getLogger(__name__).warning(
        "The features of %s were damaged, and are set aside.", slide.name
    )
    # Another process may have found it first.
    with suppress(FileNotFoundError):
        path.replace(path.with_suffix(".damaged"))


def _damaged(path: Path, slide: Slide) -> DamagedFeatures:
    remedy = f"Delete {path}, and import" if path.exists() else f"{path} is set aside: import"
    return DamagedFeatures(
        f"The features of {slide.name} are damaged. {remedy} or extract them again."
    )


def _open(path: Path, study: Study, slide: Slide) -> FeatureFile:
    with _opened(path, slide) as file:
        stamp, features = _stamp(path.stat()), own_dataset(file, "features")
        (count, dimensions), offset = features.shape, int(features.id.get_offset())
        if features.dtype not in ("<f4", "<f2") or offset + features.nbytes > stamp[0]:
            raise ValueError("The rows cannot be read by their offsets.")
        require_intact(file)
        if (sums := own_dataset(file, "row_sums")).shape != (count,):
            raise ValueError("The rows do not each have a sum.")
        return FeatureFile(
            path=path,
            count=count,
            dimensions=dimensions,
            precision=bytes(file.attrs.get("precision", b"")).decode() or None,
            _dtype=features.dtype,
            _offset=offset,
            _sums_offset=int(sums.id.get_offset()),
            _stamp=stamp,
            _study=study,
            _slide=slide,
            _checked=np.zeros(count, bool),
        )


@contextmanager
def _opened(path: Path, slide: Slide) -> Iterator[h5py.File]:
    try:
        with h5py.File(path, locking=False) as file:
            require_format(path, found=int(file.attrs["format"]), known=FORMAT)
            yield file
    except (OSError, KeyError, TypeError, ValueError, RuntimeError) as error:
        # With a number, it is the system's error and says nothing about the content.
        if isinstance(error, OSError) and error.errno:
            raise MorphoscopeError(
                f"The features of {slide.name} cannot be read ({os.strerror(error.errno)}). "
                f"Check {path}."
            ) from error
        raise _damaged(path, slide) from error


def _places(file: h5py.File, name: str, count: int | None = None) -> h5py.Dataset:
    places = own_dataset(file, name)
    if places.shape != (count or len(places), 2) or places.dtype.kind not in "iuf":
        raise ValueError(f"`{name}` does not hold a place for each patch.")
    return places


def missing_features(study: Study, slide: Slide, recipe: Recipe) -> MorphoscopeError:
    """The error for features that are not stored and cannot be computed."""
    held = "; ".join(one.title for one in study.recipes() if find_features(study, slide, one))
    lack = f"{slide.name} lacks the features wanted ({recipe.title}). It has: {held or 'none'}."
    if recipe.imported:
        size = f" --patch-um {recipe.patch_um:g}" if recipe.patch_um else ""
        command = f"morphoscope import-features DIR --encoder {recipe.encoder}{size}"
        return MorphoscopeError(f"{lack} Import them with `{command}`.")
    return NoImage(f"{lack} It has no image to compute them from: add its slide file.")


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def write_features(
    path: Path, layout: Layout, chunks: Iterable[np.ndarray], *, recipe: Recipe, precision: str
) -> None:
    def describe(file: h5py.File) -> None:
        file.attrs["format"] = FORMAT
        set_texts(
            file,
            recipe=json.dumps(asdict(recipe)),
            precision=precision,
            warnings=json.dumps(layout.warnings),
        )
        file["coords"], file["unreadable_coords"] = layout.xy, layout.unreadable_xy
        file["coords"].attrs["patch_size_level0"] = layout.side_px

    with publishing(path) as draft, draft.open("wb") as file:
        sums: list[np.ndarray] = []
        for chunk in map(np.ascontiguousarray, chunks):
            if not sums:
                shape = len(layout.xy), chunk.shape[1]
                file.seek(outline(shape, chunk.dtype, describe).start)
            file.write(chunk.data)
            sums.append(row_sums(chunk))
        outline(shape, chunk.dtype, describe, np.concatenate(sums)).write(file)
    path.with_suffix(".damaged").unlink(missing_ok=True)
