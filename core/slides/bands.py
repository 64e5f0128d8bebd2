"""The overview of a large slide without a pyramid, for which every tile has to be decoded."""

import math
from dataclasses import replace

import numpy as np

from core.progress import Progress
from core.slides.decoders import Decoders
from core.slides.info import SlideInfo
from core.slides.pixels import Overview, read_overview
from core.slides.pyramid import best_level, stored_levels

BAND_PIXELS = 200_000_000


def band_count(info: SlideInfo, downsample: float) -> int:
    bounds, level = info.bounds, best_level(stored_levels(info.levels), downsample)
    return math.ceil(bounds.width * bounds.height / level.downsample**2 / BAND_PIXELS)


def banded_overview(
    decoders: Decoders, info: SlideInfo, downsample: float, progress: Progress
) -> Overview | None:
    """In short calls, which can be counted and stopped. None where one call is short enough."""
    if (count := band_count(info, downsample)) < 2:
        return None
    rows = math.ceil(info.bounds.height / downsample)
    starts, bands = range(0, rows, math.ceil(rows / count)), list[Overview]()
    for start in starts:
        progress.update("Reading a slide with no pyramid", len(bands), len(starts))
        wanted = range(start, min(rows, start + starts.step))
        bands.append(decoders.call(read_overview, info, downsample, wanted))
    rgb, scanned = np.vstack([b.rgb for b in bands]), np.vstack([b.scanned for b in bands])
    return replace(bands[0], rgb=rgb, scanned=scanned)
