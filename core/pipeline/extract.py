"""From a slide to its features, progressively."""

import math
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np

from core.errors import MorphoscopeError, NoTissue, SlideError
from core.features.journal import FinishedElsewhere, Journal
from core.features.store import (
    PRECISIONS,
    FeatureFile,
    Layout,
    feature_path,
    find_features,
    missing_features,
    write_features,
)
from core.geometry import side_px
from core.patches.batches import Batch, in_batches
from core.patches.order import Waiting, along_curve
from core.patches.prepare import Prepared, prepare_patches
from core.pipeline.compiling import compile_if_worthwhile
from core.pipeline.engine import Engine
from core.progress import QUIET, Progress
from core.recipe import Recipe
from core.results.tissue import ordered_patches, tissue_mask
from core.study.encoders import adopt_recipe
from core.study.slides import Slide

ENCODING = "Analysing patches"
MIN_PATCH_PX = 8
MAX_LATTICE_CELLS = 10_000_000
# Neighbours share stored tiles, so longer runs decode less twice. One of these is 19 MB.
RUN = 128
# What has been read ahead comes before the region that somebody zooms to.
MAX_WATCHED_RUN = 32
REPORT_EVERY_S = 0.25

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
    if slide.info.bounds.width * slide.info.bounds.height > MAX_LATTICE_CELLS * side**2:
        raise MorphoscopeError(
            f"At {slide.mpp:g} µm per pixel, {slide.name} has room for over {MAX_LATTICE_CELLS:,} "
            "patches, which is the limit. Check its pixel size, or use larger patches."
        )
    progress.update("Finding tissue")
    engine.ahead.reach(slide, recipe)
    mask = tissue_mask(engine.study, engine.decoders, slide, recipe.tissue, progress)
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
            work = _Work(engine, slide, recipe, progress, listener, exact=exact, extra=extra)
            encoded = work.encode(len(work.layout.xy))
            work.publish()
        except FinishedElsewhere:
            continue
    adopt_recipe(engine.study, recipe)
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
            work = _Work(engine, slide, recipe, progress)
            work.encode(min(count, len(work.layout.xy)))
            if not (wanted := work.first(count)).all():
                indices = np.flatnonzero(wanted & work.journal.stored)
                rows = np.concatenate(list(work.journal.chunks(indices)))
                return rows, partial(work.layout.taken, indices)
            work.publish()
        except FinishedElsewhere:
            continue
    adopt_recipe(engine.study, recipe)
    return features.first(count), lambda: features.layout(engine.decoders).taken(slice(count))


