"""What a join did, for people and for scripts."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass

EXAMPLES = 5
EXAMPLE_LETTERS = 80


def some(items: Iterable[str]) -> str:
    listed = list(items)
    shown = [
        i if len(i) <= EXAMPLE_LETTERS else i[:EXAMPLE_LETTERS] + "…" for i in listed[:EXAMPLES]
    ]
    more = f" and {len(listed) - EXAMPLES:,} more" if len(listed) > EXAMPLES else ""
    return ", ".join(shown) + more


@dataclass(frozen=True, slots=True)
class JoinedTable:
    name: str
    slide_column: str | None
    patient_column: str | None
    matched: int
    columns: list[str]
    slides_without_row: list[str]
    rows_without_slide: list[str]
    notes: list[str]

    def lines(self) -> list[str]:
        total = self.matched + len(self.slides_without_row)
        key = (
            f"slide ({self.slide_column})"
            if self.slide_column
            else f"patient ({self.patient_column})"
        )
        lines = [f"{self.name}: {self.matched:,} of {total:,} slides matched, by {key}."]
        if self.slide_column and self.patient_column:
            lines.append(f"Patients were taken from {self.patient_column}.")
        return [
            *lines,
            *_listing("Columns", self.columns),
            *_listing("Slides without a row", self.slides_without_row),
            *_listing("Rows without a slide", self.rows_without_slide),
            *self.notes,
        ]


@dataclass(frozen=True, slots=True)
class Joined:
    matched: int
    """The study's slides that have a row in any of the tables."""
    unmatched: int
    tables: list[JoinedTable]
    duplicate_names: list[str]
    contradicted: dict[str, list[str]]
    """By column, the names of the slides whose rows disagree."""
    overriding: dict[str, list[str]]
    """By column, the names of the slides whose own value differs from their patient's."""

    def lines(self) -> list[str]:
        lines = [line for table in self.tables for line in table.lines()]
        lines += _listing(
            "Names that several slides share, whose rows need the folder or the slide's id",
            self.duplicate_names,
        )
        for by_column, text in (
            (self.contradicted, "Rows disagree in {}. These slides have no label there"),
            (self.overriding, "In {}, these slides keep their own value and not their patient's"),
        ):
            names = dict.fromkeys(name for each in by_column.values() for name in each)
            lines += _listing(text.format(some(by_column)), list(names))
        return lines

    def to_json(self) -> dict[str, object]:
        return asdict(self)


def _listing(title: str, items: list[str]) -> list[str]:
    return [f"{title} ({len(items):,}): {some(items)}."] if items else []
