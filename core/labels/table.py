"""From a file's bytes to named columns of text."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from core.errors import MorphoscopeError
from core.labels import limits
from core.labels.names import names_ids
from core.labels.workbook import XLS_START, XLSX_START, Rows, read_sheets
from core.study.labels import column_key

TOP_ROWS = 100
"""The separator and the header are looked for in these."""

_SURE = re.compile(r"PATIENT|(?i:.(id|name|barcode)$)")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060\0"))


@dataclass(frozen=True, slots=True)
class Table:
    name: str
    columns: dict[str, list[str]]
    """By heading; all of one length."""
    notes: tuple[str, ...] = ()
    separator: str | None = None
    """None for a workbook."""

    def find(self, heading: str | None) -> str | None:
        key = column_key(heading or "")
        return next((name for name in self.columns if key and column_key(name) == key), None)


def read_tables(
    file_name: str, content: bytes, *, sheet: str | None = None, headings: Collection[str] = ()
) -> list[Table]:
    """One table, or one for each sheet. `headings` are expected, and help to find the header."""
    limits.require_within(file_name, len(content), limits.MAX_BYTES, "bytes")
    notes: tuple[str, ...] = ()
    separator = None
    if content.startswith((XLSX_START, XLS_START)):
        sheets = read_sheets(file_name, content, sheet)
        pages = {
            f"{file_name}, sheet {title}" if len(sheets) > 1 else file_name: rows
            for title, rows in sheets.items()
        }
    else:
        text, notes = _decode(file_name, content)
        separator, rows = _split(file_name, text)
        pages = {file_name: rows}
    expected = {column_key(heading) for heading in headings}
    tables = [
        Table(name, columns, notes, separator)
        for name, rows in pages.items()
        if (columns := _columns(name, rows, expected))
    ]
    if not tables:
        raise MorphoscopeError(
            f"{file_name} holds no table. It needs a row of headings and rows below it, in at "
            "least two columns parted by commas, semicolons, tabs or |."
        )
    return tables


def _decode(file_name: str, content: bytes) -> tuple[str, tuple[str, ...]]:
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    notes: tuple[str, ...] = ()
    try:
        text = content.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = content.decode("cp1252", errors="replace")
        notes = ("It was read as Western European text. If letters look wrong, save it as UTF-8.",)
    if "\0" in text.rstrip("\0"):
        raise MorphoscopeError(
            f"{file_name} is neither an Excel workbook nor text in a known encoding. "
            "Save it as .xlsx, or as CSV in UTF-8."
        )
    return text.rstrip("\0\x1a"), notes


def _split(file_name: str, text: str) -> tuple[str, Rows]:
    declared = re.match(r'"?sep=([,;|\t])"?[,;]*(?=[\r\n])', text, re.IGNORECASE)
    text = text[declared.end() :] if declared else text
    separator = declared[1] if declared else max("\t;,|", key=lambda each: _fit(text, each))
    # A line's cells are all made before any can be counted.
    limits.require_within(file_name, text.count(separator), limits.MAX_CELLS, "cells")
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    rows: Rows = {}
    number = 1
    try:
        for row in reader:
            if any(row):
                rows[number] = row
            number = reader.line_num + 1
            limits.require_within(file_name, len(rows), limits.MAX_ROWS, "rows")
            limits.require_within(file_name, number, 10 * limits.MAX_ROWS, "lines")
    except csv.Error as error:
        raise MorphoscopeError(
            f"{file_name} cannot be read from line {number} on: a quotation mark is unpaired, or "
            f"a cell is far too long ({error}). Correct that line."
        ) from error
    return separator, rows


def _fit(text: str, separator: str) -> tuple[bool, int]:
    """Whether this separator sets an id's heading apart, and how regularly it occurs."""
    lines = io.StringIO(text[:1_000_000], newline=None)
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows.extend(islice(filter(any, csv.reader(lines, delimiter=separator)), TOP_ROWS))
    widths = Counter(len(row) for row in rows)
    named = any(names_ids(cell) for row in rows[:10] if len(row) > 1 for cell in row[:50])
    return named, max(((width - 1) * count**2 for width, count in widths.items()), default=0)


def _tidy(cell: str) -> str:
    # Exports write ="007" to stop Excel from dropping the zeros.
    if cell.startswith('="') and cell.endswith('"'):
        cell = cell[2:-1]
    return " ".join((cell if cell.isascii() else cell.translate(_INVISIBLE)).split())


def _filled(row: list[str]) -> int:
    return len(row) - row.count("")


def _header(top: Rows, expected: set[str]) -> int | None:
    """The number of the row of headings, below any titles and comments."""
    widest = max(map(_filled, top.values()), default=0)
    several = [number for number, row in top.items() if _filled(row) > 1]
    plain = [number for number in several if not top[number][0].startswith("#")]
    wide = [number for number in plain if 2 * _filled(top[number]) > widest]
    fallback = next((number for number in wide if not top[number][0].endswith(":")), None)

    def heads_ids(number: int) -> bool:
        # Below a row that could be the header, `case` or `patient` may well be a class.
        late = fallback is not None and number > fallback
        return any(
            column_key(cell) in expected or (names_ids(cell) and (not late or _SURE.search(cell)))
            for cell in top[number]
            if not cell.endswith(":")
        )

    for numbers in (wide, plain, reversed(several)):
        if found := next(filter(heads_ids, numbers), None):
            return found
    return fallback


def _columns(name: str, rows: Rows, expected: set[str]) -> dict[str, list[str]]:
    limits.require_within(name, len(rows), limits.MAX_ROWS, "rows")
    widest = max(map(_filled, rows.values()), default=0)
    limits.require_within(name, widest, limits.MAX_COLUMNS, "columns")
    rows = {number: [*map(_tidy, row)] for number, row in rows.items()}
    start = _header(dict(islice(rows.items(), TOP_ROWS)), expected)
    if start is None:
        return {}
    header = rows[start]
    body = {n: row for n, row in rows.items() if n > start and any(row) and row != header}
    # Below its headings, GDC has a row of other names for them and a row of CDE ids.
    if any(cell.startswith("CDE_ID:") for row in islice(body.values(), 1, 2) for cell in row):
        del body[next(iter(body))]
    body = {n: row for n, row in body.items() if not row[0].startswith("CDE_ID:")}
    for number, row in body.items():
        if any(row[len(header) :]) and not row[0].startswith("#"):
            raise MorphoscopeError(
                f"Row {number} of {name} has {len(row)} cells, but the headings in row {start} "
                f"have {len(header)}. Give each column a heading, and put quotation marks around "
                "a value that holds the separator."
            )
    limits.require_within(name, len(body) * len(header), limits.MAX_CELLS, "cells")
    padded = (row + [""] * (len(header) - len(row)) for row in body.values())
    columns = {}
    seen: Counter[str] = Counter()
    for place, (heading, *cells) in enumerate(zip(header, *padded, strict=False), 1):
        if heading or any(cells):
            heading = heading or f"Column {place}"
            seen[column_key(heading)] += 1
            repeat = seen[column_key(heading)]
            columns[f"{heading} ({repeat})" if repeat > 1 else heading] = cells
    limits.require_within(name, len(columns), limits.MAX_COLUMNS, "columns")
    return columns if body else {}
