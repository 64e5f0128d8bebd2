"""Attention MIL after Chatterji et al.: a bag's logit is a weighted mean of its patches' logits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from core.evaluation.splits import Split
from core.features.bags import Bag, equal_samples
from core.heads.focus import Focus, find_focus
from core.heads.loop import Network, Schedule, Task, centre_and_scale, train_members
from core.heads.settings import Loss, TrainingSettings

STAGE = "Training the attention head"
VALIDATION_ROWS = 4096
FOCUS_ROWS = 60_000
FOCUS_UNITS = 8


@dataclass(frozen=True, slots=True)
class Design:
    width: int
    bag_rows: int
    schedule: Schedule


DEFAULT = Design(128, 512, Schedule(16, 32, 1e-3, 0.01, Loss.cross_entropy, True, min_steps=150))
PAPER = Design(
    256, 512, Schedule(32, 64, 1e-4, 0.01, Loss.weighted, True, min_steps=128, patience=2**31)
)


def softmax_within(scores: Tensor, owner: Tensor, bags: int) -> Tensor:
    """Over the rows of each bag. Rows are packed, not padded, since bags differ much in size."""
    top = scores.new_zeros(bags).scatter_reduce(
        0, owner, scores.detach(), "amax", include_self=False
    )
    raised = (scores - top[owner]).exp()
    return raised / raised.new_zeros(bags).index_add(0, owner, raised)[owner]


class AttentionNetwork(Network):
    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.embed = nn.Linear(features, width)
        self.attend = nn.Linear(width, width // 2)
        self.score = nn.Linear(width // 2, 1, bias=False)
        self.norm = nn.BatchNorm1d(width)
        self.dropout = nn.Dropout(0.5)
        self.classify = nn.Linear(width, 1)

    def forward(self, rows: Tensor, sizes: Tensor) -> Tensor:
        owner = torch.repeat_interleave(sizes)
        hidden = self.embed(rows).relu_()
        attention = softmax_within(self.score(self.attend(hidden).tanh_())[:, 0], owner, len(sizes))
        # One product is several times faster than scattering the rows.
        pooled = (
            rows.new_zeros(len(sizes), len(rows)).scatter(0, owner[None], attention[None]) @ hidden
        )
        return self.classify(self.dropout(self.norm(pooled)))[:, 0]

    @torch.no_grad()
    def start_from(self, focus: Focus) -> None:
        """Some hidden units detect the focus; attention and the logit begin by following them."""
        units = slice(FOCUS_UNITS)
        self.embed.weight[units], self.embed.bias[units] = focus.direction, -1
        self.attend.weight[0], self.attend.bias[0] = 0, 0
        self.attend.weight[0, units], self.score.weight[0, 0] = 0.2 / FOCUS_UNITS, 12
        self.classify.weight[0, units] = 4 * focus.sign / FOCUS_UNITS

    @torch.no_grad()
    def folded(self) -> tuple[Tensor, ...]:
        """As `AttentionHead` lists them. In eval mode, all that follows the pooling is affine."""
        basis = torch.eye(self.norm.num_features, device=self.embed.weight.device)
        bias = self.classify(self.norm(0 * basis[:1]))[0, 0]
        weight = self.classify(self.norm(basis))[:, 0] - bias
        layers = (self.embed.weight, self.embed.bias, self.attend.weight, self.attend.bias)
        return (*(part.detach() for part in (*layers, self.score.weight[0])), weight, bias)


@dataclass(frozen=True, slots=True, eq=False)
class AttentionHead:
    """Each tensor's first axis counts the members, whose logits are averaged."""

    embed: Tensor
    embed_bias: Tensor
    attend: Tensor
    attend_bias: Tensor
    score: Tensor
    classify: Tensor
    classify_bias: Tensor

    def patch_values(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """(n, d) -> attention before its softmax, and logits, each (n, members)."""
        hidden = (features @ self.embed.mT + self.embed_bias[:, None]).relu_()
        gate = (hidden @ self.attend.mT + self.attend_bias[:, None]).tanh_()
        logits = (hidden @ self.classify[..., None])[..., 0].T + self.classify_bias
        return (gate @ self.score[..., None])[..., 0].T, logits


def fit_attention(
    bags: Sequence[Bag],
    sample: Tensor,
    task: Task,
    settings: TrainingSettings,
) -> tuple[AttentionHead, np.ndarray]:
    """`sample` holds patches of the bags, by which the features are standardised."""
    design = PAPER if settings.paper else DEFAULT
    centre, scale = centre_and_scale(sample.to(task.device), raw=settings.paper)

    def standardise(rows: np.ndarray) -> Tensor:
        return torch.from_numpy(rows).to(task.device).sub_(centre).div_(scale)

    def build(split: Split) -> AttentionNetwork:
        network = AttentionNetwork(len(centre), design.width)
        if not settings.paper:
            samples = equal_samples([bags[index] for index in split.train], FOCUS_ROWS)
            if focus := find_focus(list(map(standardise, samples)), task.positive[split.train]):
                network.start_from(focus)
        return network

    def inputs(chosen: np.ndarray, random: np.random.Generator | None) -> tuple[Tensor, Tensor]:
        rows = [
            bags[index].draw(design.bag_rows, random)
            if random
            else bags[index].first(VALIDATION_ROWS)
            for index in chosen
        ]
        sizes = torch.tensor([len(part) for part in rows], device=task.device)
        return standardise(np.concatenate(rows)), sizes

    schedule = replace(design.schedule, loss=settings.loss or design.schedule.loss)
    members, held_out = train_members(build, inputs, task, schedule, stage=STAGE)
    parts = zip(*(cast(AttentionNetwork, member).folded() for member in members), strict=True)
    embed, bias, *rest = map(torch.stack, parts)
    return AttentionHead(embed / scale, bias - embed / scale @ centre, *rest), held_out
