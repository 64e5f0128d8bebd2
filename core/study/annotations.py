"""What people draw on slides. Every version is kept; the newest counts."""

import json
from dataclasses import dataclass
from typing import Literal

from core.study.study import Study


@dataclass(frozen=True, slots=True)
class Annotation:
    id: str
    kind: Literal["ruler", "rectangle", "polygon"]
    geometry: dict
    """GeoJSON, in level-0 pixels."""
    name: str
    note: str
    effect: Literal["none", "exclude", "add"]
    author: str
    written_at: str


def annotations_of(study: Study, slide_id: str) -> list[Annotation]:
    query = """SELECT max(version), id, content, author, written_at FROM annotations
               WHERE slide_id = ? GROUP BY id"""
    return [
        Annotation(
            row["id"],
            **json.loads(row["content"]),
            author=row["author"],
            written_at=row["written_at"],
        )
        for row in study.database.run(query, slide_id)
        if row["content"]
    ]
