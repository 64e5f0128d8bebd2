"""Compiles a CPU's encoder when there is enough work to repay it, and checks it on real tissue."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np
from filelock import FileLock, Timeout

from core.encoders.int8.compiled import Compiled
from core.errors import EncoderError, MorphoscopeError
from core.features.store import Layout
from core.patches.prepare import prepare_patches
from core.pipeline.engine import Engine
from core.progress import Progress
from core.recipe import PATCH_UM, Recipe
from core.study.slides import Slide

if TYPE_CHECKING:
    from core.encoders.runtime import Encoder
    from core.pipeline.extract import Listener

COMPILING = "Speeding up the encoder (done once)"
CHECKED_PATCHES = 48
WORTHWHILE_PATCHES = 1000
"""In the whole study, glass included, so that it does not depend on the slide at hand."""
MAX_OTHER_SLIDES = 20


class _Overtaken(Exception):
    """A job that interrupted this one has compiled the encoder, and has its files open."""


def compile_if_worthwhile(
    engine: Engine,
    slide: Slide,
    recipe: Recipe,
    layout: Layout,
    *,
    plan: Callable[[Slide], Layout],
    progress: Progress,
    listener: "Listener | None",
) -> None:
    """The check's float32 features come first, and go to the listener: no map waits for this."""
    compiled = engine.compiled(recipe)
    # The demo's tissue is like the samples that an encoder is compiled on, so it proves nothing.
    if not compiled or compiled.verdict() or engine.study.setting("synthetic"):
        return
    slides = [one for one in engine.study.slides.all() if one.can_give(recipe)]
    if sum(_area_in_patches(one, recipe) for one in slides) < WORTHWHILE_PATCHES:
        return
    if not _writable(compiled):
        return
    others = [one for one in slides if one.id != slide.id]
    with _alone(compiled, progress):
        if compiled.verdict():
            return
        encoder = engine.torch_encoder(recipe, exact=True, progress=progress)
        patches, exact = list[np.ndarray](), list[np.ndarray]()
        for source in [slide, *others[:MAX_OTHER_SLIDES]]:
            with contextlib.suppress(MorphoscopeError):
                places = layout if source is slide else plan(source)
                indices = np.arange(min(len(places.xy), CHECKED_PATCHES - len(patches)))
                for part in np.split(indices, range(8, len(indices), 8)):
                    progress.update(COMPILING)
                    arguments = (source.info, places.xy[part], places.side_px, recipe)
                    batch = engine.decoders.call(prepare_patches, *arguments)
                    features = encoder.encode(batch.patches)
                    patches.extend(batch.patches)
                    exact.extend(features)
                    if listener and source is slide and len(features):
                        listener(layout, part[batch.kept], features)
            if len(patches) == CHECKED_PATCHES:
                break
        if len(patches) >= CHECKED_PATCHES / 2:
            _compile(encoder, compiled, recipe, np.stack(patches), np.stack(exact), progress)


def _compile(
    encoder: "Encoder",
    compiled: Compiled,
    recipe: Recipe,
    patches: np.ndarray,
    exact: np.ndarray,
    progress: Progress,
) -> None:
    from core.encoders.int8.compiler import MAX_ERROR, compile_network, error
    from core.encoders.int8.layers import Unsupported
    from core.encoders.int8.runtime import ByteEncoder

    def report(done: int, total: int) -> None:
        progress.update(COMPILING, done, total)
        if compiled.verdict():
            raise _Overtaken

    try:
        compile_network(encoder.network, compiled, report)
        found = error(ByteEncoder(compiled).encode(patches), exact)
    except _Overtaken:
        return
    except (Unsupported, EncoderError):
        # The second is a graph that OpenVINO will not load on this CPU.
        compiled.record(recipe.title, faithful=False, error=None)
        return
    compiled.record(recipe.title, faithful=found <= MAX_ERROR, error=found)
    logging.getLogger(__name__).warning(
        "In 8 bits, features move by %.1f%% of their spread; up to %.1f%% is allowed. %s",
        100 * found,
        100 * MAX_ERROR,
        "This encoder now runs so; `extract --exact` gives float32."
        if compiled.faithful
        else "This encoder stays in float32.",
    )
    if not compiled.faithful:
        with contextlib.suppress(OSError):
            compiled.weights.unlink()


def _area_in_patches(slide: Slide, recipe: Recipe) -> float:
    bounds = slide.info.bounds
    return bounds.width * bounds.height * (slide.require_mpp() / (recipe.patch_um or PATCH_UM)) ** 2


def _writable(compiled: Compiled) -> bool:
    with contextlib.suppress(OSError):
        compiled.folder.mkdir(parents=True, exist_ok=True)
    return os.access(compiled.folder, os.W_OK)


@contextlib.contextmanager
def _alone(compiled: Compiled, progress: Progress) -> Iterator[None]:
    """Other processes wait, so that all of them go on in one precision.

    A job that interrupts this one in the same process does not: it would wait for ever.
    """
    lock = FileLock(compiled.folder / "lock", is_singleton=True)
    while True:
        try:
            lock.acquire(timeout=0.25)
            break
        except Timeout:
            progress.update(COMPILING)
    try:
        yield
    finally:
        lock.release()
