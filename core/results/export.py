"""Results as files for other programs."""

import csv
from pathlib import Path

from core.files import publishing
from core.results.maps import SlideMap


def write_patch_table(slide_map: SlideMap, path: Path) -> int:
    """A row per analysed patch, in level-0 pixels; prototypes count from 0. Returns the rows."""
    arrays = slide_map.arrays
    analysed = arrays["prototype"] >= 0
    side = slide_map.summary["side_px"]
    x, y = arrays["xy"][analysed].T if side else [[""] * analysed.sum()] * 2
    columns = {
        "x": x,
        "y": y,
        "prototype": arrays["prototype"][analysed],
        "size": [side or ""] * len(x),
        **{name: a[analysed] for name, a in sorted(arrays.items()) if a.dtype.kind == "f"},
    }
    with publishing(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(columns)
        table.writerows(zip(*columns.values(), strict=True))
    return len(x)
