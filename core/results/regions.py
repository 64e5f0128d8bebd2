"""Which patches belong to a drawn region: those whose centre lies in it."""

import json

import numpy as np
import shapely
from shapely.geometry import shape

from core.study.slides import Slide


def inside(region: shapely.Geometry, xy: np.ndarray, side_px: int) -> np.ndarray:
    return shapely.intersects_xy(region, xy + side_px / 2)


def drawn(slide: Slide, effect: str) -> list[shapely.Geometry]:
    """What people marked to `exclude` or to `add`."""
    return [shape(one) for one in json.loads(slide.regions)[effect]] if slide.regions else []


def excluded(slide: Slide, xy: np.ndarray, side_px: int) -> np.ndarray:
    marked = np.zeros(len(xy), bool)
    for region in drawn(slide, "exclude") if side_px else []:
        marked |= inside(region, xy, side_px)
    return marked
