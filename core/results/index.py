"""A compact copy of each patch's place among the prototypes, for galleries and for searching.

It belongs to a set of prototypes, so models that share one share it.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from core.files import publishing, require_format
from core.results.models import Model
from core.study.slides import Slide
from core.study.study import Study

FORMAT = 1
UNIT = 127


@dataclass(frozen=True, slots=True, eq=False)
class PatchIndex:
    """A row per patch, in even order."""

    xy: np.ndarray
    prototype: np.ndarray
    distance: np.ndarray
    """To its prototype."""
    margin: np.ndarray
    """How much further the next prototype is, as a part of that distance: near 0 is borderline."""
    direction: np.ndarray
    """int8 of length UNIT: its latent, seen from the middle of the prototypes."""
    length: np.ndarray
    side_px: int
    complete: bool
    """False for a sample of the slide."""


_ARRAYS = PatchIndex.__slots__[:-2]


def _path(study: Study, model: Model, slide: Slide) -> str:
    """Text, since a search opens thousands of small files and pathlib would slow it."""
    return f"{study.folder}/index/{model.prototype_set}/{slide.result_key}.safetensors"


def _read(path: str, names: Iterable[str]) -> dict[str, Any] | None:
    """The file's facts, and the named arrays."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            facts = json.loads(file.metadata()["facts"])
            if (found := facts.pop("format")) != FORMAT:
                require_format(Path(path), found=found, known=FORMAT)
            return facts | {name: file.get_tensor(name) for name in names}
    except (FileNotFoundError, safetensors.SafetensorError):
        return None


def write_index(study: Study, model: Model, slide: Slide, index: PatchIndex) -> None:
    arrays = {name: getattr(index, name) for name in _ARRAYS}
    facts = json.dumps({"format": FORMAT, "side_px": index.side_px, "complete": index.complete})
    with publishing(Path(_path(study, model, slide))) as draft:
        draft.write_bytes(safetensors.numpy.save(arrays, {"facts": facts}))


def read_index(study: Study, model: Model, slide: Slide) -> PatchIndex | None:
    """None until the slide is sampled or analysed, and for one without positions."""
    fields = _read(_path(study, model, slide), _ARRAYS)
    return PatchIndex(**fields) if fields else None


def is_indexed(study: Study, model: Model, slide: Slide) -> bool:
    """Whether all of the slide is."""
    facts = _read(_path(study, model, slide), ())
    return bool(facts and facts["complete"])


def each_directions(
    study: Study, model: Model, slides: Iterable[Slide]
) -> Iterator[tuple[Slide, np.ndarray]]:
    """All that a search needs."""
    for slide in slides:
        if fields := _read(_path(study, model, slide), ["direction"]):
            yield slide, fields["direction"]
