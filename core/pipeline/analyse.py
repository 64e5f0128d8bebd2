"""Applying a model to a slide or a patient. The page and the command line both come here."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from core.errors import MorphoscopeError, NoTissue
from core.features.bags import Bag
from core.features.store import DamagedFeatures, find_features
from core.pipeline.engine import Engine
from core.pipeline.loading import load
from core.pipeline.regions import patches_in_use
from core.progress import QUIET, Progress
from core.results.index import is_indexed
from core.results.maps import MapFiles, SlideMap
from core.results.models import Model
from core.results.patients import read_patient_call, write_patient_call
from core.study.slides import Slide


def analyse(engine: Engine, slide: Slide, model: Model, *, progress: Progress = QUIET) -> SlideMap:
    slide.require_he()
    files = MapFiles(engine.study, model, slide)
    finished = files.read_finished()
    if finished and not (finished.summary["side_px"] and _can_mend_index(engine, slide, model)):
        return finished
    try:
        return _paint(engine, slide, model, files, progress)
    except DamagedFeatures:
        if model.recipe.imported:
            raise
    # Reading them has set them aside, so now they are made again.
    return _paint(engine, slide, model, files, progress)


def _paint(
    engine: Engine, slide: Slide, model: Model, files: MapFiles, progress: Progress
) -> SlideMap:
    from core.pipeline.indexing import Indexer
    from core.pipeline.painter import Painter

    loaded = load(model, engine.device)
    show = Painter(*loaded, files, slide).show
    used = patches_in_use(engine, slide, model.recipe, progress=progress, listener=show)
    del show
    layout = used.layout()
    indexer = Indexer(engine, model, slide, layout, complete=True)
    # Painted afresh from the file, so that the result cannot depend on how the work was batched.
    painter, start = Painter(*loaded, files, slide), 0
    for chunk in used.bag.chunks():
        progress.update("Drawing the map", start, used.bag.count)
        latents = painter.paint(layout, np.arange(start, start + len(chunk)), chunk)
        if indexer.wanted:
            indexer.add(latents)
        start += len(chunk)
    if indexer.wanted:
        indexer.write()
    return painter.write(layout, whole=used.bag)


def _can_mend_index(engine: Engine, slide: Slide, model: Model) -> bool:
    lost = not is_indexed(engine.study, model, slide)
    return lost and find_features(engine.study, slide, model.recipe) is not None


def analyse_patient(
    engine: Engine, slides: Sequence[Slide], model: Model, *, progress: Progress = QUIET
) -> dict[str, Any]:
    """The call from the patches of all of a patient's slides, with each slide's part in it."""
    if finished := read_patient_call(engine.study, model, slides):
        return finished
    from core.pipeline.painter import call_json

    bags = {}
    for slide in slides:
        try:
            analyse(engine, slide, model, progress=progress)
            bags[slide] = patches_in_use(engine, slide, model.recipe, progress=progress).bag
        except NoTissue:
            continue
    classifier = load(model, engine.device)[1]
    if not (classifier and bags):
        raise MorphoscopeError(f"{model.name} can make no call for {slides[0].patient}.")
    pooled = Bag([source for bag in bags.values() for source in bag.sources])
    patches = classifier.patches_of(pooled.chunks())
    explained = classifier.explain(patches)
    starts = np.cumsum([0, *(bag.count for bag in bags.values())])[:-1]
    parts = np.add.reduceat(explained.evidence, starts).tolist()
    call = call_json(classifier, explained, patches["prototype"].numpy(), pooled)
    call["slides"] = {slide.id: part for slide, part in zip(bags, parts, strict=True)}
    write_patient_call(engine.study, model, slides, call)
    return call
