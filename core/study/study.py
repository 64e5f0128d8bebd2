"""A study: one folder that holds the database and everything computed from its slides."""

import copy
import json
import os
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from core.encoders.registry import is_hub_id, is_listed
from core.errors import EncoderError, EncoderNotDownloaded, MorphoscopeError
from core.files import digest
from core.recipe import Recipe
from core.study.database import Database
from core.study.jobs import Jobs
from core.study.labels import Labels
from core.study.pseudonyms import PseudonymousSlides
from core.study.slides import Slides
from core.study.users import Users

DATABASE = "study.sqlite"


class Study:
    def __init__(self, folder: Path, *, database: Database | None = None) -> None:
        """With `database`, the one in the folder is never opened."""
        self.folder = folder.resolve()
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise MorphoscopeError(
                f"The study in {self.folder} cannot be opened: {error}. "
                "Give --study a folder that you can write to."
            ) from error
        self.database = database or Database(self.folder / DATABASE)
        self.slides = Slides(self.database)
        self.jobs = Jobs(self.database)
        self.labels = Labels(self.database)
        self.users = Users(self.database)

    def under_pseudonyms(self) -> "Study":
        disguised = copy.copy(self)
        disguised.slides = PseudonymousSlides(self.database)
        return disguised

    def setting(self, name: str) -> Any:
        rows = self.database.run("SELECT value FROM settings WHERE name = ?", name)
        return json.loads(rows[0]["value"]) if rows else None

    def set(self, name: str, value: object) -> None:
        self.database.run("REPLACE INTO settings VALUES (?, ?)", name, json.dumps(value))

    def recipes(self) -> list[Recipe]:
        """Those that this study holds features of."""
        rows = self.database.run("SELECT recipe FROM recipes ORDER BY rowid")
        return [Recipe.from_json(json.loads(row["recipe"])) for row in rows]

    def note_recipe(self, recipe: Recipe) -> None:
        self.database.run(
            "INSERT OR IGNORE INTO recipes VALUES (?, ?)", recipe.key, json.dumps(asdict(recipe))
        )

    def adopt_recipe(self, recipe: Recipe) -> None:
        """Of features that were found here, as when copied in. That vouches for no encoder."""
        if not (recipe.imported or recipe in self.recipes()) and self.allows(recipe.encoder):
            self.note_recipe(recipe)

    def forget_recipe(self, recipe: Recipe) -> None:
        self.database.run("DELETE FROM recipes WHERE key = ?", recipe.key)

    def allows(self, encoder: str) -> bool:
        """Whether it is listed, or was named here. A model's own word is not enough."""
        return (
            is_listed(encoder)
            or any(held.encoder == encoder and not held.imported for held in self.recipes())
            or bool(self.setting(f"encoder {digest(encoder)}"))
            or os.access(_users_mark(encoder), os.F_OK)
        )

    def allow(self, encoder: str) -> None:
        """In this study, for a cluster's workers too, and in this user's other studies."""
        if is_listed(encoder):
            return
        if not self.setting(name := f"encoder {digest(encoder)}"):
            self.set(name, True)
        with suppress(OSError):
            _users_mark(encoder).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _users_mark(encoder).touch()

    def require_allowed(self, recipe: Recipe) -> None:
        """Comes before anything looks for the recipe's encoder, even whether its path exists."""
        if recipe.imported or self.allows(name := recipe.encoder):
            return
        command = "run `morphoscope predict MODEL --allow-encoder` once"
        unknown = "which is not one of `morphoscope encoders`, and which you have not named before"
        if is_hub_id(name):
            # With this error, the page offers the owner its Download button.
            raise EncoderNotDownloaded(
                f"This model wants the encoder {name} from Hugging Face, {unknown}. If you trust "
                f"the model's maker, press Download beside a slide, or {command}."
            )
        raise EncoderError(
            f"This model wants to read its encoder from {name[:500]}, {unknown}. If you trust "
            f"the model's maker and that path, {command}."
        )


def _users_mark(encoder: str) -> Path:
    return user_cache_path("morphoscope") / "allowed-encoders" / digest(encoder)
