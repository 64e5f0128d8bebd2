"""Registering an H&E slide to a serial section, once."""

from dataclasses import replace

import numpy as np

from core.errors import MorphoscopeError, NoTissue
from core.ihc.align import align
from core.ihc.manual import align_by_points, forget_alignment, given_points
from core.ihc.sections import Section
from core.ihc.transform import Registration, read_registration, write_registration
from core.pipeline.engine import Engine
from core.progress import QUIET, Progress
from core.slides.bands import banded_overview
from core.slides.info import SlideInfo
from core.slides.pixels import read_overview
from core.study.slides import Slide

HE_PX = 1024
# The specimen may be a small part of an IHC slide that also carries a control.
IHC_PX = 2048


def register(
    engine: Engine, he: Slide, ihc: Slide, *, again: bool = False, progress: Progress = QUIET
) -> Registration:
    if again:
        forget_alignment(engine.study, he, ihc)
    if stored := read_registration(engine.study, he, ihc):
        return stored
    if pairs := given_points(engine.study, he, ihc):
        return align_by_points(engine.study, he, ihc, np.array(pairs))
    progress.update("Aligning the sections")
    registration = align(
        _section(engine, he, HE_PX),
        _section(engine, ihc, IHC_PX),
        ihc_px_per_he_px=he.mpp / ihc.mpp if he.mpp and ihc.mpp else None,
    )
    write_registration(engine.study, he, ihc, registration)
    return registration


def _section(engine: Engine, slide: Slide, long_px: int) -> Section:
    """The tissue is found first, so that a small biopsy on a whole slide keeps its detail."""
    if not slide.brightfield:
        raise MorphoscopeError(
            f"{slide.name} is not a brightfield colour image, so it cannot be aligned "
            "automatically. Click matching points, or give them with --pairs."
        )
    if box := _read(engine, slide.info, HE_PX).tissue_box():
        section = _read(engine, replace(slide.info, bounds=box), long_px)
        if section.density.any():
            return section
    raise NoTissue(
        f"No tissue was found on {slide.name}. If it is very pale, give matching points "
        "with --pairs."
    )


def _read(engine: Engine, info: SlideInfo, long_px: int) -> Section:
    downsample = max(1, max(info.bounds.width, info.bounds.height) / long_px)
    banded = banded_overview(engine.decoders, info, downsample, QUIET)
    overview = banded or engine.decoders.call(read_overview, info, downsample)
    return Section(overview.rgb, overview.scanned, overview.raster)
