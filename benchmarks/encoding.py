"""From a slide file to its features, beside LazySlide and a plain loop."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.bench import Bench
from benchmarks.random_vit import write_random_vit
from benchmarks.rows import Row, at_least, noted
from core.encoders.device import best_device
from core.encoders.weights import fetch
from core.patches.order import along_curve
from core.pipeline.engine import Engine
from core.pipeline.extract import plan
from core.recipe import Recipe

ROOT = Path(__file__).parents[1]
CONTENDERS = Path(__file__).with_name("contenders.py")
# Title, timed patches on a CPU, and the ratio wanted.
ENCODERS = {
    "dinov2-small": ("dinov2-small", 192, 2.0),
    "resnet50": ("ResNet-50", 256, 1.8),
    "vit-l": ("ViT-L/16, random weights", 24, 2.0),
}
GPU_PATCHES = 3072
H100_PER_S = 3000


def measure(bench: Bench) -> Iterator[Row]:
    if not (lazyslide := os.environ.get("LAZYSLIDE_PYTHON")):
        yield Row("LazySlide", "not run: LAZYSLIDE_PYTHON is not set", "run", False)
    study = bench.study(bench.slide)
    with Engine(study, download=False) as engine:
        layout = plan(engine, study.slides.all()[0], Recipe("nothing", ""))
    device, total = best_device(), len(layout.xy)
    cpu = device == "cpu"
    for name in os.environ.get("ENCODERS", " ".join(ENCODERS)).split():
        title, count, floor = ENCODERS[name]
        encoder = str(write_random_vit(bench.scratch / name)) if name == "vit-l" else name
        job = {
            "slide": str(bench.slide),
            "xy": layout.xy[along_curve(layout.xy, layout.side_px)].tolist(),
            "side": layout.side_px,
            "encoder": encoder,
            "weights": str(fetch(encoder, download=True).path),
            "models": str(bench.models.folder),
            "device": device,
            "count": count if cpu else min(GPU_PATCHES, total // 256 * 256),
            "batches": ([2, 8] if name == "vit-l" else [2, 8, 32]) if cpu else [64, 256],
            "workers": [0, 1] if cpu else [4, psutil.cpu_count()],
            "layout": "channels_last" if name == "resnet50" else "contiguous_format",
            "compile": bool(shutil.which("c++")),
        }
        first = _run(bench, sys.executable, "morphoscope", job | {"count": 16})
        results = {"Plain loop": _run(bench, sys.executable, "plain", job)}
        ours = _run(bench, sys.executable, "morphoscope", job | {"count": 2 * job["count"]})
        if lazyslide:
            results["LazySlide"] = _run(bench, lazyslide, "lazyslide", job)
        peer_s = min(_whole_s(result, total) for result in results.values())
        for who, result in ({title: ours} | results).items():
            rate, settings = result["per_s"], result["settings"]
            whole = f"{_whole_s(result, total):,.0f} s for {total:,}"
            yield Row(f"{who} ({settings})", f"{rate:,.3g} patches/s, {whole}")
        yield at_least("Ratio to the faster peer", peer_s / _whole_s(ours, total), floor, "×")
        yield noted("Compiling and checking, once", first["ready_s"] - ours["ready_s"], "s")
        if name == "vit-l" and not cpu:
            yield at_least("Patches a second, for an H100", ours["per_s"], H100_PER_S, "")


def _run(bench: Bench, python: str, contender: str, job: dict) -> dict:
    file = bench.scratch / "job.json"
    file.write_text(json.dumps(job | {"study": str(bench.study(bench.slide).folder)}))
    command, path = [python, str(CONTENDERS), contender, str(file)], {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        command, env=os.environ | path, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise SystemExit(f"{contender} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def _whole_s(result: dict, patches: int) -> float:
    return result["ready_s"] + patches / result["per_s"]
