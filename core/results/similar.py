"""Patches like a given one: on its slide, and from other patients."""

from dataclasses import dataclass

import numpy as np

from core.errors import MorphoscopeError
from core.results.index import UNIT, each_directions, read_index
from core.results.models import Model
from core.study.slides import Slide
from core.study.study import Study

MATCHES = 12
BLOCK_ROWS = 4096


@dataclass(frozen=True, slots=True)
class Match:
    slide: Slide
    x: int
    y: int
    side_px: int
    similarity: float


@dataclass(frozen=True, slots=True, eq=False)
class Similar:
    here: np.ndarray
    """The cosine similarity of each of the slide's patches, in the order of its map."""
    elsewhere: list[Match]
    """From the closest patients, equally many of each."""
    searched: int


def find_similar(study: Study, model: Model, slide: Slide, x: int, y: int) -> Similar:
    own = read_index(study, model, slide)
    if not (own and own.complete):
        raise MorphoscopeError(f"Similar patches can be found once {slide.name} is analysed.")
    if not len(rows := np.flatnonzero((own.xy == (x, y)).all(1))):
        raise MorphoscopeError("No analysed patch has its corner there. Click on the tissue.")
    query = own.direction[rows[0]].astype(np.float32)
    query /= UNIT * max(float(np.linalg.norm(query)), 1)
    best: dict[str, tuple[float, Slide]] = {}
    searched = 0
    others = (one for one in study.slides.all() if one.is_he and one.owner != slide.owner)
    for other, directions in each_directions(study, model, others):
        if len(directions):
            top, searched = float(_similarity(directions, query).max()), searched + len(directions)
            if other.owner not in best or top > best[other.owner][0]:
                best[other.owner] = (top, other)
    closest = sorted(best.values(), key=lambda found: -found[0])[:MATCHES]
    matches = []
    for _, other in closest:
        if not (index := read_index(study, model, other)):
            continue
        similarity = _similarity(index.direction, query)
        for row in np.argsort(-similarity)[: MATCHES // len(closest)]:
            left, upper = index.xy[row].tolist()
            matches.append(Match(other, left, upper, index.side_px, float(similarity[row])))
    matches.sort(key=lambda match: -match.similarity)
    return Similar(_similarity(own.direction, query), matches, searched)


def _similarity(directions: np.ndarray, query: np.ndarray) -> np.ndarray:
    # In blocks that stay in the cache, and without BLAS, whose threads would wait for the worker.
    starts = range(0, len(directions), BLOCK_ROWS)
    blocks = (directions[start : start + BLOCK_ROWS].astype(np.float32) for start in starts)
    return np.concatenate([np.einsum("nd,d->n", block, query) for block in blocks]).clip(-1, 1)
