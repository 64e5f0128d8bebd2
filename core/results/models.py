"""Model folders: `<name>/revision-<n>/` holds `model.json` and `weights.safetensors`."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from filelock import FileLock

from core.errors import MorphoscopeError
from core.files import (
    digest,
    drafting,
    publishing,
    put_in_place,
    require_format,
    storing,
    timestamp,
)
from core.recipe import Recipe

FORMAT = 1
CARD = "model.json"
WEIGHTS = "weights.safetensors"
MAX_CARD_BYTES = 50_000_000
_NAME = re.compile(r"\w([\w .+-]{0,78}[\w+-])?")
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|(com|lpt)[0-9¹²³]) *(\..*)?", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Model:
    folder: Path
    name: str
    revision: int
    id: str
    """A digest of the recipe and every number, the same wherever the folder is copied."""
    recipe: Recipe
    shares: tuple[float, ...]
    """Of each prototype, in the sample that they were found in."""
    card: dict[str, Any] = field(compare=False)

    @property
    def reference(self) -> str:
        return f"{self.name}@{self.revision}"

    @property
    def training(self) -> dict[str, Any] | None:
        """What it predicts and how well; None for prototypes alone."""
        return self.card.get("training")

    def class_name(self, positive: bool | None) -> str | None:
        if positive is None or not self.training:
            return None
        return self.training["positive" if positive else "negative"]

    @property
    def prototype_set(self) -> str:
        """A digest of the prototypes alone, which a training that keeps them does not change."""
        return self.card["discovery"]["id"]

    def arrays(self) -> dict[str, np.ndarray]:
        path = self.folder / WEIGHTS
        stored = path.read_bytes() if path.is_file() else b""
        if hashlib.sha256(stored).hexdigest() == self.card["weights_sha256"]:
            with suppress(safetensors.SafetensorError, KeyError):
                return safetensors.numpy.load(stored)
        raise MorphoscopeError(f"{path} is missing or damaged. Copy the model's folder again.")


def open_model(folder: Path) -> Model:
    path = folder / CARD
    try:
        # A link to a device or a pipe would never end.
        if not path.is_file() or path.stat().st_size > MAX_CARD_BYTES:
            raise ValueError(f"no file of under {MAX_CARD_BYTES // 10**6} MB")
        return _parse(folder, path.read_bytes())
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise MorphoscopeError(
            f"{path} is missing or damaged ({error}). Copy the model's folder again."
        ) from error


# Pages ask for every model twice a second, and a card lists a digest for each training slide.
@lru_cache(maxsize=256)
def _parse(folder: Path, content: bytes) -> Model:
    from pydantic import ValidationError

    from core.results.card import Card

    card = json.loads(content)
    require_format(folder / CARD, found=card["format"], known=FORMAT)
    try:
        Card.model_validate_json(content)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, first['loc']))} {first['msg']}".strip()) from error
    return Model(
        folder=folder,
        name=folder.parent.name,
        revision=_revision(folder),
        id=digest(card["recipe"], card["weights_sha256"]),
        recipe=Recipe.from_json(card["recipe"]),
        shares=tuple(card["shares"]),
        card=card,
    )


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise MorphoscopeError(
            f"“{name[:100]}” cannot name a model, since it names a folder too. "
            "Use up to 80 letters, digits, spaces, dots and dashes."
        )
    if _WINDOWS_DEVICE.fullmatch(name):
        raise MorphoscopeError(
            f"“{name}” cannot name a model, since Windows allows no such folder. Choose another."
        )
    return name


def _revision(folder: Path) -> int:
    return int(folder.name.removeprefix("revision-"))


class Models:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()

    def all(self) -> tuple[list[Model], list[str]]:
        """Every revision that opens, and why each of the others does not."""
        models, failures = [], []
        for folder in self.folder.glob("*/revision-*"):
            try:
                models.append(open_model(folder))
            except MorphoscopeError as error:
                failures.append(str(error))
        return sorted(models, key=lambda model: (model.name.casefold(), -model.revision)), failures

    def find(self, reference: str) -> Model:
        """`name` is the newest revision; `name@2` is that one."""
        name, _, wanted = reference.partition("@")
        revisions = self._revisions(check_name(name))
        matching = [number for number in revisions if wanted in ("", str(number))]
        if not matching:
            known = ", ".join(model.reference for model in self.all()[0])
            remedy = f"It has {known}." if known else "Make one with `morphoscope discover`."
            raise MorphoscopeError(f"{self.folder} has no model named {reference}. {remedy}")
        return open_model(revisions[max(matching)])

    def newest(self, name: str) -> Model | None:
        return self.find(name) if self._revisions(check_name(name)) else None

    def publish(
        self,
        name: str,
        recipe: Recipe,
        arrays: Mapping[str, np.ndarray],
        card: dict[str, Any],
        *,
        first: Callable[[Model], None] | None = None,
    ) -> Model:
        """Adds a revision; earlier ones never change. `first` stores what it must not lack."""
        home = self._home(check_name(name))
        weights = safetensors.numpy.save(
            {key: np.ascontiguousarray(a) for key, a in arrays.items()}
        )
        whole = {
            "format": FORMAT,
            "created": timestamp(),
            "recipe": asdict(recipe),
            "weights_sha256": hashlib.sha256(weights).hexdigest(),
            **card,
        }
        files = {WEIGHTS: weights, CARD: json.dumps(whole, indent=2).encode()}
        with storing(home), drafting(home) as draft:
            for file, content in files.items():
                with publishing(draft / file) as written:
                    written.write_bytes(content)
            with FileLock(self.folder / ".lock"):
                number = max(self._revisions(name), default=0) + 1
                model = _parse(home / f"revision-{number}", files[CARD])
                if first:
                    first(model)
                put_in_place(draft, model.folder)
        return model

    def _home(self, name: str) -> Path:
        """Case is ignored everywhere, as Windows and macOS ignore it in a folder's name."""
        alike = [one for one in self.folder.glob("*") if one.name.lower() == name.lower()]
        return min(alike, key=lambda one: (one.name != name, one), default=self.folder / name)

    def _revisions(self, name: str) -> dict[int, Path]:
        found = self._home(name).glob("revision-*")
        return {_revision(path): path for path in found if re.fullmatch(r"revision-\d+", path.name)}
