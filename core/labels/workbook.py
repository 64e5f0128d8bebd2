"""Excel sheets as the text that a person sees in them."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice, pairwise
from typing import Any

from core.errors import MorphoscopeError
from core.labels import limits

XLSX_START = b"PK\x03\x04"
XLS_START = b"\xd0\xcf\x11\xe0"
EXCEL_ROWS, EXCEL_COLUMNS = 1 << 20, 1 << 14

Rows = dict[int, list[str]]
"""The rows that hold something, by their number in the file."""

_MERGED = re.compile(rb'mergeCell ref="([A-Z]+[0-9]+:[A-Z]+[0-9]+)"')
_PADDED = re.compile(r'"([^"]*)"|\\(.)|([-/ ])|(0)')


def read_sheets(file_name: str, content: bytes, sheet: str | None) -> dict[str, Rows]:
    """The named sheet, or else every visible one."""
    read = _xlsx if content.startswith(XLSX_START) else _xls
    try:
        with warnings.catch_warnings(action="ignore"):
            return dict(read(file_name, content, sheet))
    except MorphoscopeError:
        raise
    # Both libraries raise whatever a damaged file happens to cause.
    except Exception as error:
        raise MorphoscopeError(
            f"{file_name} cannot be read as an Excel workbook: it is damaged, has a password, or "
            "is another kind of file. Save it again as .xlsx or CSV."
        ) from error


def _shown(value: object, number_format: str | None) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    if not isinstance(value, int | float):
        return str(value)
    pattern = (number_format or "").partition(";")[0]
    if fixed := re.fullmatch(r"0(?:\.(0+))?(%?)", pattern):
        return f"{value:.{len(fixed[1] or '')}{fixed[2] or 'f'}}"
    parts = _PADDED.findall(pattern)
    places = sum(bool(part[3]) for part in parts)
    if places and not _PADDED.sub("", pattern) and value >= 0 and value == int(value):
        # Formats such as 000 and "S"00-000 turn a number into an id.
        digits = f"{int(value):0{places}}"
        first = len(digits) - places + 1
        pieces = iter([digits[:first], *digits[first:]])
        return "".join(next(pieces) if part[3] else "".join(part) for part in parts)
    return f"{value:.15g}"


def _chosen(file_name: str, visible: dict[str, bool], sheet: str | None) -> list[str]:
    if sheet is None:
        return [name for name in visible if visible[name]]
    for name in visible:
        if name.strip().casefold() == sheet.strip().casefold():
            return [name]
    raise MorphoscopeError(f"{file_name} has no sheet {sheet}. It has: {', '.join(visible)}.")


def _measure_archive(file_name: str, content: bytes) -> None:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
        limits.require_within(file_name, unpacked, limits.MAX_UNPACKED_BYTES, "bytes when unpacked")
        for path in archive.namelist():
            if most := limits.MAX_TAGS.get(part := path.rpartition("/")[2]):
                tags = archive.read(path).count(b"<")
                limits.require_within(file_name, tags, most, f"tags in its {part}")


def _measure_sheet(file_name: str, xml: bytes) -> None:
    """Before it is parsed, which takes a hundred times as long and holds a whole row at once."""
    limits.require_within(file_name, xml.count(b"</c></row>"), limits.MAX_ROWS, "rows")
    limits.require_within(
        file_name, xml.count(b"<row ") + xml.count(b"<row>"), EXCEL_ROWS, "rows, filled or not"
    )
    starts = [row.start() for row in re.finditer(b"<row[ >]", xml)]
    widths = [xml.count(b"<c", *span) for span in pairwise([*starts, xml.rfind(b"</sheetData")])]
    limits.require_within(file_name, sum(widths), limits.MAX_CELLS, "cells")
    limits.require_within(file_name, max(widths, default=0), EXCEL_COLUMNS, "cells in a row")


def _xlsx(file_name: str, content: bytes, sheet: str | None) -> Iterator[tuple[str, Rows]]:
    import openpyxl
    from openpyxl.utils import range_boundaries

    _measure_archive(file_name, content)
    book = openpyxl.load_workbook(
        io.BytesIO(content), read_only=True, data_only=True, keep_links=False
    )
    visible = {page.title: page.sheet_state == "visible" for page in book.worksheets}
    for name in _chosen(file_name, visible, sheet):
        page = book[name]
        # Some programs declare a smaller sheet than they write.
        page.reset_dimensions()
        # Read-only mode has no public way to merged cells, and the other mode loads everything.
        with page._get_source() as source:
            xml = source.read()
        _measure_sheet(file_name, xml)
        merged = [range_boundaries(found.decode()) for found in _MERGED.findall(xml)]
        cells = (
            [
                _shown(cell.value, cell.number_format if cell.data_type == "n" else None)
                for cell in row
            ]
            for row in islice(page.iter_rows(), EXCEL_ROWS)
        )
        yield name, _rows(file_name, cells, [(top, end, left - 1) for left, top, _, end in merged])


def _xls(file_name: str, content: bytes, sheet: str | None) -> Iterator[tuple[str, Rows]]:
    import xlrd

    book = xlrd.open_workbook(file_contents=content, formatting_info=True, logfile=io.StringIO())

    def text(cell: Any) -> str:
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        if cell.ctype == xlrd.XL_CELL_DATE:
            return _shown(xlrd.xldate_as_datetime(cell.value, book.datemode), None)
        value = bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value
        return _shown(value, book.format_map[book.xf_list[cell.xf_index].format_key].format_str)

    visible = {page.name: not page.visibility for page in book.sheets()}
    for name in _chosen(file_name, visible, sheet):
        page = book.sheet_by_name(name)
        merged = [(top + 1, end, left) for top, end, left, _ in page.merged_cells]
        yield name, _rows(file_name, ([*map(text, row)] for row in page.get_rows()), merged)


def _rows(file_name: str, cells: Iterable[list[str]], merged: list[tuple[int, int, int]]) -> Rows:
    """A merged cell, given as (first row, last row, column index), counts in each of its rows."""
    rows: Rows = {}
    count = 0
    for number, row in enumerate(cells, 1):
        count += len(row)
        limits.require_within(file_name, count, limits.MAX_CELLS, "cells")
        if any(row):
            rows[number] = row
    spanned = sum(last - first for first, last, _ in merged)
    limits.require_within(file_name, spanned, limits.MAX_CELLS, "cells")
    for first, last, column in merged:
        if value := rows.get(first, [])[column : column + 1]:
            for row in filter(None, map(rows.get, range(first + 1, last + 1))):
                row += [""] * (column - len(row))
                row[column : column + 1] = value
    return rows
