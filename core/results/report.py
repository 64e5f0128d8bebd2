"""The case report: one slide's results as a single HTML file that needs nothing else."""

import json
from base64 import b64encode
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import shapely
from shapely.geometry import shape

from core.errors import SlideError
from core.files import timestamp
from core.geometry import Box, Raster
from core.ihc.concordance import Matched, matched_sections, relate
from core.ihc.transform import read_registration
from core.results import overview as pictures
from core.results.audience import INSIDER, Audience
from core.results.maps import SlideMap
from core.results.models import Model
from core.results.naming import Named, named_prototypes
from core.results.overview import Overview
from core.results.patients import labels_for, pooled_patients, read_patient_call, training_record
from core.results.wording import training_facts
from core.slides.decoders import Decoders
from core.slides.display import Display
from core.study.annotations import Annotation, annotations_of
from core.study.reviews import reviews_of
from core.study.slides import Slide
from core.study.study import Study

TEMPLATES = Path(__file__).parents[2] / "assets" / "templates"
EXAMPLES = 3
EXAMPLE_PX = 160
MOST_ILLUSTRATED = 12
"""The largest prototypes get examples. So does every other one that has a description."""
MOST_ANNOTATIONS = 40


def case_report(
    study: Study,
    display: Display,
    decoders: Decoders,
    model: Model,
    slide: Slide,
    slide_map: SlideMap,
    audience: Audience = INSIDER,
) -> bytes:
    """`slide_map` is finished, and the audience may see this slide."""
    named, summary = named_prototypes(study, model), slide_map.summary
    annotations = audience.annotations(annotations_of(study, slide.id))
    # Those that change the call come first, so that a long list does not push them out.
    listed = sorted(annotations, key=lambda one: one.effect == "none")[:MOST_ANNOTATIONS]
    sections = matched_sections(study, model, slide) if summary["side_px"] else []
    try:
        shown = (
            _pictures(display, model, slide, slide_map, named, listed, sections)
            if slide.image
            else {}
        )
    except SlideError:
        shown = {}
    aligned = [one.section for one in sections if one.stain and shown]
    page = _template().render(
        slide=slide,
        model=model,
        summary=summary,
        prototypes=named,
        illustrated=_illustrated(named, summary["shares"]),
        pictures=shown,
        warped={one.id: _warped(study, decoders, slide, one, shown["size"]) for one in aligned},
        sections=[
            (one, one.stain and relate(slide_map, one.stain, one.scoring)) for one in sections
        ],
        regions=json.loads(slide.regions or "{}"),
        annotations=[(one, _measurement(one, slide.mpp)) for one in listed],
        unlisted=len(annotations) - len(listed),
        reviews=audience.reviews(reviews_of(study, model.id, slide.id)),
        public=audience.public,
        now=timestamp(),
        **(
            _call_context(study, model, slide, slide_map, named, audience) if model.training else {}
        ),
    )
    return page.encode()


def _call_context(
    study: Study,
    model: Model,
    slide: Slide,
    slide_map: SlideMap,
    named: list[Named],
    audience: Audience,
) -> dict[str, Any]:
    siblings = study.slides.with_siblings(slide)
    pooled = pooled_patients(model, siblings).get(slide.patient or "", [])
    if any(audience.hidden(one.id) for one in pooled):
        pooled = []
    prototype, unscored = slide_map.arrays["prototype"], np.isnan(slide_map.arrays["prediction"])
    return {
        "facts": training_facts(model),
        "label": labels_for(study, model).get(slide.id),
        "trained_on": training_record(study, model, siblings),
        "pooled": pooled,
        "patient_call": read_patient_call(study, model, pooled),
        "left_out": int((unscored & (prototype >= 0)).sum()),
        "counted_artefacts": [
            named[index].name for index in np.unique(prototype[~unscored]) if named[index].artefact
        ],
    }


def _illustrated(named: list[Named], shares: list[float]) -> list[int]:
    present = [index for index, share in enumerate(shares) if share]
    largest = sorted(present, key=lambda index: -shares[index])[:MOST_ILLUSTRATED]
    return [index for index in present if index in largest or named[index].description]


