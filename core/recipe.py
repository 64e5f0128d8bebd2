"""Everything that decides what a slide's features are, as one comparable value."""

from dataclasses import asdict, dataclass, field
from typing import Any, Self

from core.files import digest

PATCH_PX = 224
PATCH_UM = 112.0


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
    revision: str
    """Names the exact weights: a hub commit, or the digest of local files."""
    patch_um: float = PATCH_UM
    tissue: TissueSettings = field(default_factory=TissueSettings)
    colour: str = "scanner"
    """The encoder sees stored pixel values; a slide's ICC profile is for display only."""

    @property
    def key(self) -> str:
        return digest(asdict(self))

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        return cls(**{**fields, "tissue": TissueSettings(**fields["tissue"])})
