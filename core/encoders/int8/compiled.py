"""Where a compiled encoder is kept, and whether it passed its check."""

import json
import platform
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from core.files import digest, publishing
from core.recipe import Recipe

METHOD = 1
"""Raised whenever compiling changes, so that encoders are compiled and checked again."""
IS_X86 = platform.machine().lower() in ("x86_64", "amd64")


@dataclass(frozen=True, slots=True)
class Compiled:
    folder: Path

    @classmethod
    def of(cls, models_folder: Path, recipe: Recipe) -> "Compiled":
        return cls(models_folder / ".compiled" / digest(recipe.encoder, recipe.revision, METHOD))

    @property
    def graph(self) -> Path:
        return self.folder / "graph.xml"

    @property
    def weights(self) -> Path:
        return self.folder / "graph.bin"

    def verdict(self) -> dict[str, Any] | None:
        """None until there has been a check, or if the files are no longer those checked."""
        try:
            verdict = json.loads((self.folder / "check.json").read_bytes())
            return verdict if not verdict["faithful"] or verdict["bytes"] == self._bytes() else None
        except (OSError, ValueError, KeyError, TypeError):
            return None

    @property
    def faithful(self) -> bool:
        return bool((verdict := self.verdict()) and verdict["faithful"])

    def clear(self) -> None:
        """A graph counts for nothing until `record` follows it."""
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "check.json").unlink(missing_ok=True)

    def record(self, encoder: str, *, faithful: bool, error: float | None) -> None:
        """`error` is None for a network that cannot be compiled."""
        verdict = {"encoder": encoder, "faithful": faithful, "error": error}
        with publishing(self.folder / "check.json") as draft:
            draft.write_text(json.dumps(verdict | {"bytes": faithful and self._bytes()}), "utf-8")

    def _bytes(self) -> list[int]:
        return [file.stat().st_size for file in (self.graph, self.weights)]
