"""k-means on any device: where each mixture starts, and all there is to do for a fixed count."""

from collections.abc import Callable

import torch
from torch import Generator, Tensor

from core.prototypes.prototypes import closest

Tick = Callable[[], None]
"""Called between short pieces of work, to report progress."""

SEED_TRIALS = 4


def totals_by_label(rows: Tensor, labels: Tensor, count: int) -> Tensor:
    """(n, d), (n,) -> (count, d). A product, as a GPU's scattered sums differ from run to run."""
    return (torch.arange(count, device=labels.device)[:, None] == labels).to(rows.dtype) @ rows


def means_by_label(rows: Tensor, labels: Tensor) -> Tensor:
    """(n, d), (n,) -> a row for each label that occurs."""
    sizes = labels.bincount()
    return (totals_by_label(rows, labels, len(sizes)) / sizes[:, None])[sizes > 0]


def spread_seeds(rows: Tensor, count: int, generator: Generator, tick: Tick) -> Tensor:
    """(n, d) -> (count, d), by greedy k-means++."""
    squares = rows.square().sum(1)
    gaps = torch.full_like(squares, torch.inf)
    chances = torch.ones(len(rows))
    chosen = []
    for _ in range(count):
        tick()
        tried = chances.multinomial(SEED_TRIALS, replacement=True, generator=generator)
        options = torch.minimum(gaps, squares[tried, None] - 2 * rows[tried] @ rows.T + squares)
        best = int(options.sum(1).argmin())
        chosen.append(int(tried[best]))
        gaps = options[best]
        chances = gaps.cpu().clamp_min(1e-20)
    return rows[chosen]


def lloyd(rows: Tensor, centres: Tensor, steps: int, tick: Tick) -> Tensor:
    """Each row's label (n,), after at most `steps` moves of the centres to their means."""
    labels = closest(rows, centres)
    for _ in range(steps):
        tick()
        before, labels = labels, closest(rows, means_by_label(rows, labels))
        if labels.equal(before):
            break
    return labels
