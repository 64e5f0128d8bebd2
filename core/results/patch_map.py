"""Patches laid out in two dimensions, to show how the prototypes relate.

A flat projection piles up any more than a few prototypes. So each is an island, placed by its
distances to the others, and a borderline patch is drawn towards the one that it nearly joined.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from core.results.figures import Figure, figure, plain
from core.results.gallery import Patch, Sample, patch_at
from core.results.index import UNIT
from core.results.naming import Named

POINTS = 3000
STRESS_STEPS = 200
# Of the gap to the nearest island, for one standard deviation.
ISLAND_SIZE = 0.14
PULL_POWER = 8


@dataclass(frozen=True, slots=True, eq=False)
class PatchMap:
    patches: list[Patch]
    prototype: np.ndarray
    xy: np.ndarray


def map_patches(sample: Sample) -> PatchMap:
    """The sample must not be empty."""
    # The first rows of a slide cover it evenly, so the slides take turns from the top.
    rows = np.concatenate([np.arange(len(index.xy)) for _, index in sample])
    each = int(np.sort(rows)[:POINTS][-1]) + 1
    patches = [patch_at(s, i, row) for s, i in sample for row in range(min(each, len(i.xy)))]
    labels, margin, direction, length = (
        np.concatenate([getattr(index, name)[:each] for _, index in sample])
        for name in ("prototype", "margin", "direction", "length")
    )
    return PatchMap(patches, labels, lay_out(direction * length[:, None] / UNIT, labels, margin))


def lay_out(latents: np.ndarray, labels: np.ndarray, margin: np.ndarray) -> np.ndarray:
    """(n, dim), (n,), (n,) -> (n, 2)."""
    present, own = np.unique(labels, return_inverse=True)
    if len(present) == 1:
        return _principal(latents)
    means = np.stack([latents[labels == label].mean(0) for label in present])
    islands = _keeping_distances(means)
    gaps = np.sort(_distances(islands, islands), 1)[:, 1]
    distances = _distances(latents, means)
    distances[np.arange(len(own)), own] = np.inf
    pull = 0.5 * (1 - margin[:, None]) ** PULL_POWER
    xy = (1 - pull) * islands[own] + pull * islands[distances.argmin(1)]
    for island, gap in enumerate(gaps):
        rows = own == island
        within = _principal(latents[rows])
        # A borderline patch is an outlier too, and that would throw it off the way between the two.
        xy[rows] += (1 - 2 * pull[rows]) * within * ISLAND_SIZE * gap / max(within.std(), 1e-9)
    return xy


def _distances(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.stack([np.linalg.norm(points - other, axis=1) for other in others], 1)


def _principal(points: np.ndarray) -> np.ndarray:
    left, sizes, _ = np.linalg.svd(points - points.mean(0), full_matrices=False)
    scores = (left * sizes)[:, :2]
    return np.pad(scores, ((0, 0), (0, 2 - scores.shape[1])))


def _keeping_distances(points: np.ndarray) -> np.ndarray:
    """Stress majorisation (SMACOF), from the principal components."""
    wanted, xy = _distances(points, points), _principal(points)
    # Points that start in one place would never part.
    xy = xy + np.random.default_rng(0).normal(0, 1e-3 * wanted.max(), xy.shape)
    for _ in range(STRESS_STEPS):
        apart = xy[:, None] - xy
        stretch = wanted / np.linalg.norm(apart, axis=2).clip(1e-12)
        xy = (stretch[..., None] * apart).mean(1)
    return xy


def map_figure(patch_map: PatchMap, names: Sequence[Named]) -> Figure:
    """A point's `customdata` is its place among the map's patches."""
    traces, labels = [], []
    for prototype in np.unique(patch_map.prototype).tolist():
        rows, one = np.flatnonzero(patch_map.prototype == prototype), names[prototype]
        x, y = patch_map.xy[rows].astype(float).round(4).T
        marker = {"color": one.colour, "size": 6, "opacity": 0.8}
        traces.append(
            {"type": "scatter", "mode": "markers", "hoverinfo": "none", "marker": marker}
            | {"name": plain(one.name), "meta": prototype, "customdata": rows.tolist()}
            | {"x": x.tolist(), "y": y.tolist()}
        )
        labels.append(
            {"text": plain(one.name), "x": float(np.median(x)), "y": float(np.median(y))}
            | {"showarrow": False, "bgcolor": "#14171ccc", "font": {"color": "#e8eaee"}}
        )
    axis = {"visible": False, "fixedrange": False}
    return figure(
        traces,
        axis,
        axis | {"scaleanchor": "x"},
        annotations=labels,
        hovermode="closest",
        showlegend=True,
        legend={"itemsizing": "constant"},
    )
