"""From starting the server to the first map cells of a slide that it has never seen."""

import time
from collections.abc import Iterator
from dataclasses import astuple

import numpy as np

from benchmarks.bench import Bench, wait_for_idle_worker
from benchmarks.browsing import new_page, open_first_slide, show_worklist
from benchmarks.fetching import fetch, screenfuls
from benchmarks.rows import Row, noted, under
from core.pipeline.extract import ENCODING
from core.results.models import Model
from core.study.study import Study
from tests.serving import Server, until

ENCODER = "dinov2-small"
ROUNDS = 3
VIEWS = 40


def measure(bench: Bench) -> Iterator[Row]:
    model = bench.discover("real", ENCODER)
    yield noted("Click to first map cells, before compiling", _first_ever(bench, model), "s")
    times, latencies = [], []
    for _ in range(ROUNDS):
        study = bench.study(bench.slide, model=model)
        with new_page() as page:
            started = time.perf_counter()
            with bench.serve(study) as server:
                show_worklist(page, server)
                first_page = time.perf_counter() - started
                wait_for_idle_worker(server)
                times.append((first_page, *astuple(open_first_slide(page))))
                latencies += _latencies_during_job(server, study, model)
    first_page, first_tiles, all_tiles, first_cells = np.median(times, axis=0)
    yield under("Server start to worklist drawn", first_page, 3, "s")
    yield under("Click to first tiles", first_tiles, 0.5, "s")
    yield noted("Click to every tile in view", all_tiles, "s")
    yield under(f"Click to first map cells, {ENCODER} loaded", first_cells, 3, "s")
    slow = 1000 * np.percentile(latencies, 95)
    yield under("Tile latency during that job, 95th percentile", slow, 50, "ms")


def _first_ever(bench: Bench, model: Model) -> float:
    """Leaves the encoder compiled."""
    study = bench.study(bench.slide, model=model)
    with new_page() as page, bench.serve(study) as server:
        show_worklist(page, server)
        wait_for_idle_worker(server)
        *_, first_cells = astuple(open_first_slide(page))
        until(lambda: study.jobs.of_model(model.id)[0].report["stage"] == ENCODING)
    return first_cells


def _latencies_during_job(server: Server, study: Study, model: Model) -> list[float]:
    [slide], [before] = study.slides.all(), study.jobs.of_model(model.id)
    seconds = fetch(server.url, screenfuls(slide, VIEWS), pause_s=0.1)
    after = study.jobs.get(before.id)
    assert after.state == "running", "The job ended before the last tile"
    assert after.report["done"] > before.report["done"], "The job stood still"
    return seconds
