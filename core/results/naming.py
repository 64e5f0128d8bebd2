"""What each of a model's prototypes is called, wherever it appears."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from core.results.identifiers import without_identifiers
from core.results.models import Model
from core.results.palette import prototype_colour, prototype_name
from core.results.travelling import read_copy
from core.study.descriptions import Description, amend, begin, newest
from core.study.pseudonyms import PseudonymousSlides
from core.study.study import Study

_BLANKS = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")


@dataclass(frozen=True, slots=True)
class Named:
    name: str
    colour: str
    description: str = ""
    artefact: bool = False


def descriptions_of(study: Study, model: Model) -> list[Description]:
    """For each prototype, the study's own, or else the one that came in the model's folder."""
    known = read_copy(model) | newest(study, model.prototype_set)
    if known and isinstance(study.slides, PseudonymousSlides):
        public = without_identifiers(study, known).items()
        known = {index: replace(one, author="", written_at="") for index, one in public}
    return [known.get(index, Description()) for index in range(len(model.shares))]


def one_line(text: str) -> str:
    """Also without the control characters that a terminal would obey."""
    return _BLANKS.sub(" ", text).strip()


def named(index: int, one: Description) -> Named:
    name = one_line(one.name) or prototype_name(index)
    return Named(name, one.colour or prototype_colour(index), one.description, one.artefact)


def named_prototypes(study: Study, model: Model) -> list[Named]:
    return [named(index, one) for index, one in enumerate(descriptions_of(study, model))]


def describe(
    study: Study,
    model: Model,
    index: int,
    changes: Mapping[str, Any],
    *,
    seen: Mapping[str, Collection[str]],
    author: str,
) -> Description:
    """What came with the model becomes the first version, so that it can be restored."""
    if brought := read_copy(model).get(index):
        begin(study, model.prototype_set, index, brought)
    return amend(study, model.prototype_set, index, changes, seen=seen, author=author)
