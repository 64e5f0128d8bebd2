"""Results as files for other programs."""

import csv
import io
from collections.abc import Sequence

import numpy as np

from core.ihc.concordance import Matched
from core.results.maps import SlideMap


def patch_table(slide_map: SlideMap, sections: Sequence[Matched]) -> bytes:
    """A row per analysed patch, in level-0 pixels; prototypes count from 0."""
    arrays = slide_map.arrays
    analysed = arrays["prototype"] >= 0
    side = slide_map.summary["side_px"]
    x, y = arrays["xy"][analysed].T.tolist() if side else [[""] * analysed.sum()] * 2
    columns = {
        "x": x,
        "y": y,
        "prototype": arrays["prototype"][analysed].tolist(),
        "size": [side or ""] * len(x),
        **{name: a[analysed] for name, a in sorted(arrays.items()) if a.dtype.kind == "f"},
    }
    for name, values in _stain_columns(sections, len(analysed)).items():
        columns[name] = ["" if np.isnan(value) else f"{value:.4g}" for value in values[analysed]]
    text = io.StringIO()
    csv.writer(text).writerow(columns)
    # Numbers need no quoting, and the writer takes twice as long to find that out.
    cells = [map(str, column) for column in columns.values()]
    text.writelines(",".join(row) + "\r\n" for row in zip(*cells, strict=True))
    return text.getvalue().encode()


def _stain_columns(sections: Sequence[Matched], patches: int) -> dict[str, np.ndarray]:
    """A heading starts with our own word, so that no slide's name can make it a formula."""
    columns, names = {}, [one.section.name for one in sections]
    for one in sections:
        name, scoring = one.section.name, one.scoring
        name += f" {one.section.id}" if names.count(name) > 1 else ""
        if one.stain:
            heading = f"ihc_share {name} ({scoring.chromogen} > {scoring.threshold})"
            columns[heading] = one.stain.share(scoring)
        else:
            why = "alignment unreliable" if one.verdict and not one.verdict.usable else "unmeasured"
            columns[f"ihc_share {name} ({why})"] = np.full(patches, np.nan)
    if nuclei := [one.stain.nuclei for one in sections if one.stain]:
        columns["nuclear_density"] = nuclei[0]
    return columns
