"""A bag: the patches of one patient's slides, read from wherever they are."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from core.features.store import CHUNK_ROWS

MEMORY_BYTES = 1_500_000_000
"""A cohort above this is read from its files at every step."""


class Source(Protocol):
    """One slide's features, in even order: any run of rows is a fair sample."""

    @property
    def count(self) -> int: ...

    def rows(self, start: int, stop: int) -> np.ndarray: ...


@dataclass(frozen=True, slots=True, eq=False)
class InMemory:
    features: np.ndarray

    @property
    def count(self) -> int:
        return len(self.features)

    def rows(self, start: int, stop: int) -> np.ndarray:
        return self.features[start:stop]


@dataclass(frozen=True, slots=True)
class Bag:
    sources: Sequence[Source]

    @property
    def count(self) -> int:
        return sum(source.count for source in self.sources)

    def first(self, size: int) -> np.ndarray:
        return np.concatenate([source.rows(0, part) for source, part in self._parts(size)])

    def draw(self, size: int, random: np.random.Generator) -> np.ndarray:
        """About `size` rows, each as likely as any other: one run from each slide."""
        runs = []
        for source, part in self._parts(size):
            start = int(random.integers(source.count)) if part < source.count else 0
            runs.append(source.rows(start, min(start + part, source.count)))
            if start + part > source.count:
                runs.append(source.rows(0, start + part - source.count))
        return np.concatenate(runs)

    def chunks(self) -> Iterator[np.ndarray]:
        for source in self.sources:
            for start in range(0, source.count, CHUNK_ROWS):
                yield source.rows(start, min(start + CHUNK_ROWS, source.count))

    def _parts(self, size: int) -> list[tuple[Source, int]]:
        total = max(self.count, size)
        return [(source, -(-source.count * size // total)) for source in self.sources]


def held_if_small(bags: Sequence[Bag]) -> Sequence[Bag]:
    if bags[0].first(1)[0].nbytes * sum(bag.count for bag in bags) > MEMORY_BYTES:
        return bags
    return [Bag([InMemory(s.rows(0, s.count)) for s in bag.sources]) for bag in bags]


def equal_quotas(available: np.ndarray, owners: np.ndarray, size: int) -> np.ndarray:
    """Patches to take from each slide: alike for each patient, and all from those who have few."""
    per_owner = np.bincount(owners, available)
    ascending = np.sort(per_owner)
    taken_before = np.cumsum(ascending) - ascending
    cap = ((size - taken_before) / np.arange(len(ascending), 0, -1)).max()
    part = np.minimum(1, cap / per_owner)[owners]
    return np.ceil(available * part - 1e-9).astype(int)


def equal_samples(bags: Sequence[Bag], size: int) -> list[np.ndarray]:
    """About `size` rows in all."""
    quotas = equal_quotas(np.array([bag.count for bag in bags]), np.arange(len(bags)), size)
    return [bag.first(quota) for bag, quota in zip(bags, quotas.tolist(), strict=True)]
