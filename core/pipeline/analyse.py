"""Applying a model to a slide or a patient. The page and the command line both come here."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from core.errors import MorphoscopeError, NoTissue
from core.features.bags import Bag
from core.features.store import find_features
from core.pipeline.engine import Engine
from core.pipeline.extract import extract
from core.pipeline.loading import load
from core.progress import QUIET, Progress
from core.results.maps import MapFiles, SlideMap
from core.results.models import Model
from core.results.patients import read_patient_call, write_patient_call
from core.study.slides import Slide


def analyse(engine: Engine, slide: Slide, model: Model, *, progress: Progress = QUIET) -> SlideMap:
    slide.require_he()
    files = MapFiles(engine.study, model, slide)
    if finished := files.read_finished():
        return finished
    from core.pipeline.painter import Painter

    loaded = load(model, engine.device)
    features = find_features(engine.study, slide, model.recipe)
    if not features:
        show = Painter(*loaded, files).show
        features = extract(engine, slide, model.recipe, progress=progress, listener=show).features
    # Painted afresh from the file, so that the result cannot depend on how the work was batched.
    painter, layout, start = Painter(*loaded, files), features.layout(engine.decoders), 0
    for chunk in features.chunks():
        progress.update("Drawing the map", start, features.count)
        painter.paint(layout, np.arange(start, start + len(chunk)), chunk)
        start += len(chunk)
    return painter.write(layout, whole=Bag([features]))


def analyse_patient(
    engine: Engine, slides: Sequence[Slide], model: Model, *, progress: Progress = QUIET
) -> dict[str, Any]:
    """The call from the patches of all of a patient's slides, with each slide's part in it."""
    if finished := read_patient_call(engine.study, model, slides):
        return finished
    from core.pipeline.painter import call_json

    sources = {}
    for slide in slides:
        try:
            analyse(engine, slide, model, progress=progress)
            sources[slide] = extract(engine, slide, model.recipe, progress=progress).features
        except NoTissue:
            continue
    classifier = load(model, engine.device)[1]
    if not (classifier and sources):
        raise MorphoscopeError(f"{model.name} can make no call for {slides[0].patient}.")
    bag = Bag(list(sources.values()))
    patches = classifier.patches_of(bag.chunks())
    explained = classifier.explain(patches)
    starts = np.cumsum([0, *(source.count for source in sources.values())])[:-1]
    parts = np.add.reduceat(explained.evidence, starts).tolist()
    call = call_json(classifier, explained, patches["prototype"].numpy(), bag)
    call["slides"] = {slide.id: part for slide, part in zip(sources, parts, strict=True)}
    write_patient_call(engine.study, model, slides, call)
    return call
