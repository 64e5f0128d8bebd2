"""Training and applying a baseline, through the loop and the calibration that the heads use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from core.features.bags import Bag, equal_samples
from core.heads.baselines.gated import Acmil, Clam, Dtfd
from core.heads.baselines.transmil import TransMil
from core.heads.blend import Blend, choose_blend
from core.heads.fitting import SAMPLE_ROWS
from core.heads.loop import Network, Schedule, Task, bag_logits, centre_and_scale, train_members
from core.heads.settings import Loss
from core.patches.order import even_order
from core.progress import Progress

TRAINING_ROWS = 4096
SCORED_ROWS = 32_768
"""Of a bag. A larger one is sampled evenly, which bounds the memory."""
PASS_ROWS = 4096
PASS_BAGS = 32


def _schedule(rate: float, weight_decay: float) -> Schedule:
    return Schedule(50, 16, rate, weight_decay, Loss.cross_entropy, False, 400, patience=5)


# The published rates, times the square root of how many more bags a step takes here.
# TransMIL's is halved as well, as its Lookahead does.
BASELINES: dict[str, tuple[Callable[[int], Network], Schedule]] = {
    "clam": (Clam, _schedule(4e-4, 1e-5)),
    "transmil": (TransMil, _schedule(2.8e-4, 1e-5)),
    "dtfd": (Dtfd, _schedule(4e-4, 1e-4)),
    "acmil": (Acmil, _schedule(4e-4, 1e-5)),
}


@dataclass(frozen=True, slots=True, eq=False)
class _Feed:
    """Standardised rows of bags, end to end."""

    bags: Sequence[Bag]
    most_rows: int
    centre: Tensor
    scale: Tensor

    def inputs(self, chosen: np.ndarray, random: np.random.Generator | None) -> tuple[Tensor, ...]:
        parts = [neighbours_together(self.bags[i], self.most_rows, random) for i in chosen]
        rows = torch.from_numpy(np.concatenate(parts)).to(self.centre.device)
        sizes = torch.tensor([len(part) for part in parts], device=rows.device)
        return rows.sub_(self.centre).div_(self.scale), sizes

    def passes(self, chosen: np.ndarray) -> list[np.ndarray]:
        parts: list[list[int]] = [[]]
        taken = 0
        for index in chosen:
            rows = min(self.bags[index].count, self.most_rows)
            if taken and (taken + rows > PASS_ROWS or len(parts[-1]) == PASS_BAGS):
                parts.append([])
                taken = 0
            parts[-1].append(index)
            taken += rows
        return list(map(np.array, parts))


@dataclass(frozen=True, slots=True, eq=False)
class Baseline:
    network: Network
    centre: Tensor
    scale: Tensor
    blend: Blend

    def probabilities(self, bags: Sequence[Bag], progress: Progress) -> np.ndarray:
        feed = _Feed(bags, SCORED_ROWS, self.centre, self.scale)
        tick = partial(progress.update, "Scoring the held-out patients")
        logits = bag_logits(self.network, feed.inputs, np.arange(len(bags)), feed.passes, tick)
        return expit(self.blend.logit({"network": logits.cpu().double().numpy()}))


def fit_baseline(
    name: str, bags: Sequence[Bag], task: Task, *, loss: str | None = None
) -> Baseline:
    build, schedule = BASELINES[name]
    sample = torch.from_numpy(np.concatenate(equal_samples(bags, SAMPLE_ROWS)))
    centre, scale = centre_and_scale(sample.to(task.device))
    feed = _Feed(bags, TRAINING_ROWS, centre, scale)
    [network], held_out = train_members(
        lambda _: build(len(centre)),
        feed.inputs,
        task,
        replace(schedule, loss=loss or schedule.loss),
        stage="Training",
        passes=feed.passes,
    )
    return Baseline(network, centre, scale, choose_blend({"network": held_out}, task.positive))


def neighbours_together(bag: Bag, size: int, random: np.random.Generator | None) -> np.ndarray:
    """About `size` rows, evenly spread, in their order along the curve through each slide.

    TransMIL convolves and averages rows that follow each other, and in the stored order those lie
    as far apart as they can.
    """
    runs = []
    for source in bag.sources:
        part = -(-source.count * size // max(bag.count, size))
        start = int(random.integers(source.count - part + 1)) if random else 0
        places = _places(source.count)[start : start + part]
        runs.append(source.rows(start, start + part)[places.argsort()])
    return np.concatenate(runs)


@lru_cache(maxsize=512)
def _places(count: int) -> np.ndarray:
    """Where each stored row is along the curve, which depends on their number alone."""
    line = np.stack([np.arange(count), np.zeros(count, int)], axis=1)
    return even_order(line, 1).astype(np.int32)
