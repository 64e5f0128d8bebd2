"""What a model's folder carries beside its numbers: descriptions and, if asked, example patches.

The folder may be a stranger's, so all that is read from it is checked.
"""

import json
import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Annotated

import numpy as np
import safetensors.numpy
from pydantic import AfterValidator, BaseModel, Field, ValidationError

from core.errors import MorphoscopeError
from core.files import publishing, require_format
from core.results.identifiers import without_identifiers
from core.results.models import Model, Models
from core.results.palette import COLOUR_PATTERN
from core.study.descriptions import MAX_DESCRIPTION, MAX_NAME, Description, newest
from core.study.study import Study

DESCRIPTIONS = "descriptions.json"
EXAMPLES = "examples.safetensors"
FORMAT = 1
MAX_EXAMPLES = 10
MAX_FILE_BYTES = 50_000_000

_copying = threading.Lock()


def _colour_or_default(text: str) -> str:
    return text if re.fullmatch(COLOUR_PATTERN, text) else ""


class _Entry(BaseModel):
    name: str = Field("", max_length=MAX_NAME)
    colour: Annotated[str, AfterValidator(_colour_or_default)] = ""
    description: str = Field("", max_length=MAX_DESCRIPTION)
    artefact: bool = False
    author: str = Field("", max_length=500)
    written_at: str = Field("", max_length=40)


class _Copy(BaseModel):
    format: int = Field(default=FORMAT, le=FORMAT)
    prototype_set: str
    prototypes: list[_Entry | None]


@lru_cache(maxsize=256)
def _parse(path: Path, *_stamp: int) -> _Copy | None:
    try:
        return _Copy.model_validate_json(path.read_bytes())
    except ValidationError:
        return None


def _read(model: Model) -> _Copy | None:
    path = model.folder / DESCRIPTIONS
    with suppress(OSError):
        facts = path.stat()
        if 0 < facts.st_size <= MAX_FILE_BYTES:
            copy = _parse(path, facts.st_mtime_ns, facts.st_size, facts.st_ino)
            if copy and copy.prototype_set == model.prototype_set:
                return copy if len(copy.prototypes) == len(model.shares) else None
    return None


def read_copy(model: Model) -> dict[int, Description]:
    """Nothing from a copy that is damaged or belongs to other prototypes."""
    entries = copy.prototypes if (copy := _read(model)) else []
    return {index: Description(**vars(one)) for index, one in enumerate(entries) if one}


def is_unusable(model: Model) -> bool:
    return _read(model) is None and (model.folder / DESCRIPTIONS).exists()


def _is_newer(model: Model) -> bool:
    path = model.folder / DESCRIPTIONS
    with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
        if 0 < path.stat().st_size <= MAX_FILE_BYTES:
            return json.loads(path.read_bytes())["format"] > FORMAT
    return False


def keep_copies(study: Study, model: Model) -> bool:
    """Updates every revision with these prototypes. False if `model`'s could not be written."""
    others = Models(model.folder.parents[1]).all()[0]
    revisions = [one for one in others if one.prototype_set == model.prototype_set]
    with _copying:
        known: dict[int, Description] = {}
        for revision in (*revisions, model):
            known |= read_copy(revision)
        if not (known := known | newest(study, model.prototype_set)):
            return True
        known = without_identifiers(study, known)
        entries = [
            _Entry.model_validate(known[index], from_attributes=True) if index in known else None
            for index in range(len(model.shares))
        ]
        copy = _Copy(prototype_set=model.prototype_set, prototypes=entries)
        for revision in (one for one in revisions if _read(one) != copy and not _is_newer(one)):
            path = revision.folder / DESCRIPTIONS
            with suppress(OSError):
                # It may be somebody's only copy.
                if is_unusable(revision):
                    path.replace(path.with_suffix(f".unusable-{path.stat().st_mtime_ns}"))
                with publishing(path) as draft:
                    draft.write_text(copy.model_dump_json(indent=2), "utf-8")
        return _read(model) == copy


def read_examples(model: Model) -> list[list[bytes]]:
    """Each prototype's JPEG pictures, if somebody put them in."""
    path, examples = model.folder / EXAMPLES, [list[bytes]() for _ in model.shares]
    with suppress(OSError, safetensors.SafetensorError, KeyError):
        if 0 < path.stat().st_size <= MAX_FILE_BYTES and _examples_format(path) <= FORMAT:
            stored = safetensors.numpy.load(path.read_bytes())
            for index, pictures in enumerate(examples):
                keys = (_key(model, index, place) for place in range(MAX_EXAMPLES))
                pictures += [stored[key].tobytes() for key in keys if key in stored]
    return examples


def _examples_format(path: Path) -> int:
    with suppress(OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError):
        if 0 < path.stat().st_size <= MAX_FILE_BYTES:
            with safetensors.safe_open(path, "numpy") as file:
                return int(file.metadata()["format"])
    return FORMAT


def write_examples(model: Model, examples: Sequence[Sequence[bytes]]) -> None:
    if not any(examples):
        raise MorphoscopeError(
            f"This study has no pictures of the prototypes of {model.name}. "
            "Analyse some slides with it first."
        )
    path = model.folder / EXAMPLES
    require_format(path, found=_examples_format(path), known=FORMAT)
    arrays = {
        _key(model, index, place): np.frombuffer(picture, np.uint8)
        for index, pictures in enumerate(examples)
        for place, picture in enumerate(pictures)
    }
    try:
        with publishing(path) as draft:
            draft.write_bytes(safetensors.numpy.save(arrays, {"format": str(FORMAT)}))
    except OSError as error:
        raise _unwritable(model, error) from error


def remove_examples(model: Model) -> None:
    try:
        (model.folder / EXAMPLES).unlink(missing_ok=True)
    except OSError as error:
        raise _unwritable(model, error) from error


def _key(model: Model, index: int, place: int) -> str:
    return f"{model.prototype_set}.{index}.{place}"


def _unwritable(model: Model, error: OSError) -> MorphoscopeError:
    return MorphoscopeError(
        f"The folder of {model.reference} cannot be changed ({error.strerror}). "
        "Copy the model to a folder that you can write to."
    )
