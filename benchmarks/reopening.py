"""A finished slide, opened by a new server in a new browser."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.bench import Bench, wait_for_idle_worker
from benchmarks.browsing import new_page, open_first_slide, show_worklist
from benchmarks.rows import Row, under
from core.study.study import Study

ROUNDS = 3


def measure(bench: Bench) -> Iterator[Row]:
    study = bench.study(bench.slide, model=bench.tiny_model)
    bench.command(study, "predict", bench.tiny_model.reference)
    before, times = _feature_files(study), []
    assert before, "The slide was not analysed"
    for _ in range(ROUNDS):
        with bench.serve(study) as server, new_page() as page:
            show_worklist(page, server)
            wait_for_idle_worker(server)
            opened = open_first_slide(page)
            times.append(max(opened.all_tiles, opened.first_cells))
    yield under("Click to every tile in view and the whole map", np.median(times), 1, "s")
    jobs = len(study.database.run("SELECT id FROM jobs"))
    written = len(_feature_files(study) - before)
    yield Row(
        "Jobs started, feature files written", f"{jobs}, {written}", "0, 0", jobs + written == 0
    )


def _feature_files(study: Study) -> set[tuple[Path, int]]:
    return {(path, path.stat().st_mtime_ns) for path in (study.folder / "features").rglob("*")}
