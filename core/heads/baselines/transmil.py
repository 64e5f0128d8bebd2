"""TransMIL (Shao et al. 2021): two layers of self-attention between a bag's patches.

The linear layers take the tokens of several bags end to end. What mixes tokens takes a bag at a
time, so there is no padding to mask.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad, scaled_dot_product_attention

from core.heads.loop import Network

WIDTH = 512
HEADS = 8
LANDMARKS = 256
INVERSE_STEPS = 6
NEIGHBOURS = 16
"""On each side of a token, in the convolution of the values."""


def pseudo_inverse(matrix: Tensor, steps: int = INVERSE_STEPS) -> Tensor:
    """Of (heads, m, m), by Razavi's iteration."""
    norms = matrix.abs().sum(-1).amax(-1) * matrix.abs().sum(-2).amax(-1)
    inverse = matrix.mT / norms[:, None, None]
    eye = torch.eye(matrix.shape[-1], device=matrix.device)
    for _ in range(steps):
        product = matrix @ inverse
        inverse = inverse @ (13 * eye - product @ (15 * eye - product @ (7 * eye - product))) / 4
    return inverse


def exact(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Each is (heads, tokens, width)."""
    return scaled_dot_product_attention(query[None], key[None], value[None])[0]


def attend(query: Tensor, key: Tensor, value: Tensor, landmarks: int = LANDMARKS) -> Tensor:
    """Nyström's approximation of `exact`, whose time and memory are linear in the tokens."""
    count = key.shape[1]
    if count <= landmarks:
        return exact(query, key, value)
    # Segments differ by a token at most, so that no zeros need be added to even them.
    segment = torch.arange(count, device=key.device) * landmarks // count
    means = (torch.arange(landmarks, device=key.device)[:, None] == segment).to(key.dtype)
    means /= means.sum(1, keepdim=True)
    queries, keys = means @ query, means @ key
    between = (queries @ keys.mT / key.shape[2] ** 0.5).softmax(2)
    return exact(query, keys, pseudo_inverse(between) @ exact(queries, key, value))


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.project = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.nearby = nn.Conv2d(
            HEADS, HEADS, (2 * NEIGHBOURS + 1, 1), padding="same", groups=HEADS, bias=False
        )
        self.output = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Dropout(0.1))

    def forward(self, tokens: Tensor, counts: list[int]) -> Tensor:
        """(tokens, WIDTH) of bags end to end -> the same."""
        mixed = []
        for bag in self.project(self.norm(tokens)).split(counts):
            query, key, value = bag.view(len(bag), 3, HEADS, -1).permute(1, 2, 0, 3)
            heads = attend(query, key, value) + self._convolved(value)
            mixed.append(heads.transpose(0, 1).flatten(1))
        return tokens + self.output(torch.cat(mixed))

    def class_tokens(self, tokens: Tensor, counts: list[int]) -> Tensor:
        """(bags, WIDTH): what `forward` makes of each bag's first token, with exact attention.

        With one query, the keys' and values' weights can be applied to it and to the pooled tokens,
        not to every token, which halves the cost of the whole network.
        """
        query, key, value = self.project.weight.view(3, HEADS, -1, WIDTH)
        bags = self.norm(tokens).split(counts)
        firsts = torch.stack([bag[0] for bag in bags])
        probes = (firsts @ query.mT @ key / key.shape[1] ** 0.5).unbind(1)
        following = self.nearby.weight[:, 0, NEIGHBOURS:, 0]
        pooled = [
            ((probe @ bag.T).softmax(1) + pad(following, (0, len(bag) - NEIGHBOURS - 1))) @ bag
            for probe, bag in zip(probes, bags, strict=True)
        ]
        mixed = (torch.stack(pooled, dim=1) @ value.mT).transpose(0, 1).flatten(1)
        return tokens[[sum(counts[:bag]) for bag in range(len(counts))]] + self.output(mixed)

    def _convolved(self, value: Tensor) -> Tensor:
        if (count := value.shape[1]) > LANDMARKS:
            return self.nearby(value[None])[0]
        # For few tokens, a product with the banded matrix is far quicker.
        taps = pad(self.nearby.weight[:, 0, :, 0], (count - 1 - NEIGHBOURS,) * 2)
        return taps.unfold(1, count, 1).flip(1) @ value


class Positions(nn.Module):
    """The paper's PPEG: convolutions over the patches' tokens, laid out in a square."""

    def __init__(self) -> None:
        super().__init__()
        self.wide, self.middle, self.narrow = (
            nn.Conv2d(WIDTH, WIDTH, side, padding="same", groups=WIDTH) for side in (7, 5, 3)
        )

    def forward(self, tokens: Tensor, counts: list[int]) -> Tensor:
        # The sum of the three convolutions is one convolution.
        weight = self.wide.weight + pad(self.middle.weight, [1] * 4)
        weight = weight + pad(self.narrow.weight, [2] * 4)
        bias = sum(layer.get_parameter("bias") for layer in self.children())
        parts = []
        for first, patches in (bag.split([1, len(bag) - 1]) for bag in tokens.split(counts)):
            square = patches.view(1, math.isqrt(len(patches)), -1, WIDTH).permute(0, 3, 1, 2)
            around = conv2d(square, weight, padding=3, groups=WIDTH)
            parts += [first, patches + around.permute(0, 2, 3, 1).flatten(0, 2) + bias]
        return torch.cat(parts)


class TransMil(Network):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(features, WIDTH), nn.ReLU(True))
        self.class_token = nn.Parameter(torch.randn(1, WIDTH))
        self.first, self.positions, self.second = Block(), Positions(), Block()
        self.classify = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 1))

    def forward(self, rows: Tensor, sizes: Tensor) -> Tensor:
        parts, counts = [], []
        for bag in self.embed(rows).split(sizes.tolist()):
            square = math.ceil(math.sqrt(len(bag))) ** 2
            parts += [self.class_token, bag, bag[: square - len(bag)]]
            counts.append(1 + square)
        tokens = self.positions(self.first(torch.cat(parts), counts), counts)
        return self.classify(self.second.class_tokens(tokens, counts))[:, 0]
