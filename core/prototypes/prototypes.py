"""A fitted set of prototypes: all that is needed to label new patches."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from core.prototypes.settings import DiscoveryError

CHUNK_ROWS = 4096


@dataclass(frozen=True, slots=True, eq=False)
class Embedding:
    """Standardised features go through a linear shortcut, plus a ReLU network if there is one."""

    mean: Tensor
    scale: Tensor
    shortcut: Tensor
    """(latent, d)"""
    layers: tuple[tuple[Tensor, Tensor], ...] = ()
    """Weight and bias, with any batch normalisation folded in."""

    def __call__(self, features: Tensor) -> Tensor:
        """(n, d) on any device -> (n, latent) on this one's."""
        if features.ndim != 2 or features.shape[1] != len(self.mean):
            raise DiscoveryError(
                f"These prototypes need {len(self.mean)} features per patch, and were given an "
                f"array of shape {tuple(features.shape)}. Use the encoder they were found with."
            )
        return torch.cat([self._embed_chunk(chunk) for chunk in features.split(CHUNK_ROWS)])

    def _embed_chunk(self, features: Tensor) -> Tensor:
        standard = (features.float().to(self.mean.device) - self.mean) / self.scale
        latent = linear(standard, self.shortcut)
        if not self.layers:
            return latent
        hidden = standard
        for weight, bias in self.layers[:-1]:
            hidden = linear(hidden, weight, bias).relu()
        return latent + linear(hidden, *self.layers[-1])

    def times(self, factor: float) -> "Embedding":
        """With its output multiplied by `factor`."""
        last = tuple((weight * factor, bias * factor) for weight, bias in self.layers[-1:])
        return Embedding(self.mean, self.scale, self.shortcut * factor, self.layers[:-1] + last)


def closest(latents: Tensor, centres: Tensor) -> Tensor:
    """(n, latent), (K, latent) -> each row's closest centre (n,)."""
    return torch.addmm(centres.square().sum(1) / -2, latents, centres.T).max(1).indices


def nearest(latents: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's closest centre (n,) and its distance (n,)."""
    labels = closest(latents, centres)
    return labels, (latents - centres[labels]).norm(dim=1)


@dataclass(frozen=True, slots=True, eq=False)
class Prototypes:
    embedding: Embedding
    centres: Tensor
    """(K, latent), the commonest prototype first."""

    @property
    def count(self) -> int:
        return len(self.centres)

    def embed(self, features: Tensor) -> Tensor:
        """(n, d) -> (n, latent), on the prototypes' device."""
        return self.embedding(features)

    def assign(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(n, d) -> each patch's nearest prototype (n,), and its distance in the latent (n,)."""
        labels = np.empty(len(features), np.int64)
        distances = np.empty(len(features), np.float32)
        for start in range(0, len(features), CHUNK_ROWS):
            rows = slice(start, start + CHUNK_ROWS)
            latents = self.embed(torch.from_numpy(np.array(features[rows], np.float32)))
            label, distance = nearest(latents, self.centres)
            labels[rows], distances[rows] = label.cpu().numpy(), distance.cpu().numpy()
        return labels, distances

    def to(self, device: str) -> Self:
        """A copy on that device."""
        return self._from_tensors({name: part.to(device) for name, part in self._tensors().items()})

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {name: part.cpu().contiguous().numpy() for name, part in self._tensors().items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls._from_tensors({name: torch.tensor(array) for name, array in arrays.items()})

    def _tensors(self) -> dict[str, Tensor]:
        tensors = {
            "centres": self.centres,
            "mean": self.embedding.mean,
            "scale": self.embedding.scale,
            "shortcut": self.embedding.shortcut,
        }
        for index, (weight, bias) in enumerate(self.embedding.layers):
            tensors |= {f"weight.{index}": weight, f"bias.{index}": bias}
        return tensors

    @classmethod
    def _from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        depth = sum(name.startswith("weight.") for name in tensors)
        layers = tuple((tensors[f"weight.{i}"], tensors[f"bias.{i}"]) for i in range(depth))
        embedding = Embedding(tensors["mean"], tensors["scale"], tensors["shortcut"], layers)
        return cls(embedding, tensors["centres"])
