"""Which patches belong to a drawn region: those whose centre lies in it."""

import json

import numpy as np
import shapely
from shapely.geometry import shape

from core.study.slides import Slide


def inside(region: shapely.Geometry, xy: np.ndarray, side_px: int) -> np.ndarray:
    return shapely.intersects_xy(region, xy + side_px / 2)


def drawn(slide: Slide, effect: str) -> shapely.Geometry:
    """All that people marked to `exclude` or to `add`; it may be empty."""
    geometries = json.loads(slide.regions)[effect] if slide.regions else []
    return shapely.union_all([shapely.make_valid(shape(geometry)) for geometry in geometries])


def excluded(slide: Slide, xy: np.ndarray, side_px: int) -> np.ndarray:
    if not (slide.regions and side_px):
        return np.zeros(len(xy), bool)
    return inside(drawn(slide, "exclude"), xy, side_px)
