"""Finer heatmaps for a region of a slide, block by block. The slide's call never reads them."""

import time
from collections.abc import Callable, Iterator

import numpy as np

from core.encoders.dense import CELLS, HALO, DenseEncoder, dense_encoder
from core.geometry import Box
from core.heads.dense import CellScorer
from core.patches.prepare import prepare_patches
from core.pipeline.analyse import analyse
from core.pipeline.engine import Engine
from core.pipeline.fine_reading import cell_centres, on_tissue, read_mosaic
from core.pipeline.loading import load
from core.pipeline.regions import patches_in_use
from core.progress import QUIET, Progress
from core.recipe import Recipe
from core.results.fine import (
    DENSE,
    OVERLAPPING,
    FineFile,
    FineMap,
    patches_under,
    require_refinable,
    require_within_limit,
)
from core.results.models import Model
from core.results.tissue import tissue_mask
from core.study.slides import Slide

STAGE = "Refining"
Tick = Callable[[float], None]
Batches = Iterator[tuple[np.ndarray, np.ndarray]]
"""Flat indices of a block's cells, and their features."""


def refine(
    engine: Engine, slide: Slide, model: Model, region: Box, *, progress: Progress = QUIET
) -> FineMap:
    """Returns all the cells that the slide has, from this region and earlier ones."""
    require_refinable(model)
    slide_map = analyse(engine, slide, model, progress=progress)
    file, recipe = FineFile(engine.study, model, slide), model.recipe
    side, under = slide_map.summary["side_px"], patches_under(slide_map, region)
    require_within_limit(under)
    if not len(xy := file.missing(under)):
        return file.read()

    progress.update("Loading the encoder")
    reader, classifier = (
        _Reader(engine, slide, recipe, side, progress),
        load(model, engine.device)[1],
    )
    assert classifier
    bag = patches_in_use(engine, slide, recipe, progress=progress).bag
    scorer, method = CellScorer(classifier, classifier.patches_of(bag.chunks())), reader.method
    blocks = method.blocks(xy, side)
    mask = tissue_mask(engine.study, engine.decoders, slide, recipe.tissue)
    centres = cell_centres(np.concatenate(blocks), side, method.cells)
    tissue = engine.decoders.call(on_tissue, mask, slide, centres)
    total, done = sum(method.work(block, side) for block in blocks), 0
    ends = np.cumsum([len(block) for block in blocks])
    started = time.monotonic()
    for block, wanted in zip(blocks, np.split(tissue, ends[:-1]), strict=True):
        work = method.work(block, side)

        def tick(part: float, done: int = done, work: int = work) -> None:
            progress.update(STAGE, done + int(part * work), total)

        tick(0)
        arrays = {name: np.full(wanted.shape, np.nan, np.float32) for name in scorer.layers}
        for cells, features in reader.features(block, wanted, tick):
            for name, values in scorer.values(features).items():
                arrays[name].flat[cells] = values
        done += work
        file.add(FineMap({"xy": block, **arrays}, method, (time.monotonic() - started) / done))
    return file.read()


class _Reader:
    """Features of cells, in the way that the recipe's encoder allows."""

    def __init__(
        self, engine: Engine, slide: Slide, recipe: Recipe, side_px: int, progress: Progress
    ) -> None:
        self._engine, self._info, self._recipe, self._side = engine, slide.info, recipe, side_px
        self._dense = dense_encoder(engine.weights(recipe, progress), engine.device)
        self.method = DENSE if self._dense else OVERLAPPING
        if not self._dense:
            # Now, so that loading it is not taken for the pace of the first block.
            engine.encoder(recipe, progress=progress)

    def features(self, xy: np.ndarray, wanted: np.ndarray, tick: Tick) -> Batches:
        """[n, 2] patches and [n, rows, columns] which of their cells are wanted."""
        cells = np.flatnonzero(wanted)
        if len(cells) and self._dense:
            yield cells, self._in_one_pass(self._dense, xy, tick)[wanted]
        elif len(cells):
            yield from self._overlapping(xy, cells, tick)

    def _in_one_pass(self, encoder: DenseEncoder, xy: np.ndarray, tick: Tick) -> np.ndarray:
        """-> [n, rows, columns, dim]"""
        corner, side = xy.min(axis=0), self._side
        places = (xy - corner) // side
        columns, rows = extent = places.max(axis=0) + 1
        with_halo = corner - HALO * side, extent + 2 * HALO
        image = self._engine.decoders.call(read_mosaic, self._info, *with_halo, side, self._recipe)
        features = encoder.encode(image, tick).reshape(rows, CELLS, columns, CELLS, -1)
        return features[places[:, 1], :, places[:, 0]]

    def _overlapping(self, xy: np.ndarray, cells: np.ndarray, tick: Tick) -> Batches:
        """A cell has the features of the patch centred on it, unless that is blank or damaged."""
        encoder, side = self._engine.encoder(self._recipe), self._side
        centres = cell_centres(xy, side, OVERLAPPING.cells).reshape(-1, 2)[cells]
        corners = (centres - side / 2).round().astype(np.int64)
        read = self._engine.decoders.call(prepare_patches, self._info, corners, side, self._recipe)
        for start in range(0, len(read.patches), encoder.batch_size):
            tick(start / len(read.patches))
            batch = slice(start, start + encoder.batch_size)
            yield cells[read.kept][batch], encoder.encode(read.patches[batch])
