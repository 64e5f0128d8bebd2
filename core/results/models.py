"""Model folders: `<name>/revision-<n>/` holds `model.json` and `weights.safetensors`."""

import hashlib
import json
import re
import secrets
import shutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from filelock import FileLock

from core.errors import MorphoscopeError
from core.files import digest, publishing, require_format
from core.recipe import Recipe

FORMAT = 1
CARD = "model.json"
WEIGHTS = "weights.safetensors"
_NAME = re.compile(r"\w([\w .+-]{0,78}[\w+-])?")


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
        if hashlib.sha256(stored).hexdigest() != self.card["weights_sha256"]:
            raise MorphoscopeError(f"{path} is missing or damaged. Copy the model's folder again.")
        return safetensors.numpy.load(stored)


# Pages ask for every model twice a second, and a card lists a digest for each training slide.
_parse = lru_cache(maxsize=256)(json.loads)


def open_model(folder: Path) -> Model:
    path = folder / CARD
    try:
        card = _parse(path.read_bytes())
        require_format(path, found=card["format"], known=FORMAT)
        return Model(
            folder=folder,
            name=folder.parent.name,
            revision=_revision(folder),
            id=digest(card["recipe"], card["weights_sha256"]),
            recipe=Recipe.from_json(card["recipe"]),
            shares=tuple(card["shares"]),
            card=card,
        )
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise MorphoscopeError(
            f"{path} is missing or damaged ({error}). Copy the model's folder again."
        ) from error


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise MorphoscopeError(
            f"“{name[:100]}” cannot name a model, since it names a folder too. "
            "Use up to 80 letters, digits, spaces, dots and dashes."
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
        self, name: str, recipe: Recipe, arrays: Mapping[str, np.ndarray], card: dict[str, Any]
    ) -> Model:
        """Adds a revision; earlier ones never change."""
        home = self.folder / check_name(name)
        weights = safetensors.numpy.save(
            {key: np.ascontiguousarray(a) for key, a in arrays.items()}
        )
        whole = {
            "format": FORMAT,
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "recipe": asdict(recipe),
            "weights_sha256": hashlib.sha256(weights).hexdigest(),
            **card,
        }
        draft = home / f".{secrets.token_hex(6)}.draft"
        try:
            for file, content in (WEIGHTS, weights), (CARD, json.dumps(whole, indent=2).encode()):
                with publishing(draft / file) as written:
                    written.write_bytes(content)
            with FileLock(self.folder / ".lock"):
                number = max(self._revisions(name), default=0) + 1
                return open_model(draft.rename(home / f"revision-{number}"))
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _revisions(self, name: str) -> dict[int, Path]:
        found = (self.folder / name).glob("revision-*")
        return {_revision(path): path for path in found if re.fullmatch(r"revision-\d+", path.name)}
