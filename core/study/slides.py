"""The slides of a study, and what people have said about each."""

import json
import re
import secrets
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Any

from core.errors import MissingScale, MorphoscopeError, NoImage
from core.files import digest
from core.recipe import Recipe
from core.slides.identity import spellings
from core.slides.info import SlideInfo, check_mpp
from core.study import lineage
from core.study.database import Database
from core.study.stains import HE, tidy_stain

MAX_TEXT = 200


@dataclass(frozen=True, slots=True)
class Slide:
    id: str
    name: str
    image: SlideInfo | None
    """None for a slide that is known only by its imported features."""
    typed_mpp: float | None
    patient: str | None
    stain: str | None
    imported: str | None = None
    """Changes whenever features that were imported for this slide do."""
    regions: str | None = None
    """JSON lists of the GeoJSON geometries that people drew to `exclude` and to `add`."""
    name_digest: str | None = None
    """Stands in for a missing image's fingerprint, so that folds are alike in every study."""

    @property
    def info(self) -> SlideInfo:
        if self.image is None:
            raise NoImage(
                f"{self.name} has imported features but no image. Add its slide file, under the "
                "same name, to see it and its maps."
            )
        return self.image

    @property
    def mpp(self) -> float | None:
        return self.typed_mpp or (self.image.mpp if self.image else None)

    @property
    def brightfield(self) -> bool:
        return self.image is None or self.image.brightfield

    @property
    def owner(self) -> str:
        """Is shared by a patient's slides. A slide with no patient stands alone."""
        return f"patient:{self.patient}" if self.patient else f"slide:{self.name_digest or self.id}"

    @property
    def is_he(self) -> bool:
        return self.stain in (None, HE) and self.brightfield

    @property
    def key(self) -> str:
        """Changes whenever what is computed from this slide's pixels would."""
        return digest(
            self.image.fingerprint if self.image else self.name_digest or self.id, self.mpp
        )

    @property
    def result_key(self) -> str:
        """Changes whenever a model's results on this slide would."""
        return digest(self.key, self.imported, self.regions)

    def can_give(self, recipe: Recipe) -> bool:
        """Whether such features may be stored, or can be computed."""
        return self.is_he and bool(self.imported if recipe.imported else self.image and self.mpp)

    def require_mpp(self) -> float:
        if self.mpp is None:
            raise MissingScale(
                f"{self.name} has no believable pixel size. Enter its microns per pixel in the "
                "slide's details, or add it again with --mpp."
            )
        return self.mpp

    def require_he(self) -> None:
        if not self.brightfield:
            raise MorphoscopeError(
                f"{self.name} is not a brightfield colour image. It can be viewed, not analysed."
            )
        if not self.is_he:
            raise MorphoscopeError(
                f"{self.name} is recorded as {self.stain}, and only H&E is analysed. If that is "
                "wrong, change its stain in the slide's details, or add it again with --stain HE."
            )

    def to_json(self) -> dict[str, object]:
        image = self.image
        scan = (image.width, image.height, image.mpp) if image else (None, None, None)
        return _brief(self.id, self.name, *scan, self.typed_mpp, self.patient, self.stain)


def _brief(*facts: object) -> dict[str, Any]:
    slide_id, name, width, height, file_mpp, typed_mpp, patient, stain = facts
    return {
        "id": slide_id,
        "name": name,
        "width": width,
        "height": height,
        "mpp": typed_mpp or file_mpp,
        "mpp_origin": "typed" if typed_mpp else "file" if file_mpp else None,
        "patient": patient,
        "stain": stain,
    }


def listing(database: Database) -> list[dict[str, Any]]:
    """Every slide's `to_json`, with real names, without the cost of making the slides."""
    query = """SELECT id, name, json_extract(info, '$.width', '$.height', '$.mpp'),
                      typed_mpp, patient, stain FROM slides"""
    rows = sorted(database.run(query), key=lambda row: natural_order(row["name"]))
    # As JSON, since SQLite's own reading of a decimal can differ from Python's in the last bit.
    scans = json.loads(f"[{','.join(row[2] or '[null, null, null]' for row in rows)}]")
    return [_brief(*row[:2], *scan, *row[3:]) for row, scan in zip(rows, scans, strict=True)]


