"""Rank correlation between two maps of one slide, whose neighbouring patches are alike."""

import math
from dataclasses import dataclass

import numpy as np

MIN_PATCHES = 20
MIN_BLOCKS = 10
RESAMPLES = 400
CAPTURED = 0.6
"""A block is wide enough once it holds this part of the variance; the interval adds the rest."""


@dataclass(frozen=True, slots=True)
class Correlation:
    rho: float
    interval: tuple[float, float] | None
    """95%; None where the tissue holds too few blocks."""
    block: int
    """A block's side, in patches."""


def spearman(
    x: np.ndarray, y: np.ndarray, cells: np.ndarray, *, given: np.ndarray | None = None
) -> Correlation | None:
    """[n], [n], [n, 2] whole columns and rows. With `given` [n], it is the partial correlation.

    Patches with a NaN are left out. None where too few remain, or either map does not vary.
    """
    columns = np.array([x, y] if given is None else [x, y, given], float)
    known = np.isfinite(columns).all(axis=0)
    if known.sum() < MIN_PATCHES:
        return None
    ranks = np.array([_centred_ranks(column) for column in columns[:, known]])
    pair = ranks[:2]
    if given is not None and ranks[2].any():
        pair = pair - np.outer(pair @ ranks[2] / (ranks[2] @ ranks[2]), ranks[2])
    spread = pair.std(axis=1, keepdims=True)
    if spread.min() < 1e-6:
        return None
    return _with_interval(pair / spread, cells[known] - cells[known].min(axis=0))


def _centred_ranks(values: np.ndarray) -> np.ndarray:
    _, level, ties = np.unique(values, return_inverse=True, return_counts=True)
    return (ties.cumsum() - ties / 2)[level] - len(values) / 2


def _with_interval(pair: np.ndarray, cells: np.ndarray) -> Correlation:
    rho = float(np.clip((pair[0] * pair[1]).mean(), -1, 1))
    shared = _shared_correlation(pair, cells)
    inflation, side = _inflation(shared, math.inf), 1
    while _inflation(shared, side) < CAPTURED * inflation:
        side += 1
    column, row = (cells // side).T
    _, block, sizes = np.unique(
        row * (column.max() + 1) + column, return_inverse=True, return_counts=True
    )
    # Slivers at the tissue's edge count for less than whole blocks.
    blocks = sizes.sum() ** 2 / (sizes**2).sum()
    if blocks < MIN_BLOCKS:
        return Correlation(rho, None, side)
    variance = _resampled(pair, block).var() * inflation / _inflation(shared, side)
    # Resampling is too sure of a rare prototype or a sparse stain. This is the variance by chance.
    variance = max(variance, inflation / len(cells))
    student = 1.96 + 2.4 / (blocks - 1) + 3 / (blocks - 1) ** 2
    low, high = np.tanh(_fisher(rho) + student * math.sqrt(variance) * np.array([-1, 1]))
    return Correlation(rho, (min(float(low), rho), max(float(high), rho)), side)


def _shared_correlation(pair: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """The product of the two maps' autocorrelations at 1, 2, … patches, until either has none."""
    column, row = cells.T
    extent = int(cells.max()) + 1
    patch_at = np.full((row.max() + 1 + extent, column.max() + 1 + extent), -1, np.int32)
    patch_at[row, column] = np.arange(len(cells))
    own, products = np.tile(np.arange(len(cells)), 2), []
    for lag in range(1, extent):
        other = np.r_[patch_at[row + lag, column], patch_at[row, column + lag]]
        there = other >= 0
        if not there.any():
            break
        alike = (pair[:, own[there]] * pair[:, other[there]]).mean(axis=1)
        if alike.min() <= 0:
            break
        # Weighted by how often a patch has a neighbour that far away.
        products.append(alike.prod() * there.mean())
    return np.array(products)


def _inflation(shared: np.ndarray, side: float) -> float:
    """How many times the variance of independent patches is seen by blocks of this side."""
    lags = np.arange(1, len(shared) + 1)
    apart = np.minimum(lags / side, 1)
    in_one_block = np.where(apart < 1, 1 - (4 * apart - apart**2) / math.pi, 0)
    return float(1 + (2 * math.pi * lags * shared * in_one_block).sum())


def _resampled(pair: np.ndarray, block: np.ndarray) -> np.ndarray:
    """Fisher's z of each resample of whole blocks. Ranks stay those of the whole slide."""
    x, y = pair
    sums = np.array([np.bincount(block, one) for one in (None, x, y, x * x, y * y, x * y)]).T
    random, count = np.random.default_rng(0), len(sums)
    drawn = np.array(
        [
            np.bincount(random.integers(count, size=count), minlength=count) @ sums
            for _ in range(RESAMPLES)
        ]
    )
    x, y, xx, yy, xy = (drawn[:, 1:] / drawn[:, :1]).T
    return _fisher((xy - x * y) / np.sqrt(((xx - x * x) * (yy - y * y)).clip(1e-12)))


def _fisher(rho: np.ndarray | float) -> np.ndarray:
    return np.arctanh(np.clip(rho, -0.9999, 0.9999))
