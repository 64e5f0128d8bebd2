"""A compact copy of each patch's place among the prototypes, for galleries and for searching.

It belongs to a set of prototypes, so models that share one share it.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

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


def _folder(study: Study, model: Model) -> Path:
    return study.folder / "index" / model.prototype_set


def _path(study: Study, model: Model, slide: Slide) -> Path:
    return _folder(study, model) / f"{slide.result_key}.safetensors"


def write_index(study: Study, model: Model, slide: Slide, index: PatchIndex) -> None:
    arrays = {name: getattr(index, name) for name in PatchIndex.__slots__[:-2]}
    facts = json.dumps({"format": FORMAT, "side_px": index.side_px, "complete": index.complete})
    with publishing(_path(study, model, slide)) as draft:
        safetensors.numpy.save_file(arrays, draft, {"facts": facts})


def read_index(study: Study, model: Model, slide: Slide) -> PatchIndex | None:
    """None until the slide is sampled or analysed, and for one without positions."""
    path = _path(study, model, slide)
    try:
        with safetensors.safe_open(path, "numpy") as file:
            facts = json.loads(file.metadata()["facts"])
            require_format(path, found=facts.pop("format"), known=FORMAT)
            return PatchIndex(
                **{name: file.get_tensor(name) for name in file.offset_keys()}, **facts
            )
    except (FileNotFoundError, safetensors.SafetensorError):
        return None


def each_directions(
    study: Study, model: Model, slides: Iterable[Slide]
) -> Iterator[tuple[Slide, np.ndarray]]:
    """All that a search needs. With thousands of small files, every step of opening one counts."""
    folder = str(_folder(study, model))
    for slide in slides:
        try:
            with safetensors.safe_open(f"{folder}/{slide.result_key}.safetensors", "numpy") as file:
                yield slide, file.get_tensor("direction")
        except (FileNotFoundError, safetensors.SafetensorError):
            continue
