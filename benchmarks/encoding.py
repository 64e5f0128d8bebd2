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
GPU_SLIDES = 10
H100_PER_S = 3000


def measure(bench: Bench) -> Iterator[Row]:
    study = bench.study(bench.slide)
    with Engine(study, download=False) as engine:
        layout = plan(engine, study.slides.all()[0], Recipe("nothing", ""))
    device = best_device()
    for name in os.environ.get("ENCODERS", " ".join(ENCODERS)).split():
        encoder = str(write_random_vit(bench.scratch / name)) if name == "vit-l" else name
        job = {
            "slide": str(bench.slide),
            "xy": layout.xy[along_curve(layout.xy, layout.side_px)].tolist(),
            "side": layout.side_px,
            "encoder": encoder,
            "weights": str(fetch(encoder, download=True).path),
            "models": str(bench.models.folder),
            "device": device,
            "half": device == "cuda",
            "layout": "channels_last" if name == "resnet50" else "contiguous_format",
        }
        yield from (_on_gpu if device == "cuda" else _on_cpu)(bench, name, job)


def _on_cpu(bench: Bench, name: str, job: dict) -> Iterator[Row]:
    if not (lazyslide := os.environ.get("LAZYSLIDE_PYTHON")):
        yield Row("LazySlide", "not run: LAZYSLIDE_PYTHON is not set", "run", False)
    (title, count, floor), total = ENCODERS[name], len(job["xy"])
    job = job | {
        "count": count,
        "batches": [2, 8] if name == "vit-l" else [2, 8, 32],
        "workers": [0, 1],
        "compile": bool(shutil.which("c++")),
    }
    first = _run(bench, "morphoscope", job | {"count": 16})
    results = {"Plain loop": _run(bench, "plain", job)}
    ours = _run(bench, "morphoscope", job | {"count": 2 * count})
    if lazyslide:
        results["LazySlide"] = _run(bench, "lazyslide", job, python=lazyslide)
    peer_s = min(_whole_s(result, total) for result in results.values())
    for who, result in ({title: ours} | results).items():
        rate, settings = result["per_s"], result["settings"]
        whole = f"{_whole_s(result, total):,.0f} s for {total:,}"
        yield Row(f"{who} ({settings})", f"{rate:,.3g} patches/s, {whole}")
    yield at_least("Ratio to the faster peer", peer_s / _whole_s(ours, total), floor, "×")
    yield noted("Compiling and checking, once", first["ready_s"] - ours["ready_s"], "s")


def _on_gpu(bench: Bench, name: str, job: dict) -> Iterator[Row]:
    """One slide takes a second, so this is a cohort, with all that happens between its slides."""
    (title, _, floor), xy, cores = ENCODERS[name], job["xy"], psutil.cpu_count()
    cohort = bench.copies([("slide", bench.slide)] * GPU_SLIDES)
    job = job | {"xy": xy * GPU_SLIDES, "count": len(xy) * GPU_SLIDES}
    half = _run(bench, "plain", job | {"batches": [128, 256], "workers": [cores // 2, cores]})
    few = {"half": False, "count": len(xy), "batches": [128], "workers": [cores // 4]}
    single = _run(bench, "plain", job | few)
    early = _run(bench, "morphoscope", job, slides=cohort)
    ours = _run(bench, "morphoscope", job | {"compile_after_s": -1}, slides=cohort)
    yield noted(f"{title}, at first", early["per_s"], "patches/s")
    least = H100_PER_S if name == "vit-l" else 0
    yield at_least("Once compiled (the target is an H100's)", ours["per_s"], least, "patches/s")
    yield noted("Start, to the first features", early["ready_s"], "s")
    yield noted("Compiling", ours["ready_s"] - early["ready_s"], "s")
    for kind, peer in (("float32", single), ("autocast", half)):
        yield noted(f"Plain loop ({kind}, {peer['settings']})", peer["per_s"], "patches/s")
        yield at_least("Ratio to it", ours["per_s"] / peer["per_s"], floor, "×")


def _run(
    bench: Bench,
    contender: str,
    job: dict,
    python: str = sys.executable,
    slides: Path | None = None,
) -> dict:
    file = bench.scratch / "job.json"
    file.write_text(json.dumps(job | {"study": str(bench.study(slides or bench.slide).folder)}))
    command, path = [python, str(CONTENDERS), contender, str(file)], {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        command, env=os.environ | path, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise SystemExit(f"{contender} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def _whole_s(result: dict, patches: int) -> float:
    return result["ready_s"] + patches / result["per_s"]
