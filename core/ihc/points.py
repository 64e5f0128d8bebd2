"""Points that people give: reading them, and a registration from matching ones."""

import math
import re
from pathlib import Path

import numpy as np

from core.errors import MorphoscopeError
from core.geometry import Raster
from core.ihc.transform import Registration, Verdict
from core.labels.limits import MAX_BYTES
from core.labels.table import Table, read_tables

MAX_COORDINATE = 1e9
MIN_BREADTH = 0.02
"""Of the matching points, as a part of their length."""
MAX_STRETCH = 2
CHECK_MISS, MAX_MISS = 0.05, 0.25
"""How far a matching point may be from the fit, as a part of the points' spread."""

_SUMMARY = re.compile(
    r"(?i)((grand |sub-?)?total[se]?|sum(me)?|gesamt|mean|median|average|avg|mittelwert|moyenne"
    r"|合[计計]|平均)( ?\(.*\))? ?:?"
)
_STATISTIC = re.compile(r"(?i)(sd|sem?|st\w*\.? ?dev\w*|std|(min|max)(imum)?|count|n):?")


def read_columns(path: Path, headings: tuple[str, ...]) -> np.ndarray:
    """[rows, len(headings)]; other columns, and a total or mean below the rows, are ignored."""
    with path.open("rb") as file:
        table = read_tables(path.name, file.read(MAX_BYTES + 1), headings=headings)[0]
    count, used = _count_points(table), {}
    for heading in headings:
        found = table.find(heading)
        if found is None:
            raise MorphoscopeError(
                f"{path.name} has no column {heading}. Its first row must name the columns "
                f"{', '.join(headings)}."
            )
        used[heading] = table.columns[found][:count]
    columns = [
        [_number(cell, f"{heading} of point {n}", path) for n, cell in enumerate(cells, start=1)]
        for heading, cells in used.items()
    ]
    if table.separator:
        cells_used = [cell for cells in used.values() for cell in cells]
        _require_decimals(path, cells_used, ".," if table.separator == ";" else ",")
    points = np.array(columns).T
    _require_no_sum(path, points)
    return points


def _count_points(table: Table) -> int:
    """The rows above any summary, such as a spreadsheet's Total or ImageJ's Mean, SD, Min, Max."""
    rows = list(zip(*table.columns.values(), strict=True))
    named = ((n, cell) for n, row in enumerate(rows) for cell in row if _SUMMARY.fullmatch(cell))
    count, word = next(named, (len(rows), ""))
    if not count or not all(
        any(_SUMMARY.fullmatch(cell) or _STATISTIC.fullmatch(cell) for cell in row)
        for row in rows[count:]
    ):
        raise MorphoscopeError(
            f"In {table.name}, point {count + 1} is called {word[:40]!r}, like a summary of the "
            "others, but does not come after them. Delete that row, or rename it if it is a point."
        )
    return count


def _require_no_sum(path: Path, points: np.ndarray) -> None:
    # Among three points, or corners that begin at 0, the last is often the others' sum by chance.
    *others, last = points
    if len(others) > 2 and points.min() > 0 and np.abs(np.sum(others, axis=0) - last).max() < 1:
        raise MorphoscopeError(
            f"The last row of {path.name} is the sum of the others, like a total. Delete it, or "
            "move it up if it is a point."
        )


def _require_decimals(path: Path, cells: list[str], marks: str) -> None:
    """Refuses 1,234 unless another number shows that the mark does not part thousands."""
    for mark in marks:
        grouped = re.compile(rf"-?(0|[1-9][0-9]{{0,2}}([{mark}][0-9]{{3}})?)")
        marked = next((cell for cell in cells if mark in cell), None)
        if marked and all(map(grouped.fullmatch, cells)):
            raise MorphoscopeError(
                f"In {path.name}, {marked} could be {marked.replace(mark, '')} or about "
                f"{marked.partition(mark)[0]}. Save it without thousands separators, and with "
                "fewer or more than three decimals."
            )


def _number(cell: str, what: str, path: Path) -> float:
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        value = math.nan
    if not abs(value) < MAX_COORDINATE:
        raise MorphoscopeError(
            f"In {path.name}, {what} is {cell[:40]!r}. Give a number of level-0 pixels, "
            "without thousands separators."
        )
    return value


def from_pairs(he_xy: np.ndarray, ihc_xy: np.ndarray) -> Registration:
    """The affine that fits [n, 2] matching points best."""
    if len(he_xy) < 3 or _in_line(he_xy) or _in_line(ihc_xy):
        raise MorphoscopeError(
            "An alignment needs three or more matching points that are not in a line. "
            "Choose points that are spread over the tissue."
        )
    source = np.column_stack([he_xy, np.ones(len(he_xy))])
    affine = np.linalg.lstsq(source, ihc_xy)[0].T
    spread = math.sqrt(ihc_xy.var(axis=0).sum())
    miss = np.linalg.norm(source @ affine.T - ihc_xy, axis=1).max() / spread
    if miss > MAX_MISS or np.linalg.cond(affine[:, :2]) > MAX_STRETCH:
        raise MorphoscopeError(
            "These matching points do not fit one section laid on another. Check that each row "
            "is one place on both slides, and that all lie on tissue that moved as one."
        )
    verdict = Verdict.check if miss > CHECK_MISS else Verdict.good
    return Registration(
        ihc_from_he=affine[None],
        fragment=np.zeros((1, 1), np.uint8),
        to_tissue=np.zeros((1, 1), np.uint8),
        raster=Raster(0, 0, 1),
        displacement=np.zeros((1, 1, 2), np.float32),
        verdict=verdict,
        verdicts=(verdict,),
        score=None,
    )


def _in_line(xy: np.ndarray) -> bool:
    length, breadth = np.linalg.svd(xy - xy.mean(axis=0), compute_uv=False)
    return bool(breadth <= MIN_BREADTH * length)