def _pictures(
    display: Display,
    model: Model,
    slide: Slide,
    slide_map: SlideMap,
    named: list[Named],
    annotations: list[Annotation],
    sections: list[Matched],
) -> dict[str, Any]:
    info, arrays, summary = slide.info, slide_map.arrays, slide_map.summary
    xy, prototype, side = arrays["xy"], arrays["prototype"], summary["side_px"]
    tissue = display.thumbnail(info, pictures.LONGER_SIDE_PX)
    overview = Overview(tissue, info.bounds, xy if side else xy[:0], side or 0)
    shown: dict[str, Any] = {
        "size": overview.size,
        "bar": overview.scale_bar(slide.mpp),
        "tissue": tissue,
        "outlines": [_outlines(one, overview) for one in annotations],
    }
    if not side:
        return shown

    def examples(index: int) -> list[bytes]:
        own = prototype == index
        corners = pictures.typical_patches(xy[own], arrays["distance"][own], side, EXAMPLES)
        return [display.patch(info, Box(x, y, x + side, y + side), EXAMPLE_PX) for x, y in corners]

    shown["examples"] = {index: examples(index) for index in _illustrated(named, summary["shares"])}
    palette = [one.colour for one in named]
    shown["prototypes"] = overview.painted(pictures.prototype_colours(prototype, palette))
    shown["stain_stops"] = pictures.STAIN_STOPS
    shown["stains"] = {
        one.section.id: overview.painted(pictures.stain_colours(one.stain.share(one.scoring)))
        for one in sections
        if one.stain
    }
    if model.training:
        top = pictures.evidence_top(model.training["scales"]["evidence"])
        colours = pictures.evidence_colours(arrays["evidence"] * summary["analysed"], top)
        shown |= {"evidence": overview.painted(colours), "top": top}
        shown["stops"] = pictures.EVIDENCE_STOPS
    return shown


def _warped(
    study: Study, decoders: Decoders, he: Slide, section: Slide, size: tuple[int, int]
) -> bytes | None:
    """The section in the other pictures' frame, at half their size since it prints smaller."""
    from core.ihc.warping import warped_picture

    bounds, (width, height) = he.info.bounds, (-(-side // 2) for side in size)
    raster = Raster(bounds.left, bounds.top, max(bounds.width, bounds.height) / max(width, height))
    try:
        registration = read_registration(study, he, section)
        return decoders.call(warped_picture, section.info, registration, raster, (width, height))
    except SlideError:
        return None


def _outlines(annotation: Annotation, overview: Overview) -> list[list[list[float]]]:
    """Lines in the overview's pixels."""
    drawn = shapely.transform(shape(annotation.geometry), overview.from_slide).simplify(0.5)
    lines = shapely.get_parts(drawn if annotation.kind == "ruler" else drawn.boundary)
    return [shapely.get_coordinates(line).round(1).tolist() for line in lines]


def _measurement(annotation: Annotation, mpp: float | None) -> str:
    drawn = shapely.make_valid(shape(annotation.geometry))
    if annotation.kind == "ruler":
        return _length(drawn.length * (mpp or 1), mpp)
    if not mpp:
        return f"{drawn.area:,.0f} px²"
    area_um2 = drawn.area * mpp**2
    return f"{_three_figures(area_um2 / 1e6)} mm²" if area_um2 >= 1e4 else f"{area_um2:,.0f} µm²"


def _three_figures(value: float) -> str:
    return f"{float(f'{value:.3g}'):g}"


def _length(size: float, mpp: float | None) -> str:
    if not mpp:
        return f"{size:,.0f} px"
    return f"{_three_figures(size / 1000)} mm" if size >= 1000 else f"{_three_figures(size)} µm"


def _signed(value: float, digits: int = 2) -> str:
    return f"{value:+.{digits}f}".replace("-", "−") if round(value, digits) else f"{0:.{digits}f}"


def _probability(value: float) -> str:
    """Never 0.00 or 1.00: no model is that sure."""
    return "<0.01" if value < 0.005 else ">0.99" if value >= 0.995 else f"{value:.2f}"


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "inlined": lambda jpeg: "data:image/jpeg;base64," + b64encode(jpeg).decode(),
        # Inside <style>, HTML's escapes mean nothing. A space that follows one of CSS's is dropped.
        "css_text": lambda text: "".join(f"\\{ord(letter):x} " for letter in text),
        "distance": _length,
        "signed": _signed,
        "probability": _probability,
        "percent": lambda share: "<1%" if 0 < share < 0.005 else f"{int(100 * share + 0.5)}%",
        "counted": lambda count, one, many="": (
            f"{count:,} {one if count == 1 else many or one + 's'}"
        ),
        "when": lambda time: f"{datetime.fromisoformat(time):%Y-%m-%d %H:%M %Z}",
    }
    return environment.get_template("report.html")
