"""Everything that decides what a slide's features are, as one comparable value."""

import re
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from core.errors import MorphoscopeError
from core.files import digest

PATCH_PX = 224
PATCH_UM = 112.0
PATCH_UM_RANGE = (16.0, 4096.0)
IMPORTED = "imported"
LOCAL = "local:"
SCANNER, MACENKO = "scanner", "macenko"


@dataclass(frozen=True, slots=True)
class TissueSettings:
    drop_pen: bool = True
    fill_holes: bool = True
    """Count small enclosed spaces, such as fat cells and lumina, as tissue."""
    max_hole_mm2: float = 0.03
    """The largest space that is filled: a circle about 200 µm across."""
    min_piece_mm2: float = 0.01
    """Smaller pieces, under about 100 µm across, are debris."""
    min_share: float = 0.5
    """The part of a patch that must be tissue."""
    method: int = 2
    """Raised whenever detection changes, so that stored masks are not mistaken for new ones."""


@dataclass(frozen=True, slots=True)
class Recipe:
    encoder: str
    """A listed name, a hub id, or `local:NAME` or `uni=local:NAME` for files, wherever they lie."""
    revision: str
    """Names the exact weights: a hub commit, the digest of local files, or IMPORTED."""
    patch_um: float | None = PATCH_UM
    """Unknown only for imported features."""
    tissue: TissueSettings = field(default_factory=TissueSettings)
    colour: str = SCANNER
    """Stored pixel values, or MACENKO of them. A slide's ICC profile is for display only."""
    reject_blank: bool = False
    """Leave out patches with few edges."""
    dimensions: int | None = None
    """Of imported features, whose encoder is only a name."""

    @property
    def imported(self) -> bool:
        return self.revision == IMPORTED

    @property
    def local(self) -> bool:
        return not self.imported and bool(re.match(rf"([\w.-]+=)?{LOCAL}", self.encoder))

    @property
    def encoder_title(self) -> str:
        alias, _, name = self.encoder.partition(LOCAL)
        return (alias.removesuffix("=") or name) if self.local else self.encoder

    @property
    def title(self) -> str:
        size = f" at {self.patch_um:g} µm" if self.patch_um else ""
        if self.imported:
            return f"{self.encoder}{size}, imported, {self.dimensions} features"
        departures = {
            "pen kept": not self.tissue.drop_pen,
            "holes skipped": not self.tissue.fill_holes,
            "blank patches rejected": self.reject_blank,
            "Macenko": self.colour == MACENKO,
        }
        unusual = (words for words, holds in departures.items() if holds)
        return ", ".join([self.encoder_title + size, *unusual])

    @property
    def key(self) -> str:
        """Leaves out what is unset, so that a new option does not orphan stored features."""
        return digest({name: value for name, value in asdict(self).items() if value})

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        return cls(**{**fields, "tissue": TissueSettings(**fields["tissue"])})


def check_patch_um(patch_um: float | None) -> None:
    low, high = PATCH_UM_RANGE
    if patch_um is not None and not low <= patch_um <= high:
        raise MorphoscopeError(f"A patch of {patch_um:g} µm is no use. Give {low:g}–{high:g}.")
