"""Finished features: one HDF5 file for each slide, recipe and precision."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import h5py
import numpy as np

from core.errors import MorphoscopeError
from core.files import digest, publishing, require_format
from core.recipe import Recipe
from core.study.slides import Slide
from core.study.study import Study

FORMAT = 1
CHUNK_ROWS = 4096
PRECISIONS = ("float32", "float16")


@dataclass(frozen=True, slots=True)
class Layout:
    """Where a slide's patches are. Rows are in even order: any first rows are a fair sample."""

    xy: np.ndarray
    side_px: int
    unreadable_xy: np.ndarray
    warnings: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class FeatureFile:
    path: Path
    count: int

    def layout(self) -> Layout:
        with h5py.File(self.path, locking=False) as file:
            return Layout(
                xy=file["coords"][:],
                side_px=int(file["coords"].attrs["patch_size_level0"]),
                unreadable_xy=file["unreadable_coords"][:],
                warnings=tuple(json.loads(file.attrs["warnings"])),
            )

    def first(self, count: int) -> np.ndarray:
        with h5py.File(self.path, locking=False) as file:
            return file["features"].astype(np.float32)[:count]

    def chunks(self) -> Iterator[np.ndarray]:
        with h5py.File(self.path, locking=False) as file:
            for start in range(0, self.count, CHUNK_ROWS):
                yield file["features"].astype(np.float32)[start : start + CHUNK_ROWS]


def feature_path(study: Study, slide: Slide, recipe: Recipe, precision: str) -> Path:
    return study.folder / "features" / f"{digest(slide.key, recipe.key, precision)}.h5"


def find_features(
    study: Study, slide: Slide, recipe: Recipe, *, exact: bool = False
) -> FeatureFile | None:
    """The most precise that are stored, whichever device made them."""
    for precision in PRECISIONS[:1] if exact else PRECISIONS:
        path = feature_path(study, slide, recipe, precision)
        if not path.exists():
            continue
        try:
            with h5py.File(path, locking=False) as file:
                require_format(path, found=int(file.attrs["format"]), known=FORMAT)
                return FeatureFile(path, len(file["features"]))
        except (OSError, KeyError) as error:
            raise MorphoscopeError(
                f"The features of {slide.name} are damaged. Delete {path} to have them made again."
            ) from error
    return None


def write_features(
    path: Path, layout: Layout, chunks: Iterable[np.ndarray], *, recipe: Recipe, precision: str
) -> FeatureFile:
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
    return FeatureFile(path, len(layout.xy))
