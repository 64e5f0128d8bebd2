"""Patches from a slide file against OpenSlide's `read_region`, and the loop that collects them."""

import time
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import openslide
import tifffile
from PIL import Image

from benchmarks.bench import Bench
from benchmarks.repeated import write_repeated
from benchmarks.rows import Row, at_least, noted, under
from core.features.store import Layout
from core.patches.order import along_curve, even_order
from core.pipeline.engine import Engine
from core.pipeline.extract import RUN, extract, plan
from core.recipe import PATCH_PX, Recipe
from core.slides.decoders import Decoders
from core.slides.info import SlideInfo
from core.slides.pixels import read_patches
from core.slides.sources import DECODE_CACHE_BYTES

RECIPE = Recipe("nothing", "")
ROUNDS = 3
TIMED_PATCHES = 1024
COMPARED_PATCHES = 64
COPIED_PX = 5000
COUNTS = (1000, 20_000, 200_000)
DIMENSIONS = 1024


def measure(bench: Bench) -> Iterator[Row]:
    yield from against_openslide(bench)
    yield from collecting(bench)


def against_openslide(bench: Bench) -> Iterator[Row]:
    info, xy, side = _tissue(bench, bench.slide)
    yield from _compare("20× slide", info, xy, side)
    fine = _write_40x(info, xy, bench.scratch / "40x.svs")
    yield from _compare("Generated 40× slide", *_tissue(bench, fine))


def collecting(bench: Bench) -> Iterator[Row]:
    path = write_repeated(bench.scratch / "wide.svs", (101_000, 101_000), tissue_share=0.3)
    study = bench.study(path)
    [slide] = study.slides.all()
    lattice = PATCH_PX * np.argwhere(np.ones((450, 450)))
    with _NoEncoder(study, download=False) as engine:
        for count in COUNTS:
            xy = lattice[along_curve(lattice, PATCH_PX)[:count]]
            layout = Layout(
                xy[even_order(xy, PATCH_PX)], PATCH_PX, xy[:0], (), np.zeros(count, bool)
            )
            started = time.process_time()
            extract(engine, slide, RECIPE, extra=layout).features.path.unlink()
            each_ms = 1000 * (time.process_time() - started) / count
            yield under(f"Main process's CPU a patch, of {count:,}", each_ms, 0.3, "ms")


class _NoEncoder(Engine):
    def encoder(self, *_, **__):
        def start(patches):
            return lambda: np.zeros((len(patches), DIMENSIONS), np.float32)

        return SimpleNamespace(precision="float32", batch_size=128, start=start)


def _tissue(bench: Bench, path: Path) -> tuple[SlideInfo, np.ndarray, int]:
    """The middle stretch of the curve through the tissue."""
    study = bench.study(path)
    [slide] = study.slides.all()
    with Engine(study, download=False, readers=0) as engine:
        layout = plan(engine, slide, RECIPE)
    xy = layout.xy[along_curve(layout.xy, layout.side_px)]
    return slide.info, xy[max(0, len(xy) - TIMED_PATCHES) // 2 :][:TIMED_PATCHES], layout.side_px


def _write_40x(info: SlideInfo, xy: np.ndarray, path: Path) -> Path:
    """Enlarged, and coded as Aperio's scanners do by default: RGB, quality 70, 240 px tiles."""
    corner = (np.median(xy, axis=0).astype(int) - COPIED_PX // 2).tolist()
    with openslide.OpenSlide(info.path) as slide:
        rgb = np.asarray(slide.read_region(corner, 0, (COPIED_PX, COPIED_PX)).convert("RGB"))
    rgb = cv2.resize(rgb, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
    tifffile.imwrite(
        path,
        rgb,
        tile=(240, 240),
        photometric="rgb",
        compression="jpeg",
        compressionargs={"level": 70, "outcolorspace": "rgb"},
        subsampling=(1, 1),
        description=f"Aperio format, enlarged slide|MPP = {info.mpp / 2}",
        metadata=None,
    )
    return path


def _compare(name: str, info: SlideInfo, xy: np.ndarray, side: int) -> Iterator[Row]:
    orders = xy, xy[np.lexsort(xy.T)]
    for what, size, finish in (("as stored", side, _rgb), ("resized", PATCH_PX, _pillow)):
        turns = [(_time_ours, info, xy, side, size)]
        turns += [(_time_theirs, info, at, side, finish) for at in orders]
        seconds = [[_afresh(*turn) for turn in turns] for _ in range(ROUNDS)]
        ours, *theirs = len(xy) / np.median(seconds, axis=0)
        yield noted(f"{name}, {len(xy):,} patches of {side} px, {what}", ours, "patches/s")
        yield at_least("Ratio to read_region", ours / max(theirs), 3, "×")

    some = xy[:COMPARED_PATCHES]
    with openslide.OpenSlide(info.path) as slide:
        regions = [slide.read_region(at, 0, (side, side)) for at in some.tolist()]
    native = np.array([region.convert("RGB") for region in regions], np.int16)
    largest = np.abs(read_patches(info, some, side, side)[0] - native).max()
    yield Row("Largest difference before resizing", f"{largest} of 255", "0", bool(largest == 0))
    bicubic = np.array([_pillow(region) for region in regions], np.int16)
    mean = np.abs(read_patches(info, some, side, PATCH_PX)[0] - bicubic).mean()
    yield noted("Mean difference from Pillow's bicubic", mean, "of 255")


def _afresh(timer, *arguments) -> float:
    """In a new process, which has no tile decoded and one thread."""
    with Decoders(1) as decoders:
        return decoders.call(timer, *arguments)


def _time_ours(info: SlideInfo, xy: np.ndarray, side: int, size: int) -> float:
    read_patches(info, xy[:0], side, PATCH_PX)
    started = time.process_time()
    for start in range(0, len(xy), RUN):
        assert read_patches(info, xy[start : start + RUN], side, size)[1].all()
    return time.process_time() - started


def _time_theirs(info: SlideInfo, xy: np.ndarray, side: int, finish) -> float:
    with openslide.OpenSlide(info.path) as slide:
        slide.set_cache(openslide.OpenSlideCache(DECODE_CACHE_BYTES))
        started = time.process_time()
        for at in xy.tolist():
            finish(slide.read_region(at, 0, (side, side)))
        return time.process_time() - started


def _pillow(region: Image.Image) -> np.ndarray:
    return np.asarray(region.convert("RGB").resize((PATCH_PX, PATCH_PX), Image.Resampling.BICUBIC))


def _rgb(region: Image.Image) -> np.ndarray:
    return np.asarray(region.convert("RGB"))
