"""CLAM-SB, DTFD-MIL and ACMIL, which all pool a bag by gated attention.

Each takes the rows of several bags end to end, with the bags' sizes. Only the attention scores are
spread out to one line per bag and masked, so no layer works on padding. One logit stands for the
papers' softmax over two classes.
"""

from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, softplus

from core.heads.loop import Criterion, Network

CLAM_INSTANCES = 8
CLAM_BAG_WEIGHT = 0.7
PSEUDO_BAGS = 4
BRANCHES = 5
TOP_PATCHES = 10
MASKED_PART = 0.6


class GatedAttention(nn.Module):
    def __init__(self, width: int, inner: int, branches: int = 1, dropout: float = 0) -> None:
        super().__init__()
        self.value, self.gate = nn.Linear(width, inner), nn.Linear(width, inner)
        # Dropping from each factor of a product is dropping once from the product.
        self.dropout = nn.Dropout(1 - (1 - dropout) ** 2)
        self.score = nn.Linear(inner, branches)

    def forward(self, hidden: Tensor) -> Tensor:
        """(rows, width) -> (branches, rows), before the softmax."""
        return self.score(self.dropout(self.value(hidden).tanh_() * self.gate(hidden).sigmoid_())).T


def membership(sizes: Tensor) -> Tensor:
    """(bags,) -> (bags, rows), true where the row is the bag's."""
    return torch.arange(len(sizes), device=sizes.device)[:, None] == torch.repeat_interleave(sizes)


def within(scores: Tensor, member: Tensor) -> Tensor:
    """Scores that a softmax or a ranking over the last axis finds only where `member` holds."""
    return torch.where(member, scores, torch.finfo(scores.dtype).min)


