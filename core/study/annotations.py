"""What people draw on slides. Every version is kept; the newest counts."""

import json
import sqlite3
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

from core.errors import MorphoscopeError
from core.files import timestamp
from core.study.study import Study

Kind = Literal["ruler", "rectangle", "polygon"]
Effect = Literal["none", "exclude", "add"]
MAX_NAME = 200
MAX_NOTE = 10_000
MAX_SHAPES = 5_000
MAX_BYTES = 50 * 2**20
"""Of a file to import."""


@dataclass(frozen=True, slots=True)
class Annotation:
    id: str
    kind: Kind
    geometry: dict
    """GeoJSON, in level-0 pixels."""
    name: str = ""
    note: str = ""
    effect: Effect = "none"
    author: str = ""
    written_at: str = ""
    classification: str = ""
    """QuPath's class."""
    class_colour: str = ""
    colour: str = ""
    """#rrggbb, or empty for its class's."""
    contested: bool = False
    """One edit replaced another that its author had not seen, and nobody has compared them yet."""
    imported: dict = field(default_factory=dict)
    """Digests of what the last imported file said, which tell the next file's edits from ours."""
    version: int = 0
    deleted: bool = False

    def anonymous(self) -> "Annotation":
        """Without anything that somebody typed, or who they are."""
        return replace(
            self, name="", note="", classification="", author="", contested=False, imported={}
        )


_COLUMNS = ("id", "author", "written_at", "version", "deleted")
_CONTENT = [one.name for one in fields(Annotation) if one.name not in _COLUMNS]
# A deletion has no content of its own, so it is read with the last there was.
_VERSIONS = """SELECT id, author, written_at, version, content IS NULL AS deleted,
    coalesce(content, (SELECT content FROM annotations
        WHERE slide_id = a.slide_id AND id = a.id AND version < a.version AND content NOT NULL
        ORDER BY version DESC LIMIT 1)) AS content
    FROM annotations a"""


def _annotation(row: sqlite3.Row) -> Annotation:
    columns = {name: row[name] for name in _COLUMNS} | {"deleted": bool(row["deleted"])}
    return Annotation(**(json.loads(row["content"]) | columns))


def changed_since(study: Study, slide_id: str, version: int) -> list[Annotation]:
    """The newest version of each, deleted ones too, in the order in which they were drawn."""
    query = f"""{_VERSIONS} JOIN (
        SELECT min(version) AS first, max(version) AS newest FROM annotations
        WHERE slide_id = ? GROUP BY id) ON version = newest WHERE version > ? ORDER BY first"""
    return [_annotation(row) for row in study.database.run(query, slide_id, version)]


def annotations_of(study: Study, slide_id: str) -> list[Annotation]:
    return [one for one in changed_since(study, slide_id, 0) if not one.deleted]


def history(study: Study, slide_id: str, annotation_id: str) -> list[Annotation]:
    """The newest first."""
    query = f"{_VERSIONS} WHERE slide_id = ? AND id = ? ORDER BY version DESC"
    return [_annotation(row) for row in study.database.run(query, slide_id, annotation_id)]


def as_of(
    study: Study, slide_id: str, annotation_id: str, version: int = 2**63 - 1
) -> Annotation | None:
    query = f"""{_VERSIONS} WHERE slide_id = ? AND id = ? AND version <= ?
                ORDER BY version DESC LIMIT 1"""
    rows = study.database.run(query, slide_id, annotation_id, version)
    return _annotation(rows[0]) if rows else None


def amend_annotation(
    study: Study,
    slide_id: str,
    annotation_id: str,
    author: str,
    changes: dict[str, Any],
    seen: dict[str, int],
) -> Annotation:
    """Creates, edits, deletes or restores one. Fields that are not in `changes` stay as they are.

    `seen` holds, for each changed field, the version that its author was looking at.
    """
    with study.database.transaction():
        before = as_of(study, slide_id, annotation_id)
        if before is None and not {"kind", "geometry"} <= changes.keys():
            raise MorphoscopeError("This slide has no such annotation. Draw it again.")
        # Editing what somebody else has just deleted brings it back.
        changes = {"deleted": False, **changes}
        after = replace(before, **changes) if before else Annotation(annotation_id, **changes)
        if after == before:
            return after
        if before and any(
            getattr(before, name) not in (getattr(earlier, name), changes[name])
            for name in seen.keys() & changes.keys() - {"deleted", "contested"}
            if (earlier := as_of(study, slide_id, annotation_id, seen[name]))
        ):
            after = replace(after, contested=True)
        after = write_version(study, slide_id, before, after, author)
        if before is None or before.deleted:
            require_room(study, slide_id)
        if after.effect != "none" or (before and before.effect != "none"):
            record_regions(study, slide_id)
    return after


def write_version(
    study: Study, slide_id: str, before: Annotation | None, after: Annotation, author: str
) -> Annotation:
    """Within a transaction."""
    if (after.kind == "ruler") != after.geometry["type"].endswith("LineString"):
        raise MorphoscopeError(f"A {after.kind} cannot be a {after.geometry['type']}. Redraw it.")
    if after.kind == "ruler" and after.effect != "none":
        raise MorphoscopeError("A ruler has no area to exclude or add. Draw a region instead.")
    query = """INSERT INTO annotations (id, slide_id, content, author, written_at)
               VALUES (?, ?, ?, ?, ?) RETURNING version"""
    contents: list[str | None] = []
    # What was edited just before it was deleted is a version too.
    if not after.deleted or before != replace(after, deleted=False):
        contents.append(json.dumps({name: getattr(after, name) for name in _CONTENT}))
    if after.deleted:
        contents.append(None)
    now = timestamp()
    for content in contents:
        [row] = study.database.run(query, after.id, slide_id, content, author, now)
    return replace(after, version=row["version"], author=author, written_at=now)


def require_room(study: Study, slide_id: str) -> None:
    query = """SELECT count(live) FROM (SELECT max(version), nullif(content NOT NULL, 0) AS live
               FROM annotations WHERE slide_id = ? GROUP BY id)"""
    if study.database.run(query, slide_id)[0][0] > MAX_SHAPES:
        raise MorphoscopeError(f"A slide holds at most {MAX_SHAPES:,} annotations. Delete some.")


def record_regions(study: Study, slide_id: str) -> None:
    """Only the shapes, sorted, so that neither a note nor the order of edits changes a result."""
    drawn = annotations_of(study, slide_id)
    marked = {(one.effect, json.dumps(one.geometry)) for one in drawn if one.effect != "none"}
    exclude, add = (
        [json.loads(geometry) for effect, geometry in sorted(marked) if effect == wanted]
        for wanted in ("exclude", "add")
    )
    study.slides.set_regions(slide_id, exclude=exclude, add=add)
