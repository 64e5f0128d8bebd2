"""The one training loop, for every network that gives a bag a logit."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from core.evaluation.splits import Split
from core.heads.losses import bag_losses
from core.progress import Progress

MIN_BATCHES = 4
"""In an epoch. A small cohort gets smaller batches, and more epochs up to `min_steps`."""


@dataclass(frozen=True, slots=True)
class Schedule:
    epochs: int
    batch: int
    rate: float
    weight_decay: float
    loss: str
    one_cycle: bool
    min_steps: int = 0
    patience: int | None = None
    """With it, the epoch of least validation loss is kept; without, validation is never seen."""


@dataclass(frozen=True, slots=True)
class Task:
    """What every head is trained on. Indices count the bags of one training set."""

    positive: np.ndarray
    splits: Sequence[Split]
    lone_split: Split
    """For a single network, which is stopped and calibrated on its test part alone."""
    seed: int
    device: str
    progress: Progress


Inputs = Callable[[np.ndarray, np.random.Generator | None], tuple[Tensor, ...]]
"""A network's arguments for some bags: drawn at random for training, and fixed with None."""
Passes = Callable[[np.ndarray], list[np.ndarray]]
"""Cuts some bags, in order, into parts that fit in memory. A step sums its parts' gradients."""
Criterion = Callable[[Tensor], Tensor]
"""Logits (..., bags) -> their losses."""


class Network(nn.Module):
    """Its `forward` gives each bag's logit."""

    def losses(self, inputs: tuple[Tensor, ...], positive: Tensor, criterion: Criterion) -> Tensor:
        """What training lowers, for each bag."""
        return criterion(self(*inputs))


def centre_and_scale(rows: Tensor, *, raw: bool = False) -> tuple[Tensor, Tensor]:
    """Over the first axis. A column that barely varies is not blown up to match the others."""
    centre, scale = rows.mean(0), rows.std(0)
    if raw:
        return torch.zeros_like(centre), torch.ones_like(scale)
    return centre, scale.clamp_min(max(float(scale.mean()) / 100, 1e-12))


def train_members(
    build: Callable[[Split], Network],
    inputs: Inputs,
    task: Task,
    schedule: Schedule,
    *,
    stage: str,
    passes: Passes | None = None,
) -> tuple[list[Network], np.ndarray]:
    """A network for each split, and each bag's logit from the one that left it out (or NaN)."""
    members, held_out = [], np.full(len(task.positive), np.nan)
    # A network that stops early is the papers' single one, with a quarter kept for validation.
    splits = [task.lone_split] if schedule.patience else task.splits
    for place, split in enumerate(splits):

        def report(part: float, place: int = place) -> None:
            task.progress.update(stage, round(100 * (place + part)), 100 * len(splits))

        random = np.random.default_rng([task.seed, place])
        with torch.random.fork_rng(devices=[0] if task.device == "cuda" else []):
            torch.manual_seed(int(random.integers(2**62)))
            network = build(split).to(task.device)
            _train(network, inputs, task, split, schedule, passes, random, report)
        members.append(network)
        logits = bag_logits(network, inputs, split.test, passes, partial(report, 1))
        held_out[split.test] = logits.cpu().numpy()
    return members, held_out


@torch.enable_grad()
def _train(
    network: Network,
    inputs: Inputs,
    task: Task,
    split: Split,
    schedule: Schedule,
    passes: Passes | None,
    random: np.random.Generator,
    report: Callable[[float], None],
) -> None:
    positive = torch.from_numpy(task.positive).to(task.device)
    prevalence = float(task.positive[split.train].mean())

    def criterion(bags: np.ndarray) -> Criterion:
        return partial(
            bag_losses, positive=positive[bags], kind=schedule.loss, prevalence=prevalence
        )

    # Batch normalisation needs two bags.
    batches = min(max(len(split.train) // schedule.batch, MIN_BATCHES), len(split.train) // 2)
    epochs = max(schedule.epochs, math.ceil(schedule.min_steps / batches))
    optimiser, cycle = _optimiser(network, schedule, epochs * batches)
    best_loss, best_epoch, best_state = math.inf, 0, None
    for epoch in range(epochs):
        network.train()
        tick = partial(report, epoch / epochs)
        for bags in np.array_split(random.permutation(split.train), batches):
            optimiser.zero_grad()
            for some in passes(bags) if passes else [bags]:
                tick()
                losses = network.losses(inputs(some, random), positive[some], criterion(some))
                (losses.sum() / len(bags)).backward()
            optimiser.step()
            if cycle:
                cycle.step()
        if schedule.patience is None:
            continue
        logits = bag_logits(network, inputs, split.test, passes, tick)
        checked = float(criterion(split.test)(logits).mean())
        if checked < best_loss:
            best_loss, best_epoch, best_state = checked, epoch, copy.deepcopy(network.state_dict())
        elif epoch - best_epoch >= schedule.patience:
            break
    if best_state:
        network.load_state_dict(best_state)


def _optimiser(
    network: nn.Module, schedule: Schedule, steps: int
) -> tuple[torch.optim.Optimizer, torch.optim.lr_scheduler.OneCycleLR | None]:
    decayed = [value for name, value in network.named_parameters() if _decays(name, value)]
    others = [value for name, value in network.named_parameters() if not _decays(name, value)]
    groups: list[dict] = [{"params": decayed}, {"params": others, "weight_decay": 0.0}]
    if not schedule.one_cycle:
        decay = schedule.weight_decay
        return torch.optim.Adam(groups, schedule.rate, weight_decay=decay, fused=True), None
    optimiser = torch.optim.AdamW(
        groups, schedule.rate, (0.95, 0.99), 1e-5, schedule.weight_decay, fused=True
    )
    return optimiser, torch.optim.lr_scheduler.OneCycleLR(
        optimiser, schedule.rate, steps, pct_start=0.25, div_factor=25, final_div_factor=4000
    )


def _decays(name: str, value: Tensor) -> bool:
    return value.ndim > 1 and "bias" not in name


@torch.no_grad()
def bag_logits(
    network: Network,
    inputs: Inputs,
    bags: np.ndarray,
    passes: Passes | None,
    tick: Callable[[], None],
) -> Tensor:
    network.eval()
    logits = []
    for some in passes(bags) if passes else np.array_split(bags, math.ceil(len(bags) / 8)):
        tick()
        logits.append(network(*inputs(some, None)))
    return torch.cat(logits)
