"""Leaving out the patches of prototypes that somebody marked as artefact."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from core.features.bags import Bag, only
from core.prototypes.arrays import under_prefix, with_prefix
from core.prototypes.prototypes import Prototypes

_PREFIX = "screen."


@dataclass(frozen=True, slots=True, eq=False)
class Screen:
    """It has its own copy of the prototypes that were judged, so a model may find new ones."""

    prototypes: Prototypes
    artefacts: np.ndarray
    earlier: "Screen | None" = None
    """Marks on prototypes that were since replaced."""

    def passes(self, features: np.ndarray) -> np.ndarray:
        clean = ~np.isin(self.prototypes.assign(features)[0], self.artefacts)
        return clean & self.earlier.passes(features) if self.earlier else clean

    def cleaned(self, bag: Bag) -> Bag:
        masks = (np.concatenate(list(map(self.passes, Bag([one]).chunks()))) for one in bag.sources)
        return Bag(
            [part for one, mask in zip(bag.sources, masks, strict=True) for part in only(one, mask)]
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {**self.prototypes.to_arrays(), "artefacts": self.artefacts}
        arrays |= self.earlier.to_arrays() if self.earlier else {}
        return with_prefix(_PREFIX, arrays)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], device: str) -> Self | None:
        own = under_prefix(_PREFIX, arrays)
        if "artefacts" not in own:
            return None
        prototypes = Prototypes.from_arrays(own).to(device)
        return cls(prototypes, own["artefacts"], cls.from_arrays(own, device))