class Clam(Network):
    """Lu et al. 2021. The most and least attended patches must also be told apart."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(features, 512), nn.ReLU(True), nn.Dropout(0.25))
        self.attend = GatedAttention(512, 256, dropout=0.25)
        self.classify = nn.Linear(512, 1)
        self.instances = nn.Linear(512, 2)
        """One classifier of patches for each class of bag."""

    def forward(self, rows: Tensor, sizes: Tensor) -> Tensor:
        return self._parts(rows, sizes)[0]

    def losses(self, inputs: tuple[Tensor, ...], positive: Tensor, criterion: Criterion) -> Tensor:
        logits, scores, hidden = self._parts(*inputs)
        instance = instance_losses(scores, self.instances(hidden).T[positive.long()], inputs[1])
        return CLAM_BAG_WEIGHT * criterion(logits) + (1 - CLAM_BAG_WEIGHT) * instance

    def _parts(self, rows: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        hidden = self.embed(rows)
        scores = self.attend(hidden)[0]
        pooled = within(scores, membership(sizes)).softmax(1) @ hidden
        return self.classify(pooled)[:, 0], scores, hidden


def instance_losses(scores: Tensor, logits: Tensor, sizes: Tensor) -> Tensor:
    """(rows,), (bags, rows), (bags,) -> (bags,). A small bag is split in its two halves."""
    member, count = membership(sizes), min(CLAM_INSTANCES, len(scores))
    most, least = (within(sign * scores, member).topk(count).indices for sign in (1, -1))
    used = torch.arange(count, device=sizes.device) < sizes[:, None] // 2
    losses = softplus(-logits.gather(1, most)) + softplus(logits.gather(1, least))
    return (losses * used).sum(1) / (2 * used.sum(1)).clamp_min(1)


class Dtfd(Network):
    """Zhang et al. 2022. A second tier pools what the first made of each pseudo-bag."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(features, 512, bias=False), nn.ReLU(True))
        self.attend, self.classify = GatedAttention(512, 128), nn.Linear(512, 1)
        self.attend_again, self.classify_again = GatedAttention(512, 128), nn.Linear(512, 1)

    def forward(self, rows: Tensor, sizes: Tensor) -> Tensor:
        return self._tiers(rows, sizes)[0]

    def losses(self, inputs: tuple[Tensor, ...], positive: Tensor, criterion: Criterion) -> Tensor:
        second, first, filled = self._tiers(*inputs)
        return criterion(second) + (criterion(first) * filled).sum(0) / filled.sum(0)

    def _tiers(self, rows: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        member, hidden = pseudo_bags(sizes, fixed=not self.training), self.embed(rows)
        pooled = within(self.attend(hidden), member).softmax(2) @ hidden
        # The second tier's loss leaves the first alone.
        distilled, filled = pooled.detach(), member.any(2)
        scores = self.attend_again(distilled.flatten(0, 1)).view_as(filled)
        whole = (within(scores, filled).softmax(0)[..., None] * distilled).sum(0)
        return self.classify_again(whole)[:, 0], self.classify(pooled)[..., 0], filled


def pseudo_bags(sizes: Tensor, *, fixed: bool) -> Tensor:
    """(bags,) -> (PSEUDO_BAGS, bags, rows). A bag of fewer rows leaves some of them empty."""
    shuffle = _fixed_order if fixed else torch.randperm
    dealt = torch.cat([shuffle(size) for size in sizes.tolist()]) % PSEUDO_BAGS
    hands = torch.arange(PSEUDO_BAGS)[:, None, None] == dealt
    return hands.to(sizes.device) & membership(sizes)


@lru_cache(maxsize=256)
def _fixed_order(size: int) -> Tensor:
    return torch.randperm(size, generator=torch.Generator().manual_seed(0))


class Acmil(Network):
    """Zhang et al. 2024. Branches are pushed apart, and kept from leaning on their top patches."""

    def __init__(self, features: int) -> None:
        super().__init__()
        width = min(max(features // 2, 128), 512)
        self.embed = nn.Sequential(nn.Linear(features, width, bias=False), nn.ReLU(True))
        self.attend = GatedAttention(width, 128, BRANCHES)
        self.classify_branches = nn.Linear(width, BRANCHES)
        self.classify = nn.Linear(width, 1)

    def forward(self, rows: Tensor, sizes: Tensor) -> Tensor:
        return self.classify(self._pooled(rows, sizes)[0].mean(1))[:, 0]

    def losses(self, inputs: tuple[Tensor, ...], positive: Tensor, criterion: Criterion) -> Tensor:
        pooled, attention = self._pooled(*inputs)
        branches = self.classify_branches(pooled).diagonal(dim1=1, dim2=2).T
        whole = self.classify(pooled.mean(1))[:, 0]
        return criterion(whole) + criterion(branches).mean(0) + likeness(attention)

    def _pooled(self, rows: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.embed(rows)
        scores = within(self.attend(hidden), membership(sizes)[:, None])
        attention = (mask_top(scores, sizes) if self.training else scores).softmax(2)
        return attention @ hidden, attention


def mask_top(scores: Tensor, sizes: Tensor) -> Tensor:
    """(bags, branches, rows), less a random part of each branch's highest. Some always stay."""
    top = scores.topk(min(TOP_PATCHES, scores.shape[2])).indices
    counts = sizes.clamp_max(TOP_PATCHES)[:, None, None]
    beyond = torch.arange(top.shape[2], device=sizes.device) >= counts
    turn = (torch.rand(top.shape, device=sizes.device) + beyond).argsort(2).argsort(2)
    kept = turn >= (counts * MASKED_PART).long()
    return within(scores, torch.ones_like(scores, dtype=torch.bool).scatter(2, top, kept))


def likeness(attention: Tensor) -> Tensor:
    """(bags, branches, rows) -> (bags,): the mean cosine between two branches."""
    unit, branches = normalize(attention, dim=2), attention.shape[1]
    return (unit @ unit.mT).triu(1).sum((1, 2)) / (branches * (branches - 1) / 2)
