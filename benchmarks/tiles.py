"""Uncached full-resolution tiles over HTTP, against large-image on the same tiles."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from benchmarks.bench import Bench, wait_for_idle_worker
from benchmarks.fetching import fetch, tile_counts, tile_path
from benchmarks.rows import Row, at_least, noted
from core.study.slides import Slide
from tests.serving import APP, Server
from tests.slide_files import decode, difference

ROUNDS = 5
WARM_UP_TILES = 30
JPEG_2000 = "formats/tcga-cr-7395-01a-01-ts1.svs"


def measure(bench: Bench) -> Iterator[Row]:
    study = bench.study(bench.slide, *([bench.real_data / JPEG_2000] if bench.real_data else []))
    slides = study.slides.all()
    with bench.serve(study) as server:
        # Longer than the pause between the worker's timings of the machine.
        wait_for_idle_worker(server, seconds=3)
        for slide in slides:
            ours, theirs = _rates(server, slide)
            if slide.info.jpeg_tiles:
                yield noted("JPEG slide, Morphoscope", ours, "tiles/s")
                yield noted("JPEG slide, large-image", theirs, "tiles/s")
                yield at_least("JPEG slide, ratio", ours / theirs, 5, "×")
            else:
                yield noted("JPEG 2000 slide, Morphoscope", ours, "tiles/s")
                yield noted("JPEG 2000 slide, large-image", theirs, "tiles/s")


def _rates(server: Server, slide: Slide) -> tuple[float, float]:
    """Median tiles a second. The two take turns, and neither is asked for a tile twice."""
    counts = tile_counts(slide.info.levels[0])
    paths = [tile_path(slide, 0, *tile) for tile in np.ndindex(counts)]
    np.random.default_rng(0).shuffle(paths)
    warm_up, timed = paths[:WARM_UP_TILES], paths[WARM_UP_TILES:]
    with _large_image(slide) as baseline:
        urls = server.url, baseline
        for url in urls:
            fetch(url, [warm_up])
        rates = [[_rate(url, timed[turn::ROUNDS]) for url in urls] for turn in range(ROUNDS)]
        if not slide.info.has_icc:
            middle = tile_path(slide, 0, counts[0] // 2, counts[1] // 2)
            one, other = (decode(server.client.get(url + middle).content) for url in urls)
            assert difference(one, other).mean() < 3, "The two servers show different tiles"
    ours, theirs = np.median(rates, axis=0)
    return ours, theirs


def _rate(url: str, paths: list[str]) -> float:
    started = time.perf_counter()
    fetch(url, [paths])
    return len(paths) / (time.perf_counter() - started)


@contextmanager
def _large_image(slide: Slide) -> Iterator[str]:
    command = [sys.executable, "-m", "benchmarks.large_image_server", slide.info.path]
    with subprocess.Popen(command, cwd=APP.parent, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield process.stdout.readline().strip()
        finally:
            process.terminate()
