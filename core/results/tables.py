"""Tables for spreadsheets."""

import csv
import io
from collections.abc import Iterable, Sequence

# A spreadsheet runs a cell that starts with one of these as a formula.
_FORMULA_STARTS = tuple("=+-@＝＋－＠")  # noqa: RUF001


def spreadsheet(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """CSV, with the byte order mark by which Excel knows UTF-8. None is an empty cell."""
    text = io.StringIO()
    csv.writer(text).writerows([_inert(cell) for cell in row] for row in (headings, *rows))
    return text.getvalue().encode("utf-8-sig")


def _inert(cell: object) -> object:
    return (
        f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS) else cell
    )
