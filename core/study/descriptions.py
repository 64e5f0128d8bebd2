"""What people wrote about each prototype of one exact set. Every version is kept."""

import json
import sqlite3
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from core.files import timestamp
from core.study.study import Study

MAX_NAME = 80
MAX_DESCRIPTION = 10_000
TEXTS = ("name", "description")


@dataclass(frozen=True, slots=True)
class Rival:
    """A text that was replaced by somebody who had not seen it. It shows until one is chosen."""

    field: str
    text: str
    author: str


@dataclass(frozen=True, slots=True)
class Description:
    """An empty name or colour stands for the default."""

    name: str = ""
    colour: str = ""
    description: str = ""
    artefact: bool = False
    rivals: tuple[Rival, ...] = ()
    author: str = ""
    written_at: str = ""
    version: int = 0
    """Grows with each save; 0 for one that this study does not hold."""

    @property
    def has_text(self) -> bool:
        return bool(self.name.strip() or self.description.strip())


def _description(row: sqlite3.Row) -> Description:
    content = json.loads(row["content"])
    content["rivals"] = tuple(Rival(**rival) for rival in content["rivals"])
    return Description(
        **content, author=row["author"], written_at=row["written_at"], version=row["id"]
    )


def newest(study: Study, prototype_set: str) -> dict[int, Description]:
    query = """SELECT * FROM descriptions WHERE id IN
               (SELECT max(id) FROM descriptions WHERE prototype_set = ? GROUP BY prototype)"""
    return {row["prototype"]: _description(row) for row in study.database.run(query, prototype_set)}


def history(study: Study, prototype_set: str, prototype: int) -> list[Description]:
    """The newest first."""
    query = "SELECT * FROM descriptions WHERE prototype_set = ? AND prototype = ? ORDER BY id DESC"
    return list(map(_description, study.database.run(query, prototype_set, prototype)))


def begin(study: Study, prototype_set: str, prototype: int, first: Description) -> None:
    """Does nothing to a prototype that has a version already."""
    with study.database.transaction():
        if prototype not in newest(study, prototype_set):
            _insert(study, prototype_set, prototype, first)


def amend(
    study: Study,
    prototype_set: str,
    prototype: int,
    changes: Mapping[str, Any],
    *,
    seen: Mapping[str, Collection[str]],
    author: str,
) -> Description:
    """Changes the given fields alone. `seen` holds the texts that the author means to replace."""
    with study.database.transaction():
        before = newest(study, prototype_set).get(prototype, Description())
        rivals = list(before.rivals)
        for field in (field for field in TEXTS if field in changes):
            known, present = {changes[field], *seen.get(field, ())}, getattr(before, field)
            rivals = [one for one in rivals if one.field != field or one.text not in known]
            if present.strip() and present not in known:
                writer = _writer(history(study, prototype_set, prototype), field)
                rivals.append(Rival(field, present, writer))
        after = replace(before, **changes, rivals=tuple(rivals))
        if after == before:
            return before
        signed = replace(after, author=author, written_at=timestamp())
        return _insert(study, prototype_set, prototype, signed)


def _writer(versions: list[Description], field: str) -> str:
    """Who gave the field its present text; others may have changed other fields since."""
    origin = versions[0]
    for version in versions:
        if getattr(version, field) != getattr(origin, field):
            break
        origin = version
    return origin.author


def _insert(study: Study, prototype_set: str, prototype: int, one: Description) -> Description:
    content = asdict(one)
    del content["author"], content["written_at"], content["version"]
    query = "INSERT INTO descriptions VALUES (NULL, ?, ?, ?, ?, ?) RETURNING *"
    values = (prototype_set, prototype, json.dumps(content), one.author, one.written_at)
    return _description(study.database.run(query, *values)[0])
