"""Which of a table's columns hold the ids of slides and patients."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from core.errors import MorphoscopeError
from core.labels.ids import SlideIndex, barcode_patient, match_patients
from core.labels.names import names_ids, names_patients, names_slides
from core.labels.table import Table
from core.study.labels import is_missing

_NUMBER = re.compile(r"[-+0-9.,]*")


@dataclass(frozen=True, slots=True)
class Keys:
    slide: str | None
    """With one, each row is about a slide; without, about a patient."""
    patient: str | None
    hits: int
    """How many of the table's ids the study knows."""


def find_keys(
    table: Table,
    index: SlideIndex,
    patients: Collection[str],
    *,
    slide_column: str | None,
    patient_column: str | None,
) -> Keys:
    """Goes by what matches the study, then by headings. A column that is given is used."""
    slide, patient = table.find(slide_column), table.find(patient_column)
    candidates = {
        heading: {*table.columns[heading]} - {""}
        for heading in table.columns
        if heading in (slide, patient) or _may_hold_ids(table, heading)
    }
    as_slides = {
        heading: len(index.match(cells, samples=heading == slide or patient is None))
        for heading, cells in candidates.items()
    }
    as_patients = {
        heading: len(match_patients((barcode_patient(c) or c for c in cells), patients))
        for heading, cells in candidates.items()
    }
    if slide is None:
        # An id that is both a slide's name and a patient reaches that patient's other slides too.
        scores = {
            heading: (count, names_slides(heading), names_ids(heading))
            for heading, count in as_slides.items()
            if count and heading != patient and not names_patients(heading)
            if names_slides(heading) or count > as_patients[heading] or _barcodes(table, heading)
        }
        slide = _best(table, scores)
        slide = slide or next((h for h in candidates if _lists_slides(table, h, patient)), None)
    if patient is None:
        ranks = {
            heading: (count, names_patients(heading), names_ids(heading))
            for heading, count in as_patients.items()
            if heading != slide and not names_slides(heading)
            if names_patients(heading) or (count and not (slide and _barcodes(table, heading)))
        }
        patient = max(ranks, key=ranks.__getitem__, default=None)
    if slide is None and patient is not None:
        return Keys(None, patient, as_patients[patient] + as_slides[patient])
    return Keys(slide, patient, as_slides.get(slide or "", 0))


def _may_hold_ids(table: Table, heading: str) -> bool:
    """Keeps ages, grades and row numbers from passing for slides that are named 1, 2, 3."""
    if names_ids(heading):
        return True
    cells = table.columns[heading]
    distinct = {*cells} - {""}
    if all(_NUMBER.fullmatch(cell) or is_missing(cell) for cell in distinct):
        return not any(map(names_ids, table.columns)) and 2 * len(distinct) > len(cells)
    return 20 * len(distinct) > len(cells) - cells.count("")


def _barcodes(table: Table, heading: str) -> bool:
    """Whether it holds TCGA barcodes of something smaller than a patient."""
    return any(len(cell) > 12 and barcode_patient(cell) for cell in table.columns[heading])


def _lists_slides(table: Table, heading: str, given_patient: str | None) -> bool:
    """A table of other slides must not pass for a table of their patients, unless told to."""
    cells = [cell for cell in table.columns[heading] if not is_missing(cell)]
    return not given_patient and names_slides(heading) and 2 * len(set(cells)) > len(cells)


def _best(table: Table, scores: Mapping[str, tuple[int, bool, bool]]) -> str | None:
    if not scores:
        return None
    most = max(count for count, *_ in scores.values())
    # A heading outweighs a few more matches, but not twice as many.
    ranks = {h: (*named, count) for h, (count, *named) in scores.items() if 2 * count > most}
    best, *others = sorted(ranks, key=ranks.__getitem__, reverse=True)
    for other in others:
        pairs = zip(table.columns[best], table.columns[other], strict=True)
        agree = all(one in two or two in one for one, two in pairs)
        if ranks[other][:2] == ranks[best][:2] and not agree and not _barcodes(table, other):
            raise MorphoscopeError(
                f"In {table.name}, both {best} and {other} hold names of slides. "
                "Say which one the rows are about with --slide-column, or remove the other."
            )
    return best
