"""A model's prototypes as a table, and as an atlas to print. Neither lists a slide or a patient."""

from base64 import b64encode
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

from core.errors import SlideError
from core.files import timestamp
from core.geometry import Box
from core.results.gallery import Sample, gallery
from core.results.models import Model
from core.results.naming import descriptions_of, named
from core.results.tables import spreadsheet
from core.results.travelling import MAX_EXAMPLES
from core.slides.display import Display
from core.study.study import Study

TEMPLATE = Path(__file__).parents[2] / "assets" / "templates" / "atlas.html"
PICTURE_PX = 224
READERS = 4

Row = dict[str, Any]


def figures_of(model: Model, index: int) -> Row:
    """Those by class are None without training, and for a prototype that training left out."""
    by_class = dict.fromkeys(("share_positive", "share_negative", "share_d", "evidence_d"))
    left_out = False
    if training := model.training:
        evaluation = training["evaluation"]
        shares = [evaluation["mean_shares"][side][index] for side in ("positive", "negative")]
        # After a refit, the numbers of the artefacts are those of the earlier prototypes.
        left_out = index in training["artefacts_left_out"] and not any(shares)
        if not left_out:
            values = (*shares, evaluation["share_d"][index], evaluation["evidence_d"][index])
            by_class = dict(zip(by_class, values, strict=True))
    return {"share": model.shares[index], **by_class, "left_out": left_out}


def prototype_rows(study: Study, model: Model) -> list[Row]:
    return [
        {
            "number": index + 1,
            **asdict(named(index, one)),
            **figures_of(model, index),
            "author": one.author or None,
            "written_at": one.written_at or None,
        }
        for index, one in enumerate(descriptions_of(study, model))
    ]


def table(model: Model, rows: Sequence[Row]) -> bytes:
    training = model.training or {}
    same = {key: training.get(key) for key in ("target", "positive", "negative")}
    same |= {"model": model.reference, "prototype_set": model.prototype_set}
    return spreadsheet([*rows[0], *same], ([*row.values(), *same.values()] for row in rows))


def typical_pictures(display: Display, model: Model, sample: Sample) -> list[list[bytes]]:
    """JPEG files for each prototype. A slide that cannot be read gives its turn to the next."""

    def pictures(prototype: int) -> list[bytes]:
        found = []
        for patch in islice(gallery(sample, prototype, "typical"), 3 * MAX_EXAMPLES):
            box = Box(patch.x, patch.y, patch.x + patch.side_px, patch.y + patch.side_px)
            try:
                found.append(display.patch(patch.slide.info, box, PICTURE_PX))
            except SlideError:
                continue
            if len(found) == MAX_EXAMPLES:
                break
        return found

    with ThreadPoolExecutor(READERS) as pool:
        return list(pool.map(pictures, range(len(model.shares))))


def atlas(
    model: Model,
    rows: Sequence[Row],
    own: Sequence[Sequence[bytes]],
    brought: Sequence[Sequence[bytes]],
) -> bytes:
    """One HTML file. A prototype with no `own` pictures shows those `brought` in the model."""
    from jinja2 import Environment, StrictUndefined

    environment = Environment(autoescape=True, undefined=StrictUndefined)
    entries = [
        row | {"pictures": [b64encode(picture).decode() for picture in some or others]}
        for row, some, others in zip(rows, own, brought, strict=True)
    ]
    template = environment.from_string(TEMPLATE.read_text("utf-8"))
    return template.render(model=model, entries=entries, date=timestamp()[:10]).encode()
