"""Finished features: one HDF5 file for each slide, recipe and precision."""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import h5py
import numpy as np

from core.errors import MorphoscopeError, NoImage
from core.features.placing import Frame, NoMap, Placed, place
from core.files import digest, publishing, require_format
from core.recipe import Recipe
from core.slides.decoders import Decoders
from core.study.slides import Slide
from core.study.study import Study

FORMAT = 1
CHUNK_ROWS = 4096
PRECISIONS = ("float32", "float16", "int8")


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
    _dtype: np.dtype
    _offset: int
    _stamp: tuple[int, int]
    _study: Study
    _slide: Slide

    def layout(self, decoders: Decoders | None = None) -> Layout:
        """Imported coordinates are checked against the tissue, which `decoders` may have to find.

        Without them, a process is started for a slide whose tissue has not been found yet.
        """
        rejected = np.zeros(self.count, bool)
        with h5py.File(self.path, locking=False) as file:
            if "receipt" not in file.attrs:
                return Layout(
                    xy=file["coords"][:],
                    side_px=int(file["coords"].attrs["patch_size_level0"]),
                    unreadable_xy=file["unreadable_coords"][:],
                    warnings=tuple(json.loads(file.attrs["warnings"])),
                    rejected=rejected,
                )
            try:
                if "coords" not in file:
                    raise NoMap("these features were imported without coordinates")
                frame = Frame(**json.loads(file["coords"].attrs["frame"]))
                placed = place(self._study, self._slide, file["coords"][:], frame, decoders)
            except NoMap as reason:
                nowhere = np.zeros((self.count, 2), np.int64)
                placed = Placed(nowhere, 0, (f"There is no map: {reason}.",))
        return Layout(placed.xy, placed.side_px, placed.xy[:0], placed.warnings, rejected)

    def rows(self, start: int, stop: int) -> np.ndarray:
        """As float32. The dataset is contiguous, and a plain read is far quicker than HDF5's."""
        start, stop, _ = slice(start, stop).indices(self.count)
        rows = np.empty((max(0, stop - start), self.dimensions), self._dtype)
        with self.path.open("rb") as file:
            if _stamp(os.fstat(file.fileno())) != self._stamp:
                raise MorphoscopeError(
                    f"The features of {self._slide.name} were replaced while in use. Start again."
                )
            file.seek(self._offset + start * self.dimensions * self._dtype.itemsize)
            file.readinto(rows.data)
        if rows.dtype == np.float16 and rows.size > 1:
            import cv2

            # NumPy widens these a dozen times more slowly: a third of a training step.
            return cv2.multiply(rows, 1.0, dtype=cv2.CV_32F)
        return rows.astype(np.float32, copy=False)

    def first(self, count: int) -> np.ndarray:
        return self.rows(0, count)

    def chunks(self) -> Iterator[np.ndarray]:
        for start in range(0, self.count, CHUNK_ROWS):
            yield self.rows(start, start + CHUNK_ROWS)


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
    """The most precise that are stored, whichever device made them."""
    if recipe.imported:
        paths, remedy = [imported_path(study, slide.id, recipe)], "and import them again"
    else:
        precisions = PRECISIONS[:1] if exact else PRECISIONS
        paths = [feature_path(study, slide, recipe, precision, extra) for precision in precisions]
        remedy = "to have them made again"
    if not (path := next(filter(Path.exists, paths), None)):
        return None
    try:
        stamp = _stamp(path.stat())
        with h5py.File(path, locking=False) as file:
            require_format(path, found=int(file.attrs["format"]), known=FORMAT)
            features = file["features"]
            (count, dimensions), offset = features.shape, int(features.id.get_offset())
            return FeatureFile(path, count, dimensions, features.dtype, offset, stamp, study, slide)
    except (OSError, KeyError, TypeError) as error:
        raise MorphoscopeError(
            f"The features of {slide.name} are damaged. Delete {path} {remedy}."
        ) from error


def content_digest(study: Study, slide: Slide, recipe: Recipe) -> str:
    """Tells whether two slides are the same data, whatever their names and studies."""
    if slide.image:
        return slide.image.fingerprint
    if not (features := find_features(study, slide, recipe)):
        raise missing_features(study, slide, recipe)
    with h5py.File(features.path, locking=False) as file:
        return str(file.attrs["digest"])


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
    with publishing(path) as draft, h5py.File(draft, "w", locking=False) as file:
        file.attrs.update(
            format=FORMAT,
            recipe=json.dumps(asdict(recipe)),
            precision=precision,
            warnings=json.dumps(layout.warnings),
        )
        file["coords"], file["unreadable_coords"] = layout.xy, layout.unreadable_xy
        file["coords"].attrs["patch_size_level0"] = layout.side_px
        start = 0
        for chunk in chunks:
            shape = (len(layout.xy), chunk.shape[1])
            file.require_dataset("features", shape, chunk.dtype)[start : start + len(chunk)] = chunk
            start += len(chunk)
