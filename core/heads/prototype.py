"""The head of Danaei Mehr et al.: a small network for each prototype's share, mean and variance."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from core.heads.loop import Network, Schedule, Task, train_members
from core.heads.settings import Loss, TrainingSettings
from core.prototypes.summary import SummaryAccumulator

STAGE = "Training the prototype head"
OWN_PART = 0.3
"""How fast a prototype's own weights move, against the shared ones."""
VARIANCE_PART = 0.3
"""The size of the standardised variances, against the means, which are less noisy."""


@dataclass(frozen=True, slots=True)
class Design:
    width: int
    dropout: float
    pooled: bool
    """The networks share most of their weights, and each term is weighed by its share."""
    schedule: Schedule


DEFAULT = Design(
    32, 0.25, True, Schedule(12, 32, 5e-3, 0.01, Loss.cross_entropy, True, min_steps=120)
)
PAPER = Design(
    128, 0.1, False, Schedule(200, 32, 1e-4, 1e-5, Loss.cross_entropy, False, patience=30)
)


def summarise(latents: Tensor, centres: Tensor, *, weight: float = 1) -> Tensor:
    """(n, latent) -> (K, 1 + 2 latent). Each patch counts `weight` times."""
    accumulator = SummaryAccumulator(centres)
    for chunk in latents.split(16_384):
        accumulator.add(chunk, weight=weight)
    summary = accumulator.summary()
    return torch.cat([summary.pi[:, None], summary.mu, summary.sigma], dim=1).float()


def _terms(inputs: Tensor, embed: Tensor, bias: Tensor, classify: Tensor, dropout: float) -> Tensor:
    hidden = (torch.einsum("bki,khi->bkh", inputs, embed) + bias).relu()
    return (nn.functional.dropout(hidden, dropout) * classify).sum(2)


class PrototypeNetwork(Network):
    def __init__(self, prototypes: int, inputs: int, design: Design) -> None:
        super().__init__()
        self.design = design

        def uniform(bound: float, count: int, *shape: int) -> nn.Parameter:
            return nn.Parameter((2 * torch.rand(count, *shape) - 1) * bound)

        width, own = design.width, not design.pooled
        self.embed = uniform(own * inputs**-0.5, prototypes, width, inputs)
        self.embed_bias = uniform(inputs**-0.5, prototypes, width)
        self.classify = uniform(own * (prototypes * width) ** -0.5, prototypes, width)
        self.shared_embed = uniform(inputs**-0.5, 1, width, inputs)
        self.shared_classify = uniform(width**-0.5, 1, width)

    def layers(self) -> tuple[Tensor, Tensor, Tensor]:
        if not self.design.pooled:
            return self.embed, self.embed_bias, self.classify
        embed = self.shared_embed + OWN_PART * self.embed
        return embed, self.embed_bias, self.shared_classify + OWN_PART * self.classify

    def forward(self, inputs: Tensor, gates: Tensor) -> Tensor:
        return (gates * _terms(inputs, *self.layers(), self.design.dropout * self.training)).sum(1)


@dataclass(frozen=True, slots=True, eq=False)
class PrototypeHead:
    """The members stand side by side as one wide network, which averages their logits."""

    embed: Tensor
    embed_bias: Tensor
    classify: Tensor
    gate_power: Tensor
    """1 if each term is multiplied by its prototype's share, else 0."""

    def terms(self, summaries: Tensor) -> Tensor:
        """(bags, K, 1 + 2 latent) -> (bags, K), which sum to each bag's logit."""
        summaries = summaries.to(self.embed.device)
        gates = summaries[..., 0] ** self.gate_power
        return gates * _terms(summaries, self.embed, self.embed_bias, self.classify, 0)


def fit_prototype(
    summaries: Tensor, task: Task, settings: TrainingSettings
) -> tuple[PrototypeHead, np.ndarray]:
    design = PAPER if settings.paper else DEFAULT
    summaries = summaries.to(task.device)
    power = summaries.new_tensor(float(design.pooled))
    gates = summaries[..., 0] ** power
    centre, scale = torch.zeros_like(summaries[0]), torch.ones_like(summaries[0, 0])
    if design.pooled:
        centre, scale = _shared_units(summaries)
    standard = (summaries - centre) / scale
    schedule = replace(design.schedule, loss=settings.loss or design.schedule.loss)
    members, held_out = train_members(
        lambda _: PrototypeNetwork(len(centre), centre.shape[1], design),
        lambda chosen, _: (standard[chosen], gates[chosen]),
        task,
        schedule,
        stage=STAGE,
    )
    layers = zip(*(cast(PrototypeNetwork, member).layers() for member in members), strict=True)
    embed, bias, classify = (torch.cat(parts, dim=1).detach() for parts in layers)
    bias = bias - (embed / scale * centre[:, None]).sum(2)
    return PrototypeHead(embed / scale, bias, classify / len(members), power), held_out


def _shared_units(summaries: Tensor) -> tuple[Tensor, Tensor]:
    """One centre and scale for all prototypes, by share: a rare one's mean is mostly noise."""
    weights = summaries[..., :1] / len(summaries)
    centre = (weights * summaries).sum((0, 1))
    scale = (weights * (summaries - centre).square()).sum((0, 1)).sqrt().clamp_min(1e-3)
    variances = slice(1 + len(centre) // 2, None)
    scale[variances] /= VARIANCE_PART
    return centre.expand_as(summaries[0]), scale
