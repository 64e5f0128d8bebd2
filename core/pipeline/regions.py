"""The patches that count for a slide: its tissue, less and plus what people have drawn."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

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
    adding = slide.regions is not None and not drawn(slide, "add").is_empty
    files: list[FeatureFile] = []
    try:
        files.append(extract(engine, slide, recipe, progress=progress, listener=listener).features)
    except NoTissue:
        if not adding:
            raise
    if not slide.regions:
        return InUse(Bag(files), lambda: files[0].layout(engine.decoders))
    layouts = [file.layout(engine.decoders) for file in files]
    warnings = [warning for layout in layouts for warning in layout.warnings]
    if adding and recipe.imported:
        warnings.append("Added regions are ignored, since imported features cannot be extended.")
    elif adding and (extra := _added(slide, recipe, layouts)):
        files.append(extract(engine, slide, recipe, progress=progress, extra=extra).features)
        layouts.append(files[-1].layout())
    kept = [~excluded(slide, layout.xy, layout.side_px) for layout in layouts]
    sources = [part for file, rows in zip(files, kept, strict=True) for part in only(file, rows)]
    if not sources:
        raise NoTissue(f"No patch of {slide.name} is left to analyse. Change its drawn regions.")
    xy = np.concatenate([layout.xy[rows] for layout, rows in zip(layouts, kept, strict=True)])
    whole = replace(layouts[0], xy=xy, warnings=tuple(warnings), rejected=np.zeros(len(xy), bool))
    return InUse(Bag(sources), lambda: whole)


def _added(slide: Slide, recipe: Recipe, layouts: list[Layout]) -> Layout | None:
    side = side_px(recipe.patch_um or 0, um_per_px=slide.require_mpp())
    region, scanned = drawn(slide, "add"), slide.info.bounds
    left, top, right, bottom = region.bounds
    columns = np.arange(max(left, scanned.left) // side, min(right, scanned.right) / side)
    rows = np.arange(max(top, scanned.top) // side, min(bottom, scanned.bottom) / side)
    lattice = side * np.stack(np.meshgrid(columns, rows), axis=-1).reshape(-1, 2).astype(np.int64)
    known = {(x, y) for one in layouts for x, y in [*one.xy.tolist(), *one.unreadable_xy.tolist()]}
    xy = np.array(
        [at for at in lattice[inside(region, lattice, side)].tolist() if tuple(at) not in known]
    )
    if len(xy) > MAX_ADDED:
        raise MorphoscopeError(f"Over {MAX_ADDED:,} patches were added to {slide.name}. Draw less.")
    return (
        Layout(xy[even_order(xy, side)], side, xy[:0], (), np.zeros(len(xy), bool))
        if len(xy)
        else None
    )