def natural_order(text: str) -> list[str | int]:
    """Sorts slide 2 before slide 10."""
    parts = re.split(r"([0-9]+)", text.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


@lru_cache(maxsize=20_000)
def _parse_info(text: str) -> SlideInfo:
    return SlideInfo.from_json(json.loads(text))


def _slide(row: sqlite3.Row) -> Slide:
    image = row["info"] and _parse_info(row["info"])
    typed = (row["typed_mpp"], row["patient"], row["stain"])
    rest = (row["imported"], row["regions"], None if image else row["fingerprint"])
    return Slide(row["id"], row["name"], image, *typed, *rest)


class Slides:
    def __init__(self, database: Database) -> None:
        self._database = database

    @contextmanager
    def unsynced(self) -> Iterator[None]:
        """Waiting for the disk takes most of a small file's time.

        A power cut can then lose the last rows, which adding again restores, and does no damage.
        """
        usual = self._database.run("PRAGMA synchronous")[0][0]
        self._database.run("PRAGMA synchronous = NORMAL")
        try:
            yield
        finally:
            self._database.run(f"PRAGMA synchronous = {usual}")

    def all(self) -> list[Slide]:
        slides = map(_slide, self._database.run("SELECT * FROM slides"))
        return sorted(slides, key=lambda slide: natural_order(slide.name))

    def get(self, slide_id: str) -> Slide | None:
        rows = self._database.run("SELECT * FROM slides WHERE id = ?", slide_id)
        return _slide(rows[0]) if rows else None

    def with_siblings(self, slide: Slide) -> list[Slide]:
        """It, and then the other slides of its patient."""
        query = "SELECT * FROM slides WHERE patient = ? AND id != ? ORDER BY name"
        return [slide, *map(_slide, self._database.run(query, slide.patient, slide.id))]

    def find(self, name_or_id: str) -> Slide:
        rows = self._database.run(
            "SELECT * FROM slides WHERE id = ? OR name IN (?, ?, ?)",
            name_or_id,
            *spellings(name_or_id),
        )
        if not rows:
            names = [slide.name for slide in self.all()]
            begun = [name for name in names if name.casefold().startswith(name_or_id.casefold())]
            near = ", ".join(begun[:3] or get_close_matches(name_or_id[:MAX_TEXT], names))
            remedy = f"Did you mean {near}?" if near else "`morphoscope slides` lists them."
            raise MorphoscopeError(f"This study has no slide named {name_or_id}. {remedy}")
        if len(rows) > 1:
            choices = "; ".join(f"{row['id']} ({row['path']})" for row in rows)
            raise MorphoscopeError(f"Several slides are named {name_or_id}. Use an id: {choices}.")
        return _slide(rows[0])

    def unchanged(self, path: Path, stamp: str) -> Slide | None:
        rows = self._database.run(
            "SELECT * FROM slides WHERE path = ? AND stamp = ?", str(path), stamp
        )
        return _slide(rows[0]) if rows else None

    def record(self, info: SlideInfo, stamp: str) -> Slide:
        """Adds a slide. One that was moved, removed or had no image keeps its id."""
        run = self._database.run
        with self._database.transaction():
            slide_id = lineage.id_for(self._database, info)
            # Work that failed for want of the file can start again.
            run("DELETE FROM jobs WHERE slide_id = ? AND error_kind = 'SlideError'", slide_id)
            run("DELETE FROM refused WHERE path = ?", info.path)
            rows = run(
                """INSERT INTO slides (id, name, path, stamp, fingerprint, info)
                   VALUES (?, ?, ?, ?, ?, ?)
                   ON CONFLICT (id) DO UPDATE SET
                       name = excluded.name, path = excluded.path, stamp = excluded.stamp,
                       fingerprint = excluded.fingerprint, info = excluded.info
                   RETURNING *""",
                *(slide_id, info.name, info.path, stamp, info.fingerprint),
                json.dumps(info.to_json()),
            )
        return _slide(rows[0])

    def remove(self, slide_id: str) -> None:
        """Adding its file again brings it back, with all that was written about it."""
        with self._database.transaction():
            lineage.retire(self._database, slide_id)

    def former(self) -> list[Slide]:
        """Those that were removed, or whose file was replaced by another."""
        return [*map(_slide, self._database.run("SELECT * FROM former_slides"))]

    def record_imageless(self, name: str) -> Slide:
        removed = "SELECT id FROM former_slides WHERE name = ? AND info IS NULL"
        for row in self._database.run(removed, name):
            return _slide(lineage.restore(self._database, row["id"]))
        # An audience sees ids, and a digest of the name would let them confirm a guess.
        slide_id = secrets.token_hex(lineage.ID_LENGTH // 2)
        query = "INSERT INTO slides (id, name, fingerprint) VALUES (?, ?, ?) RETURNING *"
        name_digest = digest(name, 0)[: lineage.ID_LENGTH]
        return _slide(self._database.run(query, slide_id, name, name_digest)[0])

    def note_import(self, slide_id: str, content_digest: str) -> None:
        self._database.run("UPDATE slides SET imported = ? WHERE id = ?", content_digest, slide_id)

    def set_regions(self, slide_id: str, *, exclude: list[dict], add: list[dict]) -> None:
        regions = json.dumps({"exclude": exclude, "add": add}) if exclude or add else None
        self._database.run("UPDATE slides SET regions = ? WHERE id = ?", regions, slide_id)

    def describe(
        self,
        slide_ids: Sequence[str],
        *,
        mpp: float | None = None,
        stain: str | None = None,
        patient: str | None = None,
    ) -> None:
        """None leaves a field as it is; empty text clears it."""
        if max(len(stain or ""), len(patient or "")) > MAX_TEXT:
            raise MorphoscopeError(
                f"A stain or patient has at most {MAX_TEXT} letters. Shorten it."
            )
        changes: dict[str, object] = {}
        if mpp is not None:
            changes["typed_mpp"] = check_mpp(mpp)
        if stain is not None:
            changes["stain"] = tidy_stain(stain)
        if patient is not None:
            changes["patient"] = patient.strip() or None
        with self._database.transaction():
            for column, value in changes.items():
                self._database.run(
                    f"UPDATE slides SET {column} = ? WHERE id IN (SELECT value FROM json_each(?))",
                    value,
                    json.dumps(list(slide_ids)),
                )

    def forget_typed_mpp(self, slide_id: str) -> None:
        self._database.run("UPDATE slides SET typed_mpp = NULL WHERE id = ?", slide_id)

    def refuse(self, path: Path, reason: str) -> None:
        """Writes nothing if it is known, since every write makes open pages ask again."""
        query = """INSERT INTO refused VALUES (?, ?) ON CONFLICT DO UPDATE
                   SET reason = excluded.reason WHERE reason != excluded.reason"""
        self._database.run(query, str(path), reason)

    def refused(self) -> list[str]:
        """Why each file that could not be added was left out."""
        return [row["reason"] for row in self._database.run("SELECT reason FROM refused")]

    def forget_refused(self) -> None:
        self._database.run("DELETE FROM refused")
