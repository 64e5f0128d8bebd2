"""From a slide to its features, progressively."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

import numpy as np

from core.errors import MorphoscopeError, NoTissue, SlideError
from core.features.journal import FinishedElsewhere, Journal
from core.features.store import (
    FeatureFile,
    Layout,
    feature_path,
    find_features,
    missing_features,
    write_features,
)
from core.geometry import side_px
from core.patches.order import next_batch
from core.patches.prepare import Prepared, prepare_patches
from core.pipeline.engine import Engine
from core.progress import QUIET, Progress
from core.recipe import Recipe
from core.results.tissue import ordered_patches, tissue_mask
from core.study.slides import Slide

ENCODING = "Analysing patches"
MIN_PATCH_PX = 8

Listener = Callable[[Layout, np.ndarray, np.ndarray], None]
"""Is given each batch as it becomes known: the layout, indices into it, and their features.

Patches that prove blank are never given; `layout.rejected` marks them as they are found.
"""


@dataclass(frozen=True, slots=True)
class Extraction:
    features: FeatureFile
    encoded: int
    """Patches encoded by this call; the rest were stored already."""


def plan(engine: Engine, slide: Slide, recipe: Recipe, progress: Progress = QUIET) -> Layout:
    slide.require_he()
    if recipe.imported and (features := find_features(engine.study, slide, recipe)):
        return features.layout(engine.decoders)
    if recipe.imported or slide.image is None or recipe.patch_um is None:
        raise missing_features(engine.study, slide, recipe)
    side = side_px(recipe.patch_um, um_per_px=slide.require_mpp())
    if side < MIN_PATCH_PX:
        raise MorphoscopeError(
            f"At {slide.mpp:g} µm per pixel, a patch of {slide.name} is only {side} pixels wide. "
            "Check its pixel size, or use the full-resolution scan."
        )
    progress.update("Finding tissue")
    mask = tissue_mask(engine.study, engine.decoders, slide, recipe.tissue)
    xy = engine.decoders.call(ordered_patches, mask, side, recipe.tissue)
    if len(xy) == 0:
        remedy = " ".join(mask.warnings) or "Check its Tissue layer and its pixel size."
        raise NoTissue(f"No tissue was found on {slide.name}. {remedy}")
    return Layout(xy, side, xy[:0], mask.warnings, np.zeros(len(xy), bool))


def extract(
    engine: Engine,
    slide: Slide,
    recipe: Recipe,
    *,
    exact: bool = False,
    progress: Progress = QUIET,
    listener: Listener | None = None,
    extra: Layout | None = None,
) -> Extraction:
    """Of the slide's tissue or, in a file of their own, of the `extra` patches."""
    slide.require_he()
    encoded = 0
    while not (features := find_features(engine.study, slide, recipe, exact=exact, extra=extra)):
        try:
            work = _Work(engine, slide, recipe, exact=exact, progress=progress, extra=extra)
            encoded = work.encode(len(work.layout.xy), listener)
            work.publish()
        except FinishedElsewhere:
            continue
    return Extraction(features, encoded)


def sample(
    engine: Engine, slide: Slide, recipe: Recipe, count: int, *, progress: Progress = QUIET
) -> tuple[np.ndarray, Callable[[], Layout]]:
    """Features of at most `count` patches spread evenly over the tissue, kept for later.

    Where they lie is worked out on demand, since that is slow for imported features.
    """
    slide.require_he()
    while not (features := find_features(engine.study, slide, recipe)):
        try:
            work = _Work(engine, slide, recipe, exact=False, progress=progress)
            work.encode(min(count, len(work.layout.xy)), None)
            if not (wanted := work.first(count)).all():
                indices = np.flatnonzero(wanted & work.journal.stored)
                rows = np.concatenate(list(work.journal.chunks(indices)))
                return rows, partial(work.layout.taken, indices)
            work.publish()
        except FinishedElsewhere:
            continue
    return features.first(count), lambda: features.layout(engine.decoders).taken(slice(count))


