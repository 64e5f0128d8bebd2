"""The head of Danaei Mehr et al.: a small network for each prototype's share, mean and variance."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from core.heads.loop import Schedule, Task, centre_and_scale, train_members
from core.heads.settings import Loss, TrainingSettings
from core.prototypes.summary import SummaryAccumulator

STAGE = "Training the prototype head"


@dataclass(frozen=True, slots=True)
class Design:
    width: int
    dropout: float
    schedule: Schedule


DEFAULT = Design(32, 0.5, Schedule(12, 32, 1e-3, 0.01, Loss.cross_entropy, True, min_steps=120))
PAPER = Design(128, 0.1, Schedule(200, 32, 1e-4, 1e-5, Loss.cross_entropy, False, patience=30))


def summarise(latents: Tensor, centres: Tensor, *, weight: float = 1) -> Tensor:
    """(n, latent) -> (K, 1 + 2 latent). Each patch counts `weight` times."""
    accumulator = SummaryAccumulator(centres)
    for chunk in latents.split(16_384):
        accumulator.add(chunk, weight=weight)
    summary = accumulator.summary()
    return torch.cat([summary.pi[:, None], summary.mu, summary.sigma], dim=1).float()


def _terms(summaries: Tensor, embed: Tensor, bias: Tensor, classify: Tensor, drop: float) -> Tensor:
    hidden = (torch.einsum("bki,khi->bkh", summaries, embed) + bias).relu()
    return (nn.functional.dropout(hidden, drop) * classify).sum(2)


class PrototypeNetwork(nn.Module):
    def __init__(self, prototypes: int, inputs: int, design: Design) -> None:
        super().__init__()

        def uniform(fan_in: int, *shape: int) -> nn.Parameter:
            return nn.Parameter((2 * torch.rand(prototypes, *shape) - 1) / fan_in**0.5)

        self.embed = uniform(inputs, design.width, inputs)
        self.embed_bias = uniform(inputs, design.width)
        self.classify = uniform(prototypes * design.width, design.width)
        self.dropout = design.dropout

    def forward(self, summaries: Tensor) -> Tensor:
        layers = (self.embed, self.embed_bias, self.classify)
        return _terms(summaries, *layers, self.dropout * self.training).sum(1)


@dataclass(frozen=True, slots=True, eq=False)
class PrototypeHead:
    """The members stand side by side as one wide network, which averages their logits."""

    embed: Tensor
    embed_bias: Tensor
    classify: Tensor

    def terms(self, summaries: Tensor) -> Tensor:
        """(bags, K, 1 + 2 latent) -> (bags, K), which sum to each bag's logit."""
        return _terms(
            summaries.to(self.embed.device), self.embed, self.embed_bias, self.classify, 0
        )


def fit_prototype(
    summaries: Tensor, task: Task, settings: TrainingSettings
) -> tuple[PrototypeHead, np.ndarray]:
    design = PAPER if settings.paper else DEFAULT
    summaries = summaries.to(task.device)
    centre, scale = centre_and_scale(summaries, raw=settings.paper)
    standard = (summaries - centre) / scale
    schedule = replace(design.schedule, loss=settings.loss or design.schedule.loss)
    trained, held_out = train_members(
        lambda _: PrototypeNetwork(len(centre), centre.shape[1], design),
        lambda chosen, _: (standard[chosen],),
        task,
        schedule,
        stage=STAGE,
    )
    members = cast(list[PrototypeNetwork], trained)
    embed = torch.cat([member.embed.detach() for member in members], dim=1) / scale[:, None]
    bias = torch.cat([member.embed_bias.detach() for member in members], dim=1)
    classify = torch.cat([member.classify.detach() for member in members], dim=1) / len(members)
    return PrototypeHead(embed, bias - (embed * centre[:, None]).sum(2), classify), held_out
