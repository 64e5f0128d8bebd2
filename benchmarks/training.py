"""Training on 500 slides × 10,000 patches × 1,024 generated features. It needs 11 GB of disk."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator

import numpy as np
import psutil

from benchmarks.bench import Bench
from benchmarks.rows import Row, noted, under
from core.pipeline.importing import import_features
from tests.serving import APP

SLIDES, PATCHES, FEATURES = 500, 10_000, 1024


def measure(bench: Bench) -> Iterator[Row]:
    study, random = bench.study(), np.random.default_rng(0)
    folder, lines = study.folder.with_suffix(".incoming"), ["slide_id,case_id,marker"]
    folder.mkdir()
    pool = random.standard_normal((5 * PATCHES, FEATURES), np.float32)
    pool += random.normal(0, 0.5, (8, FEATURES))[random.integers(8, size=len(pool))]
    pool = pool.astype(np.float16)
    for number in range(SLIDES):
        rows = pool[random.choice(len(pool), PATCHES, replace=False)]
        rows[: PATCHES // 50, :64] += number % 2
        np.save(path := folder / f"slide-{number}.npy", rows)
        import_features(study, folder, "generated")
        path.unlink()
        lines.append(f"slide-{number},patient-{number},{number % 2}")
    (folder / "labels.csv").write_text("\n".join(lines))
    bench.command(study, "labels", str(folder / "labels.csv"))

    folders = ["--study", str(study.folder), "--models", str(bench.models.folder)]
    command = [sys.executable, str(APP), "train", "big", "--target", "marker", "--positive", "1"]
    started, peak = time.perf_counter(), 0
    with psutil.Popen([*command, *folders, "--json"], stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
        auc = json.load(process.stdout)["auc"]
    yield under("Peak memory of `train`", peak / 1e6, 6000, "MB")
    yield noted("Its time", time.perf_counter() - started, "s")
    yield noted("With the signal in 2% of the patches", auc, "AUC")
