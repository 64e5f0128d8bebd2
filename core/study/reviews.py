"""What reviewers made of a model's calls. Every version is kept; the newest counts."""

from dataclasses import dataclass, replace
from typing import Literal

from core.errors import MorphoscopeError
from core.files import timestamp
from core.study.people import Person
from core.study.study import Study

Reading = Literal["positive", "negative", "indeterminate"]
Verdict = Literal["agree", "disagree", "unsure"]
MAX_COMMENT = 10_000

_COLUMNS = "slide_id, reviewer, reading, verdict, comment, result_key, probability, written_at"


@dataclass(frozen=True, slots=True)
class Review:
    slide_id: str
    reviewer: str
    reading: Reading | None = None
    """The reviewer's own, given before they saw the call."""
    verdict: Verdict | None = None
    comment: str = ""
    result_key: str = ""
    probability: float | None = None
    """Of the call that the verdict is about. Drawing a region later can change the call."""
    written_at: str = ""


def reviews_of(study: Study, model_id: str, slide_id: str | None = None) -> list[Review]:
    """Each reviewer's newest, of one slide or of all."""
    which, values = ("AND slide_id = ?", [slide_id]) if slide_id else ("", [])
    query = f"""SELECT max(id), {_COLUMNS} FROM reviews WHERE model_id = ? {which}
                GROUP BY slide_id, reviewer"""
    return [Review(*row[1:]) for row in study.database.run(query, model_id, *values)]


def amend_review(
    study: Study, model_id: str, slide_id: str, person: Person, changes: dict
) -> Review:
    with study.database.transaction():
        own = (one for one in reviews_of(study, model_id, slide_id) if one.reviewer == person.name)
        before = next(own, Review(slide_id, person.name))
        if "reading" in changes and (before.reading or before.verdict):
            raise MorphoscopeError("A blind reading cannot change once the call has been seen.")
        after = replace(before, **changes, written_at=timestamp())
        values = [getattr(after, column) for column in _COLUMNS.split(", ")]
        marks = ", ".join("?" * len(values))
        study.database.run(
            f"INSERT INTO reviews (model_id, {_COLUMNS}) VALUES (?, {marks})", model_id, *values
        )
    return after


def is_blind(study: Study, person: Person) -> bool:
    return bool(study.setting(f"blind:{person.name}"))


def set_blind(study: Study, person: Person, blind: bool) -> None:
    study.set(f"blind:{person.name}", blind)
