"""The patches that count for a slide: its tissue, less and plus what people have drawn."""

from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass

import numpy as np
import shapely

from core.errors import MorphoscopeError, NoTissue
from core.features.bags import Bag, only
from core.features.store import FeatureFile, Layout
from core.geometry import side_px
from core.patches.order import even_order
from core.pipeline.engine import Engine
from core.pipeline.extract import Listener, extract
from core.progress import QUIET, Progress
from core.recipe import Recipe
from core.results.regions import drawn, excluded, inside
from core.study.slides import Slide

MAX_ADDED = 200_000


@dataclass(frozen=True, slots=True)
class InUse:
    bag: Bag
    layout: Callable[[], Layout]
    """Of the bag's rows. It is worked out on demand, since that is slow for imported features."""


def patches_in_use(
    engine: Engine,
    slide: Slide,
    recipe: Recipe,
    *,
    progress: Progress = QUIET,
    listener: Listener | None = None,
) -> InUse:
    """Encodes what is missing. Drawing a region never has the rest encoded again."""
    additions = drawn(slide, "add")
    files: list[FeatureFile] = []
    try:
        files.append(extract(engine, slide, recipe, progress=progress, listener=listener).features)
    except NoTissue:
        if not additions:
            raise
    if not slide.regions:
        return InUse(Bag(files), lambda: files[0].layout(engine.decoders))
    layouts = [file.layout(engine.decoders) for file in files]
    warnings = [warning for layout in layouts for warning in layout.warnings]
    if layouts and not layouts[0].side_px:
        warnings.append("Drawn regions are ignored, since these features have no known places.")
    elif additions and recipe.imported:
        warnings.append("Added regions are ignored, since imported features cannot be extended.")
    elif additions:
        # Each has a file of its own, so that drawing another leaves it as it is.
        for extra in _missed(slide, recipe, additions, layouts):
            try:
                files.append(
                    extract(engine, slide, recipe, progress=progress, extra=extra).features
                )
                layouts.append(files[-1].layout())
            except NoTissue:
                warnings.append("The edge filter rejected all of an added region as blank.")
    if not layouts:
        raise _nothing_left(slide)
    side = layouts[0].side_px
    xy = np.concatenate([layout.xy for layout in layouts])
    kept = ~excluded(slide, xy, side)
    if len(layouts) > 1:
        # Added regions may overlap.
        kept &= np.isin(np.arange(len(xy)), np.unique(xy, axis=0, return_index=True)[1])
    if not kept.any():
        raise _nothing_left(slide)
    by_file = np.split(kept, np.cumsum([file.count for file in files])[:-1])
    sources = [part for file, rows in zip(files, by_file, strict=True) for part in only(file, rows)]
    damaged = np.unique(np.concatenate([layout.unreadable_xy for layout in layouts]), axis=0)
    damaged = damaged[~excluded(slide, damaged, side)]
    whole = Layout(xy[kept], side, damaged, tuple(warnings), np.zeros(kept.sum(), bool))
    return InUse(Bag(sources), lambda: whole)


def _nothing_left(slide: Slide) -> NoTissue:
    return NoTissue(f"No patch of {slide.name} is left to analyse. Change its drawn regions.")


def _missed(
    slide: Slide, recipe: Recipe, regions: list[shapely.Geometry], found: list[Layout]
) -> list[Layout]:
    """For each region that has any, the patches that tissue detection did not take."""
    side = side_px(recipe.patch_um or 0, um_per_px=slide.require_mpp())
    known = {(x, y) for one in found for x, y in [*one.xy.tolist(), *one.unreadable_xy.tolist()]}
    scanned, missed, total = shapely.box(*astuple(slide.info.bounds)), [], 0
    for region in shapely.intersection(regions, scanned):
        places = [at for at in _lattice_in(region, side) if at not in known]
        if (total := total + len(places)) > MAX_ADDED:
            raise MorphoscopeError(
                f"Over {MAX_ADDED:,} patches were added to {slide.name}. Draw smaller regions."
            )
        if len(xy := np.array(places)):
            missed.append(
                Layout(xy[even_order(xy, side)], side, xy[:0], (), np.zeros(len(xy), bool))
            )
    return missed


def _lattice_in(region: shapely.Geometry, side: int) -> Iterator[tuple[int, int]]:
    if region.is_empty:
        return
    left, top, right, bottom = (int(edge // side) for edge in region.bounds)
    xs = side * np.arange(left, right + 1)
    for y in range(side * top, side * (bottom + 1), side):
        row = np.stack([xs, np.full_like(xs, y)], axis=1)
        yield from ((x, y) for x in xs[inside(region, row, side)].tolist())
