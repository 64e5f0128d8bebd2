"""Finer heatmaps: which patches of a region still lack cells, what that costs, and their file."""

import json
from dataclasses import astuple, dataclass

import numpy as np
import safetensors.numpy

from core.encoders.registry import gflops, spec_of
from core.errors import MorphoscopeError
from core.files import publishing, require_format
from core.geometry import Box
from core.results.maps import SlideMap
from core.results.models import Model
from core.study.jobs import Request
from core.study.slides import Slide
from core.study.study import Study

FORMAT = 1
MAX_PATCHES = 500
"""In one region: with patches of 112 µm, a large screen that is full of tissue at 5×."""


@dataclass(frozen=True, slots=True)
class Method:
    name: str
    cells: int
    """Along a patch's side."""
    block: int
    """The most patches along the side of what is computed at once."""

    def blocks(self, xy: np.ndarray, side_px: int) -> list[np.ndarray]:
        """Splits patches into groups of about one size, those in the middle first."""
        if not len(xy):
            return []
        places = (xy - xy.min(axis=0)) // side_px
        extent = places.max(axis=0) + 1
        which = places * np.ceil(extent / self.block).astype(int) // extent
        groups = [xy[(which == one).all(axis=1)] for one in np.unique(which, axis=0)]
        return sorted(groups, key=lambda one: np.hypot(*(one.mean(axis=0) - xy.mean(axis=0))))

    def work(self, block: np.ndarray, side_px: int) -> int:
        """In patches through the encoder. A dense block has a halo of two on each side."""
        if self == DENSE:
            return int(np.prod(np.ptp(block, axis=0) // side_px + 5))
        return len(block) * self.cells**2


DENSE = Method("dense", cells=7, block=5)
OVERLAPPING = Method("overlapping", cells=3, block=2)


@dataclass(frozen=True, slots=True)
class FineMap:
    arrays: dict[str, np.ndarray]
    """A row per patch: `xy`, and each heatmap's [cells, cells] values, NaN off the tissue."""
    method: Method
    seconds_each: float | None = None
    """For a unit of the method's work, when it was last done."""

    def to_bytes(self) -> bytes:
        summary = {
            "method": self.method.name,
            "cells": self.method.cells,
            "seconds_each": self.seconds_each,
        }
        metadata = {"format": str(FORMAT), "summary": json.dumps(summary)}
        return safetensors.numpy.save(self.arrays, metadata)


class FineFile:
    """Lies beside the slide's map. Nothing that makes or reports a call reads it."""

    def __init__(self, study: Study, model: Model, slide: Slide) -> None:
        self._study, self._model, self._slide = study, model, slide
        self._path = study.folder / "results" / model.id / f"{slide.result_key}.fine"

    def request(self, region: Box) -> Request:
        key, folder = self._slide.result_key, str(self._model.folder)
        arguments = {"model": folder, "key": key, "region": list(astuple(region))}
        return Request("fine", arguments, self._slide.id)

    def version(self) -> str | None:
        try:
            status = self._path.stat()
        except FileNotFoundError:
            return None
        return f"{status.st_mtime_ns}-{status.st_size}"

    def read(self) -> FineMap:
        """A missing or damaged file has no patches, and its method is then the likely one."""
        try:
            with safetensors.safe_open(self._path, "numpy") as file:
                metadata, names = file.metadata(), file.keys()
                require_format(self._path, found=int(metadata["format"]), known=FORMAT)
                arrays = {name: file.get_tensor(name) for name in names}
        except (FileNotFoundError, safetensors.SafetensorError):
            spec = spec_of(self._model.recipe.encoder)
            likely = DENSE if spec and spec.architecture == "resnet50" else OVERLAPPING
            return FineMap({"xy": np.zeros((0, 2), np.int32)}, likely)
        summary = json.loads(metadata["summary"])
        method = DENSE if summary["method"] == DENSE.name else OVERLAPPING
        return FineMap(arrays, method, summary["seconds_each"])

    def add(self, block: FineMap) -> None:
        held = self.read().arrays
        arrays = {
            name: np.concatenate([held.get(name, rows[:0]), rows])
            for name, rows in block.arrays.items()
        }
        with publishing(self._path) as draft:
            draft.write_bytes(FineMap(arrays, block.method, block.seconds_each).to_bytes())

    def missing(self, xy: np.ndarray) -> np.ndarray:
        """Those of these patches that have no cells yet."""
        done = set(map(tuple, self.read().arrays["xy"].tolist()))
        return xy[[tuple(corner) not in done for corner in xy.tolist()]]

    def seconds_for(self, xy: np.ndarray, side_px: int) -> float | None:
        """By the pace of the last job; before that, by the worker's timing of this machine."""
        held, machine = self.read(), self._study.setting("machine")
        each = held.seconds_each or (
            machine and gflops(self._model.recipe.encoder) / machine["gflops"]
        )
        blocks = held.method.blocks(xy, side_px)
        return each and each * sum(held.method.work(block, side_px) for block in blocks)


def require_refinable(model: Model) -> None:
    if not model.training:
        raise MorphoscopeError(f"{model.name} has no heatmaps to refine. Train it first.")
    if model.recipe.imported:
        raise MorphoscopeError(
            f"{model.name} uses imported features, whose encoder is not here to read finer "
            "cells. Train a model on an encoder from `morphoscope encoders`."
        )


def patches_under(slide_map: SlideMap, region: Box) -> np.ndarray:
    """The corners of the patches that count towards the call and reach into the region."""
    xy, side = slide_map.arrays["xy"], slide_map.summary["side_px"]
    reaching = (xy + side > (region.left, region.top)) & (xy < (region.right, region.bottom))
    return xy[reaching.all(axis=1) & ~np.isnan(slide_map.arrays["prediction"])]


def require_within_limit(xy: np.ndarray) -> None:
    if len(xy) > MAX_PATCHES:
        raise MorphoscopeError(
            f"Finer cells are made for up to {MAX_PATCHES} patches at a time, and this view "
            f"holds {len(xy):,}. Zoom in."
        )