class _Work:
    def __init__(
        self,
        engine: Engine,
        slide: Slide,
        recipe: Recipe,
        progress: Progress,
        listener: Listener | None = None,
        *,
        exact: bool = False,
        extra: Layout | None = None,
    ) -> None:
        self.engine, self.slide, self.recipe, self.progress = engine, slide, recipe, progress
        self.layout = extra or plan(engine, slide, recipe, progress)
        self.listener = listener
        if not exact:
            compile_if_worthwhile(
                engine,
                slide,
                recipe,
                self.layout,
                plan=partial(plan, engine, recipe=recipe),
                progress=progress,
                listener=listener,
            )
        self.encoder = engine.encoder(recipe, exact=exact, progress=progress)
        self.path = feature_path(engine.study, slide, recipe, self.encoder.precision, extra)
        kin = [feature_path(engine.study, slide, recipe, one, extra) for one in PRECISIONS]
        self.journal = Journal(self.path, self.layout.xy, kin=kin, exact=exact)
        self._done = self._total = 0

    def first(self, count: int) -> np.ndarray:
        """Marks the start of the order that holds `count` patches not known to be blank."""
        return np.cumsum(~self.layout.rejected) <= count

    def encode(self, count: int) -> int:
        """Tries each of the first `count` patches that is not stored; returns how many worked."""
        if listener := self.listener:
            self._replay(listener)
        untried, rejected = np.ones(len(self.layout.xy), bool), self.layout.rejected
        encoded, self._total = 0, count
        # A sample needs another round for the patches that take the place of blank ones.
        while True:
            wanted = self.first(count)
            missing = wanted & ~self.journal.stored & ~rejected
            self._done = count - int(missing.sum())
            self._report()
            if not len(pending := np.flatnonzero(missing & untried)):
                break
            untried[pending] = False
            with closing(self._runs(pending, watched=bool(listener))) as runs:
                for indices, features in self._encoded(in_batches(runs, self.encoder.batch_size)):
                    self.journal.append(indices, features)
                    if encoded == 0:
                        self.engine.study.note_recipe(self.recipe)
                    encoded += len(indices)
                    if listener:
                        listener(self.layout, indices, features)
                    self._done += len(indices)
                    self._report()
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

    def _report(self) -> None:
        self.progress.update(ENCODING, self._done, self._total)

    def _encoded(self, batches: Iterable[Batch]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The encoder has the next batch while the caller deals with this one's features."""
        flying: deque[tuple[np.ndarray, Callable[[], np.ndarray]]] = deque()

        def land() -> tuple[np.ndarray, np.ndarray]:
            indices, result = flying.popleft()
            started, features = time.perf_counter(), result()
            self.progress.spent(read_s=0, encode_s=time.perf_counter() - started)
            return indices, features

        for number, (indices, patches) in enumerate(batches):
            started = time.perf_counter()
            flying.append((indices, self.encoder.start(patches)))
            self.progress.spent(read_s=0, encode_s=time.perf_counter() - started)
            # The first cells do not wait for a second batch.
            if number == 0 or len(flying) == 2:
                yield land()
        if flying:
            yield land()

    def _runs(self, pending: np.ndarray, *, watched: bool) -> Generator[Batch, None, None]:
        """Keeps every reader busy. The even order shares no tiles, so it is for watchers only."""
        xy, side, batch_size = self.layout.xy, self.layout.side_px, self.encoder.batch_size
        order = pending if watched else pending[along_curve(xy[pending], side)]
        waiting = Waiting(xy, order, side_px=side)
        size = min(batch_size, MAX_WATCHED_RUN) if watched else RUN
        readers = max(1, self.engine.readers)
        ahead = self.engine.readers + math.ceil(batch_size / size)
        # The readers share the first batch, so that a GPU does not wait for a whole run.
        sizes = _doubling(math.ceil(batch_size / readers), size, each=readers)
        read = partial(self.engine.decoders.submit, prepare_patches, self.slide.info)
        reading: deque[tuple[np.ndarray, Future[Prepared]]] = deque()
        try:
            while True:
                started = time.perf_counter()
                while len(reading) < ahead and len(
                    taken := waiting.take(next(sizes), self.progress.visible())
                ):
                    # Another job may be at work on the same slide.
                    if len(indices := self.journal.lacking(taken)):
                        reading.append((indices, read(xy[indices], side, self.recipe)))
                    self._done += len(taken) - len(indices)
                if not reading:
                    return
                while not wait([reading[0][1]], REPORT_EVERY_S).done:
                    self._report()
                self.progress.spent(read_s=time.perf_counter() - started, encode_s=0)
                yield self._kept(*reading.popleft())
        finally:
            for _, future in reading:
                future.cancel()

    def _kept(self, indices: np.ndarray, future: Future[Prepared]) -> Batch:
        run = future.result()
        self.layout.rejected[indices[run.rejected]] = True
        # In a sample, another patch will take the place of a blank one.
        if self._total == len(self.layout.xy):
            self._done += int(run.rejected.sum())
        if not run.kept.all():
            self._report()
        return indices[run.kept], run.patches


def _doubling(size: int, most: int, *, each: int) -> Iterator[int]:
    while True:
        yield from [size := min(size, most)] * each
        size *= 2
