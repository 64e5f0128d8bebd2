"""Applying a model to a slide. The page and the command line both come through here."""

import time
from typing import Any

import numpy as np

from core.features.store import Layout, find_features
from core.pipeline.engine import Engine
from core.pipeline.extract import extract
from core.progress import QUIET, Progress
from core.results.maps import PENDING, UNREADABLE, MapFiles, SlideMap
from core.results.models import Model
from core.study.slides import Slide

SHOW_EVERY_S = 0.3
DOMINANT_SHARE = 0.9


def analyse(engine: Engine, slide: Slide, model: Model, *, progress: Progress = QUIET) -> SlideMap:
    slide.require_he()
    files = MapFiles(engine.study, model, slide)
    if finished := files.read_finished():
        return finished
    painter = _Painter(model, files)
    features = find_features(engine.study, slide, model.recipe)
    if not features:
        extraction = extract(engine, slide, model.recipe, progress=progress, listener=painter.show)
        features = extraction.features
    # Painted afresh from the file, so that the result cannot depend on how the work was batched.
    painter = _Painter(model, files)
    layout, start = features.layout(), 0
    for chunk in features.chunks():
        progress.update("Drawing the map", start, features.count)
        painter.paint(layout, np.arange(start, start + len(chunk)), chunk)
        start += len(chunk)
    return painter.write(layout, complete=True)


class _Painter:
    """Collects the model's value for each patch, and writes them for the viewer."""

    def __init__(self, model: Model, files: MapFiles) -> None:
        from core.prototypes.prototypes import Prototypes

        self._prototypes = Prototypes.from_arrays(model.arrays())
        self._files = files
        self._arrays: dict[str, np.ndarray] = {}
        self._next_write = 0.0

    def paint(self, layout: Layout, indices: np.ndarray, features: np.ndarray) -> None:
        if not self._arrays:
            xy = np.concatenate([layout.xy, layout.unreadable_xy]).astype(np.int32)
            self._arrays = {
                "xy": xy,
                "prototype": np.full(len(xy), PENDING, np.int16),
                "distance": np.full(len(xy), np.nan, np.float32),
            }
            self._arrays["prototype"][len(layout.xy) :] = UNREADABLE
        labels, distance = self._prototypes.assign(features)
        self._arrays["prototype"][indices], self._arrays["distance"][indices] = labels, distance

    def show(self, layout: Layout, indices: np.ndarray, features: np.ndarray) -> None:
        self.paint(layout, indices, features)
        if (started := time.monotonic()) >= self._next_write:
            self.write(layout, complete=False)
            # A huge map is slow to write, so it is written less often.
            self._next_write = started + max(SHOW_EVERY_S, 20 * (time.monotonic() - started))

    def write(self, layout: Layout, *, complete: bool) -> SlideMap:
        slide_map = SlideMap(self._arrays, self._summary(layout, complete))
        self._files.write(slide_map)
        return slide_map

    def _summary(self, layout: Layout, complete: bool) -> dict[str, Any]:
        labels = self._arrays["prototype"][: len(layout.xy)]
        pending = np.flatnonzero(labels == PENDING)
        # Only the unbroken start of the order is a fair sample: zooming pulled the rest forward.
        even = labels[: pending[0]] if len(pending) else labels
        shares = np.bincount(even, minlength=self._prototypes.count) / max(1, len(even))
        warnings = list(layout.warnings)
        if len(layout.unreadable_xy):
            warnings.append(
                f"{len(layout.unreadable_xy)} patches are damaged in the file and were left out."
            )
        if complete and shares.max() > DOMINANT_SHARE:
            warnings.append(
                f"{shares.max():.0%} of this slide falls in one prototype. Unless the tissue is "
                "that uniform, its staining or scanner differs from what the model has seen."
            )
        return {
            "complete": complete,
            "side_px": layout.side_px,
            "patches": len(labels),
            "analysed": len(labels) - len(pending),
            "sampled": len(even),
            "unreadable": len(layout.unreadable_xy),
            "shares": shares.tolist(),
            "warnings": warnings,
        }
