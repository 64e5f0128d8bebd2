"""After a refit, the old description that is closest to each new prototype. It is only offered."""

from dataclasses import dataclass

import numpy as np

from core.results.gallery import Sample
from core.results.index import read_index
from core.results.models import Model, Models
from core.results.naming import descriptions_of, named
from core.study.study import Study

MAX_SETS = 5
MIN_SHARED_PATCHES = 5
MIN_OVERLAP = 0.2


@dataclass(frozen=True, slots=True)
class Offer:
    name: str
    description: str
    artefact: bool
    model: str
    number: int
    """Of the old prototype, from 1."""
    overlap: float
    """Of the patches that are in either prototype, the part that is in both."""


def offers_for(study: Study, models: Models, model: Model, sample: Sample) -> list[Offer | None]:
    best: list[Offer | None] = [None] * len(model.shares)
    for old in _described_sets(study, models, model):
        shared = _shared_patches(study, model, old, sample)
        overlap = shared / (shared.sum(0) + shared.sum(1)[:, None] - shared).clip(1)
        written = descriptions_of(study, old)
        close = (shared >= MIN_SHARED_PATCHES) & (overlap >= MIN_OVERLAP)
        for new, index in np.argwhere(close).tolist():
            one, rival, score = written[index], best[new], float(overlap[new, index])
            if one.has_text and not (rival and rival.overlap >= score):
                name = one.name and named(index, one).name
                best[new] = Offer(
                    name, one.description, one.artefact, old.reference, index + 1, score
                )
    return best


def _described_sets(study: Study, models: Models, model: Model) -> list[Model]:
    """The newest model of each, newest first. Another recipe has other patches and features."""
    sets: dict[str, Model] = {}
    for other in sorted(models.all()[0], key=lambda one: one.card["created"], reverse=True):
        comparable = other.recipe == model.recipe and other.prototype_set != model.prototype_set
        if comparable and any(one.has_text for one in descriptions_of(study, other)):
            sets.setdefault(other.prototype_set, other)
    return list(sets.values())[:MAX_SETS]


def _shared_patches(study: Study, model: Model, old: Model, sample: Sample) -> np.ndarray:
    """(new prototypes, old prototypes): how many patches each pair has in common."""
    shared = np.zeros((len(model.shares), len(old.shares)), int)
    for slide, index in sample:
        if before := read_index(study, old, slide):
            corners = [one.xy.astype(np.int64) @ (2**32, 1) for one in (index, before)]
            _, here, there = np.intersect1d(corners[0], corners[1], return_indices=True)
            np.add.at(shared, (index.prototype[here], before.prototype[there]), 1)
    return shared
