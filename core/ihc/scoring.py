"""What counts as positive on an IHC section. A study remembers it for each section."""

from dataclasses import asdict, dataclass
from enum import StrEnum

from core.errors import MorphoscopeError
from core.study.slides import Slide
from core.study.study import Study

THRESHOLDS = (0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8)
"""Optical densities, to base 10."""


class Chromogen(StrEnum):
    dab = "DAB"
    red = "red"


@dataclass(frozen=True, slots=True)
class Scoring:
    chromogen: Chromogen = Chromogen.dab
    threshold: float = 0.2


def parse_scoring(chromogen: str, threshold: str | float) -> Scoring:
    try:
        return Scoring(Chromogen(chromogen), THRESHOLDS[THRESHOLDS.index(float(threshold))])
    except ValueError:
        raise MorphoscopeError(
            f"That chromogen or stain threshold is not measured. Choose {' or '.join(Chromogen)}, "
            f"and one of {', '.join(map(str, THRESHOLDS))}."
        ) from None


def scoring_of(study: Study, section: Slide) -> Scoring:
    kept = study.setting(f"scoring {section.id}")
    return parse_scoring(**kept) if kept else Scoring()


def keep_scoring(study: Study, section: Slide, scoring: Scoring) -> None:
    study.set(f"scoring {section.id}", asdict(scoring))
