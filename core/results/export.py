"""Results as files for other programs."""

import csv
import io

from core.results.maps import SlideMap


def patch_table(slide_map: SlideMap) -> bytes:
    """A row per analysed patch, in level-0 pixels; prototypes count from 0."""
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
    text = io.StringIO()
    csv.writer(text).writerows([columns, *zip(*columns.values(), strict=True)])
    return text.getvalue().encode()
