"""Choosing slides by their labels: `site=A2,B6` or `site!=A2`."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from core.errors import CohortError
from core.study.labels import class_key
from core.study.slides import Slide
from core.study.study import Study

MAX_LISTED = 5
MIN_NAMED = 3
"""A value that fewer patients share may be somebody's name or number, so no result quotes it."""
EITHER = " or "


@dataclass(frozen=True, slots=True)
class Subset:
    slides: list[Slide]
    conditions: tuple[str, ...]
    """In words that may be stored and shown to anyone."""


def subset(study: Study, conditions: Sequence[str]) -> Subset:
    """The H&E slides that meet every condition. A slide whose value is missing meets none."""
    everyone = slides = [slide for slide in study.slides.all() if slide.is_he]
    worded = []
    for condition in conditions:
        if not (parts := re.fullmatch(r"(.+?)(!=|==?)(.+)", condition.strip())):
            raise CohortError(
                f"“{condition[:80]}” is not a condition. Write COLUMN=VALUE or COLUMN!=VALUE, "
                "such as site=A2, with commas between several values."
            )
        column, wanted = study.labels.find_column(parts[1].strip()), parts[2] != "!="
        labels = study.labels.of(column)
        classes = sorted(set(labels.values()))
        values = named_classes(parts[3], classes)
        if unknown := [value for value in values if value not in classes]:
            raise no_such_class(column, unknown[0], classes)
        slides = [s for s in slides if s.id in labels and (labels[s.id] in values) == wanted]
        sizes = [len({s.owner for s in everyone if labels.get(s.id) == one}) for one in values]
        quoted = ",".join(values) if min(sizes) >= MIN_NAMED else "…"
        worded.append(f"{column}{'=' if wanted else '!='}{quoted}")
    if conditions and not slides:
        raise CohortError(f"No H&E slide has {' and '.join(conditions)}. Widen the selection.")
    return Subset(slides, tuple(worded))


def named_classes(text: str, classes: Collection[str]) -> list[str]:
    """One class, or several parted by commas or “or”; spelled as in `classes` where it is there."""
    known = {class_key(name): name for name in classes}
    parts = [text]
    for separator in (EITHER, ","):
        parts = [
            piece
            for part in parts
            for piece in ([part] if class_key(part) in known else part.split(separator))
        ]
    names = (known.get(class_key(part), part.strip()) for part in parts if part.strip())
    return list(dict.fromkeys(names)) or [text]


def no_such_class(column: str, value: str, classes: Sequence[str]) -> CohortError:
    has = listed(classes) or "only missing values"
    return CohortError(f"No slide has {column} “{value}”. The column holds {has}.")


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - MAX_LISTED:,} more" if len(names) > MAX_LISTED else ""
    return ", ".join(f"“{name}”" for name in names[:MAX_LISTED]) + more
