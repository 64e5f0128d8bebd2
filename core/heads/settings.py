"""What decides how a classifier is trained, as one JSON-able value. Imports nothing heavy."""

from dataclasses import dataclass
from enum import StrEnum


class HeadChoice(StrEnum):
    auto = "auto"
    linear = "linear"
    attention = "attention"
    prototype = "prototype"


class Preset(StrEnum):
    default = "default"
    paper = "paper"


class Loss(StrEnum):
    cross_entropy = "cross-entropy"
    weighted = "weighted"
    focal = "focal"


HEADS = (HeadChoice.linear, HeadChoice.attention, HeadChoice.prototype)


@dataclass(frozen=True, slots=True)
class TrainingSettings:
    head: str = HeadChoice.auto
    preset: str = Preset.default
    loss: str | None = None
    """None leaves each head its own."""
    seed: int = 0
    folds: int = 5
    prototypes: int | None = None
    """How many to find, if any are to be found. None finds the number."""

    @property
    def heads(self) -> list[str]:
        return [head.value for head in HEADS if self.head in (HeadChoice.auto, head)]

    @property
    def paper(self) -> bool:
        return self.preset == Preset.paper
