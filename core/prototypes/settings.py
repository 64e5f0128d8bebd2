"""Everything that decides which prototypes a sample gives, as one JSON-able value."""

from dataclasses import dataclass
from typing import Literal, Self

from core.errors import MorphoscopeError

MAX_PROTOTYPES = 50
"""Also where the mixture's stick-breaking stops."""


class DiscoveryError(MorphoscopeError):
    """Prototypes cannot be found in, or applied to, these features."""


@dataclass(frozen=True, slots=True)
class DiscoverySettings:
    prototypes: int | None = None
    """A fixed number of prototypes. None finds the number."""
    seed: int = 0
    vae: Literal["residual", "paper", "none"] = "residual"
    """Which network gives the latent; "none" clusters the standardised features."""
    latent_ratio: float | None = None
    """The latent's width as a part of the features'. None takes the network's own default."""
    mixture: Literal["consensus", "paper"] = "consensus"
    concentration: float = 0.05
    """The Dirichlet process's α: higher favours more components."""
    smoothing: float = 1.0
    """Before the knee is found, weights are blurred over this many ranks per unit of their SD."""

    def __post_init__(self) -> None:
        fixed, ratio = self.prototypes, self.latent_ratio
        for name, valid, wanted in (
            ("prototypes", fixed is None or 2 <= fixed <= MAX_PROTOTYPES, f"2 to {MAX_PROTOTYPES}"),
            ("seed", 0 <= self.seed < 2**63, "a whole number from 0 to 2^63 - 1"),
            ("vae", self.vae in ("residual", "paper", "none"), "residual, paper or none"),
            ("latent_ratio", ratio is None or 0 < ratio <= 1, "a number above 0, at most 1"),
            ("mixture", self.mixture in ("consensus", "paper"), "consensus or paper"),
            ("concentration", 0 < self.concentration <= 1e6, "a number above 0, at most 1e6"),
            ("smoothing", 0 <= self.smoothing <= 1e3, "0 to 1000"),
        ):
            if not valid:
                raise DiscoveryError(
                    f"The setting {name} cannot be {getattr(self, name)!r}. Use {wanted}."
                )

    @classmethod
    def paper(cls) -> Self:
        """The recipe of Danaei Mehr et al., which suits large cohorts only."""
        return cls(vae="paper", mixture="paper")
