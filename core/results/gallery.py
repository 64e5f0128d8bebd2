"""Patches that show what each prototype looks like, taken in turn from many patients."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest

import numpy as np

from core.results.index import PatchIndex, read_index
from core.results.models import Model
from core.study.slides import Slide
from core.study.study import Study

KINDS = ("typical", "random", "borderline")
PER_GALLERY = 100
SLIDES = 64
# More are read only while a prototype has been met in few patients.
MAX_SLIDES = 256
ENOUGH_PATIENTS = 10
ROWS_PER_SLIDE = 4096
# Only this part of a prototype's patches, from the top, counts as typical or as borderline.
EXTREME_SHARE = 0.25

Sample = Sequence[tuple[Slide, PatchIndex]]


@dataclass(frozen=True, slots=True)
class Patch:
    slide: Slide
    x: int
    y: int
    side_px: int


def patch_at(slide: Slide, index: PatchIndex, row: int) -> Patch:
    x, y = index.xy[row].tolist()
    return Patch(slide, x, y, index.side_px)


def sample_of(
    study: Study, model: Model, hidden: Callable[[str], bool] = lambda _: False
) -> Sample:
    """An even part of some of the slides that have been analysed or sampled."""
    sample, patients = [], [set[str]() for _ in model.shares]
    for slide in _patients_in_turn(study):
        index = None if hidden(slide.id) else read_index(study, model, slide)
        if not (index and len(index.xy)):
            continue
        arrays = ("xy", "prototype", "distance", "margin", "direction", "length")
        index = replace(index, **{a: getattr(index, a)[:ROWS_PER_SLIDE].copy() for a in arrays})
        sample.append((slide, index))
        for prototype in np.unique(index.prototype):
            patients[prototype].add(slide.owner)
        if len(sample) >= (SLIDES if min(map(len, patients)) >= ENOUGH_PATIENTS else MAX_SLIDES):
            break
    return sample


def _patients_in_turn(study: Study) -> Iterator[Slide]:
    # An id is a digest, so this order is as good as a shuffle, and is the same each time.
    slides = sorted((s for s in study.slides.all() if s.image and s.is_he), key=lambda s: s.id)
    turns, taken = defaultdict(list), Counter[str]()
    for slide in slides:
        turns[taken[slide.owner]].append(slide)
        taken[slide.owner] += 1
    return chain.from_iterable(turns.values())


def gallery(sample: Sample, prototype: int, kind: str) -> list[Patch]:
    """The best of each patient, then the second best of each, and so on."""
    rows = [np.flatnonzero(index.prototype == prototype) for _, index in sample]
    if not sum(map(len, rows)):
        return []
    places = np.repeat(np.arange(len(sample)), list(map(len, rows)))
    if kind == "random":
        order = np.random.default_rng(prototype).permutation(len(places))
    else:
        measure = "distance" if kind == "typical" else "margin"
        scores = [
            getattr(index, measure)[own] for (_, index), own in zip(sample, rows, strict=True)
        ]
        # A patient's one stray patch is no typical example, however much variety it would add.
        kept = max(ENOUGH_PATIENTS, round(EXTREME_SHARE * len(places)))
        order = np.concatenate(scores).argsort(kind="stable")[:kept]
    owners = np.unique([slide.owner for slide, _ in sample], return_inverse=True)[1][places[order]]
    firsts = np.sort(np.unique(owners, return_index=True)[1])
    queues = (order[owners == owner][:PER_GALLERY] for owner in owners[firsts])
    in_turn = (one for turn in zip_longest(*queues) for one in turn if one is not None)
    every_row = np.concatenate(rows)
    chosen = ((sample[int(places[one])], every_row[one]) for one in islice(in_turn, PER_GALLERY))
    return [patch_at(slide, index, row) for (slide, index), row in chosen]
