"""A study: one folder that holds the database and everything computed from its slides."""

import copy
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from core.errors import MorphoscopeError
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

    def forget_recipe(self, recipe: Recipe) -> None:
        self.database.run("DELETE FROM recipes WHERE key = ?", recipe.key)
