"""Patches like a given one: on its slide, and from other patients."""

from dataclasses import dataclass

import numpy as np

from core.errors import MorphoscopeError
from core.results.index import UNIT, PatchIndex, read_index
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
    best: dict[str, tuple[float, Slide, PatchIndex]] = {}
    searched = 0
    for other in study.slides.all():
        index = other.owner != slide.owner and other.is_he and read_index(study, model, other)
        if not (index and len(index.xy)):
            continue
        top, searched = float(_similarity(index, query).max()), searched + len(index.xy)
        if other.owner not in best or top > best[other.owner][0]:
            best[other.owner] = (top, other, index)
        if len(best) > MATCHES:
            del best[min(best, key=lambda owner: best[owner][0])]
    matches = []
    for _, other, index in best.values():
        similarity = _similarity(index, query)
        for row in np.argsort(-similarity)[: MATCHES // len(best)]:
            left, upper = index.xy[row].tolist()
            matches.append(Match(other, left, upper, index.side_px, float(similarity[row])))
    matches.sort(key=lambda match: -match.similarity)
    return Similar(_similarity(own, query), matches, searched)


def _similarity(index: PatchIndex, query: np.ndarray) -> np.ndarray:
    # In blocks that stay in the cache, and without BLAS, whose threads would wait for the worker.
    starts = range(0, len(index.direction), BLOCK_ROWS)
    blocks = (index.direction[start : start + BLOCK_ROWS].astype(np.float32) for start in starts)
    return np.concatenate([np.einsum("nd,d->n", block, query) for block in blocks]).clip(-1, 1)