class _Work:
    def __init__(
        self,
        engine: Engine,
        slide: Slide,
        recipe: Recipe,
        *,
        exact: bool,
        progress: Progress,
        extra: Layout | None = None,
    ) -> None:
        self.engine, self.slide, self.recipe, self.progress = engine, slide, recipe, progress
        self.layout = extra or plan(engine, slide, recipe, progress)
        self.encoder = engine.encoder(recipe, exact=exact, progress=progress)
        self.path = feature_path(engine.study, slide, recipe, self.encoder.precision, extra)
        self.journal = Journal(self.path, self.layout.xy)

    def first(self, count: int) -> np.ndarray:
        """Marks the start of the order that holds `count` patches not known to be blank."""
        return np.cumsum(~self.layout.rejected) <= count

    def encode(self, count: int, listener: Listener | None) -> int:
        """Tries each of the first `count` patches that is not stored; returns how many worked."""
        if listener:
            self._replay(listener)
        untried, rejected = np.ones(len(self.layout.xy), bool), self.layout.rejected
        reading: deque[tuple[np.ndarray, Future[Prepared]]] = deque()
        encoded = 0
        while True:
            wanted = self.first(count)
            missing = wanted & ~self.journal.stored & ~rejected
            self.progress.update(ENCODING, count - int(missing.sum()), count)
            self._read_ahead(missing, untried, reading)
            if not reading:
                break
            started = time.perf_counter()
            indices, future = reading.popleft()
            batch = future.result()
            rejected[indices[batch.rejected]] = True
            if not batch.kept.any():
                continue
            read = time.perf_counter()
            features = self.encoder.encode(batch.patches)
            self.progress.spent(read_s=read - started, encode_s=time.perf_counter() - read)
            self.journal.append(indices[batch.kept], features)
            if encoded == 0:
                self.engine.study.note_recipe(self.recipe)
            encoded += len(features)
            if listener:
                listener(self.layout, indices[batch.kept], features)
        if rejected.all():
            raise NoTissue(
                f"The edge filter (--reject-blank) rejected every patch of {self.slide.name} as "
                "blank or blurred. Check its focus and pixel size, or use --keep-blank."
            )
        if (lost := missing.sum()) > (tried := (wanted & ~rejected).sum()) / 2:
            raise SlideError(
                f"{lost} of {tried} patches of {self.slide.name} cannot be read. "
                "The file is damaged or incomplete: copy or scan it again."
            )
        return encoded

    def publish(self) -> None:
        with self.journal.closing():
            xy, rejected, stored = self.layout.xy, self.layout.rejected, self.journal.stored
            warnings = self.layout.warnings
            if rejected.mean() > 0.5:
                warnings += (
                    f"The edge filter (--reject-blank) rejected {rejected.sum()} of {len(xy)} "
                    "patches as blank or blurred. Check this slide's focus and staining.",
                )
            unreadable = xy[~stored & ~rejected]
            write_features(
                self.path,
                Layout(xy[stored], self.layout.side_px, unreadable, warnings, rejected[stored]),
                self.journal.chunks(np.flatnonzero(stored)),
                recipe=self.recipe,
                precision=self.encoder.precision,
            )

    def _replay(self, listener: Listener) -> None:
        indices = np.flatnonzero(self.journal.stored)
        for features in self.journal.chunks(indices):
            listener(self.layout, indices[: len(features)], features)
            indices = indices[len(features) :]

    def _read_ahead(self, missing: np.ndarray, untried: np.ndarray, reading: deque) -> None:
        """Keeps every reader busy while the encoder works."""
        xy, side = self.layout.xy, self.layout.side_px
        while (waiting := missing & untried).any() and len(reading) <= self.engine.readers:
            size, visible = self.encoder.batch_size, self.progress.visible()
            indices = next_batch(xy, waiting, side_px=side, size=size, visible=visible)
            untried[indices] = False
            arguments = (self.slide.info, xy[indices], side, self.recipe)
            reading.append((indices, self.engine.decoders.submit(prepare_patches, *arguments)))
