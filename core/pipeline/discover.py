"""Finding a study's prototypes from a sample of its patches."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from core.encoders.pace import sample_size
from core.errors import EncoderError, MorphoscopeError
from core.features.bags import equal_quotas
from core.features.store import find_features
from core.pipeline.engine import Engine
from core.pipeline.extract import ENCODING, plan, sample
from core.pipeline.loading import discovery_card, prototype_arrays
from core.progress import QUIET, Progress
from core.prototypes.settings import DiscoverySettings
from core.recipe import Recipe
from core.results.marks import marks
from core.results.models import Model, Models, check_name
from core.results.regions import excluded
from core.study.slides import Slide

MAX_SAMPLE = 100_000
# Fewer from each slide, and finding its tissue would take longer than encoding it.
MIN_PER_SLIDE = 24
SAMPLING = "Sampling the tissue"


@dataclass(frozen=True, slots=True)
class Discovered:
    model: Model
    failures: list[str]
    """Why each slide that was left out was."""


def discover(
    engine: Engine,
    models: Models,
    name: str,
    slides: Sequence[Slide],
    recipe: Recipe,
    settings: DiscoverySettings,
    *,
    size: int | None = None,
    progress: Progress = QUIET,
) -> Discovered:
    """Publishes a model and makes it the study's own."""
    check_name(name)
    failures: list[str] = []
    samples = _draw(engine, slides, recipe, size, failures, progress)
    if not samples:
        reasons = " ".join(failures[:3]) or "Add H&E slides first."
        raise MorphoscopeError(f"There is no tissue to find prototypes in. {reasons}")
    from core.pipeline.indexing import index_samples
    from core.prototypes.discovery import find_prototypes

    features = np.concatenate(list(samples.values()))
    found = find_prototypes(features, settings, device=engine.device, progress=progress)
    seen = marks(engine.study, samples, recipe)
    card = discovery_card(
        found, recipe, settings, patches=len(features), slides=len(samples), seen=seen
    )
    card["synthetic"] = bool(engine.study.setting("synthetic"))
    model = models.publish(name, recipe, prototype_arrays(found.prototypes), card)
    index_samples(engine, model, {slide: len(rows) for slide, rows in samples.items() if len(rows)})
    engine.study.set("model", model.reference)
    return Discovered(model, failures)


def _draw(
    engine: Engine,
    slides: Sequence[Slide],
    recipe: Recipe,
    size: int | None,
    failures: list[str],
    progress: Progress,
) -> dict[Slide, np.ndarray]:
    available, size = _choose(engine, slides, recipe, size, failures, progress)
    if not available:
        return {}
    patients = [slide.owner for slide in available]
    owners = np.unique(patients, return_inverse=True)[1]
    quotas = equal_quotas(np.array(list(available.values())), owners, size)
    overall = _Overall(progress, int(quotas.sum()))
    samples = {}
    for slide, quota in zip(available, quotas.tolist(), strict=True):
        try:
            samples[slide] = _sample_in_use(engine, slide, recipe, quota, overall)
        except EncoderError:
            raise
        except MorphoscopeError as error:
            failures.append(str(error))
        overall.before += quota
    return samples


def _sample_in_use(
    engine: Engine, slide: Slide, recipe: Recipe, count: int, progress: Progress
) -> np.ndarray:
    features, find_layout = sample(engine, slide, recipe, count, progress=progress)
    if not slide.regions:
        return features
    layout = find_layout()
    return features[~excluded(slide, layout.xy, layout.side_px)]


def _choose(
    engine: Engine,
    slides: Sequence[Slide],
    recipe: Recipe,
    size: int | None,
    failures: list[str],
    progress: Progress,
) -> tuple[dict[Slide, int], int]:
    """The slides to sample with their patch counts, and the sample's size.

    Where every slide has its features already, a large sample costs nothing.
    """
    available: dict[Slide, int] = {}
    unfinished = False
    # The key is as good as a shuffle, and does not depend on names or on the seed.
    engine.ahead.expect(slides := sorted(slides, key=lambda slide: slide.key))
    for place, slide in enumerate(slides):
        progress.update("Finding tissue", place, len(slides))
        try:
            stored = find_features(engine.study, slide, recipe)
            available[slide] = stored.count if stored else len(plan(engine, slide, recipe).xy)
        except MorphoscopeError as error:
            failures.append(str(error))
            continue
        unfinished |= stored is None
        if unfinished and not recipe.imported:
            size = size or sample_size(recipe.encoder, engine.device)
            if len(available) * MIN_PER_SLIDE >= size and sum(available.values()) >= size:
                break
    return available, min(size or MAX_SAMPLE, MAX_SAMPLE)


class _Overall(Progress):
    """Shows the work on many slides as one count."""

    def __init__(self, outer: Progress, total: int) -> None:
        self._outer, self._total = outer, total
        self.before = 0

    def update(self, stage: str, done: int = 0, total: int = 0) -> None:
        if stage == ENCODING:
            self._outer.update(SAMPLING, self.before + done, self._total)
        elif self.before == 0:
            self._outer.update(stage, done, total)

    def spent(self, *, read_s: float, encode_s: float) -> None:
        self._outer.spent(read_s=read_s, encode_s=encode_s)
