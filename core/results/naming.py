"""What each of a model's prototypes is called, wherever it appears."""

from dataclasses import dataclass

from core.results.models import Model
from core.results.palette import prototype_colour, prototype_name
from core.study.study import Study


@dataclass(frozen=True, slots=True)
class Named:
    name: str
    colour: str
    description: str = ""
    artefact: bool = False


def named_prototypes(study: Study, model: Model) -> list[Named]:
    return [Named(prototype_name(i), prototype_colour(i)) for i in range(len(model.shares))]
