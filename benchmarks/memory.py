"""Peak memory while a slide of 100,000 × 100,000 px is viewed and analysed to the end."""

import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import psutil

from benchmarks.bench import Bench, wait_for_idle_worker
from benchmarks.browsing import new_page, open_first_slide, show_worklist
from benchmarks.fetching import fetch, screenfuls
from benchmarks.repeated import write_repeated
from benchmarks.rows import Row, noted, under
from core.features.store import find_features
from core.results.models import Model
from core.study.study import Study
from tests.serving import Server

SIDE_PX = 100_000
TISSUE_SHARE = 0.3
VIEWS = 200
SAMPLE_S = 0.05
MB = 10**6


@dataclass(frozen=True, slots=True)
class Analysis:
    peak_mb: Counter[str]
    patches: int
    features_mb: float
    seconds: float


def measure(bench: Bench) -> Iterator[Row]:
    # The first compiles the encoder, whose peak would hide any growth.
    sides = (SIDE_PX // 10, round(SIDE_PX / 10**0.5), SIDE_PX)
    _, small, large = (_analyse(bench, side) for side in sides)
    slide = f"Generated slide, {SIDE_PX:,} px a side"
    yield Row(slide, f"{large.patches:,} patches in {large.seconds:.0f} s")
    yield under("Web process", large.peak_mb["web"], 500, "MB")
    yield noted("Its decoders, together", large.peak_mb["web decoders"], "MB")
    for part in ("worker", "worker's decoders"):
        peaks = f"{small.peak_mb[part]} MB, {large.peak_mb[part]} MB"
        yield Row(f"The {part}: at a tenth of the area, and in full", peaks)
    growth = large.peak_mb["worker"] - small.peak_mb["worker"]
    allowed = large.features_mb - small.features_mb
    yield under("The worker's growth, against its feature file's", growth, allowed, "MB")


def _analyse(bench: Bench, side_px: int) -> Analysis:
    path = bench.scratch / f"{side_px}.svs"
    write_repeated(path, (side_px, side_px), tissue_share=TISSUE_SHARE)
    model = bench.tiny_model
    study = bench.study(path, model=model)
    [slide] = study.slides.all()
    with ThreadPoolExecutor(1) as thread, bench.serve(study) as server, new_page() as page:
        show_worklist(page, server)
        wait_for_idle_worker(server)
        started = time.perf_counter()
        peaks = thread.submit(_peaks_until_done, server, study, model)
        open_first_slide(page)
        fetch(server.url, screenfuls(slide, VIEWS))
        peak_mb = peaks.result()
        seconds = time.perf_counter() - started
    features = find_features(study, slide, model.recipe)
    assert features
    return Analysis(peak_mb, features.count, features.path.stat().st_size / MB, seconds)


def _peaks_until_done(server: Server, study: Study, model: Model) -> Counter[str]:
    """Resident memory, which counts a shared library once for each process that has it."""
    web, worker = psutil.Process(server.process.pid), server.worker()
    parts = {
        "web": [web],
        "web decoders": [child for child in web.children() if child != worker],
        "worker": [worker],
        "worker's decoders": worker.children(),
    }
    peaks: Counter[str] = Counter()
    while not study.database.run("SELECT id FROM jobs WHERE state = 'done'"):
        for job in study.jobs.of_model(model.id):
            assert job.state != "failed", job.error
        for name, processes in parts.items():
            peaks[name] = max(peaks[name], sum(each.memory_info().rss for each in processes) // MB)
        time.sleep(SAMPLE_S)
    return peaks
