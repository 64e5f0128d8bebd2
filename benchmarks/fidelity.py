"""What the default precision changes against float32, on real tissue."""

import json
import os
from collections.abc import Iterator

import numpy as np

from benchmarks.bench import Bench
from benchmarks.rows import Row, at_least, noted
from core.patches.prepare import prepare_patches
from core.pipeline.engine import Engine
from core.pipeline.extract import sample
from core.prototypes.discovery import find_prototypes
from core.prototypes.settings import DiscoverySettings

ENCODERS = ("dinov2-small", "resnet50")
SLIDES = {"brain_HE.svs": 1200, "duodenum_HE.svs": 600}
SEEDS = range(3)
MAX_SHIFT = 0.02
HELD_OUT = "ytma10,ytma55"


def measure(bench: Bench) -> Iterator[Row]:
    if not bench.real_data:
        yield Row("Fidelity", "not run: MORPHOSCOPE_TEST_DATA is not set")
        return
    for encoder in (one for one in ENCODERS if one in os.environ.get("ENCODERS", one)):
        for name, count in SLIDES.items():
            yield _prototypes(bench, encoder, name, count)
        yield from _probabilities(bench, encoder)


def _prototypes(bench: Bench, encoder: str, name: str, count: int) -> Row:
    study = bench.study(bench.real_data / "slides" / name)
    [slide] = study.slides.all()
    with Engine(study, download=True, runtimes=bench.models.folder) as engine:
        recipe = engine.recipe(encoder)
        fast, places = sample(engine, slide, recipe, count)
        precision, layout = engine.encoder(recipe).precision, places()
        patches = prepare_patches(slide.info, layout.xy, layout.side_px, recipe).patches
        exact = engine.encoder(recipe, exact=True).encode(patches)
    found = (find_prototypes(exact, DiscoverySettings(seed=seed)).prototypes for seed in SEEDS)
    kept = np.mean([one.assign(fast)[0] == one.assign(exact)[0] for one in found])
    what = f"{encoder} ({precision}), {name}: of {len(exact):,} patches, same prototype"
    return at_least(what, 100 * kept, 98, "%")


def _probabilities(bench: Bench, encoder: str) -> Iterator[Row]:
    """Of a model that was trained on float32 features."""
    folder, exact, fast = bench.real_data / "ucsb-breast", bench.study(), bench.study()
    for study in (exact, fast):
        bench.command(study, "add", str(folder / "images"), "--mpp", "0.5")
    bench.command(exact, "extract", "--encoder", encoder, "--exact")
    [first, *_] = json.loads(bench.command(fast, "extract", "--encoder", encoder, "--json"))
    bench.command(exact, "labels", str(folder / "labels.csv"))
    question = "--target", "diagnosis", "--positive", "malignant", "--where", f"tma!={HELD_OUT}"
    bench.command(exact, "train", encoder, *question)
    before, after = (
        np.array([one["probability"] for one in json.loads(output)])
        for output in (
            bench.command(study, "predict", encoder, "--json") for study in (exact, fast)
        )
    )
    shifts = np.abs(after - before)
    what = f"{encoder} ({first['precision']}), {len(shifts)} fields: largest move of a probability"
    yield Row(what, f"{shifts.max():.4f}", f"{MAX_SHIFT} at most", bool(shifts.max() <= MAX_SHIFT))
    yield noted("Mean move", shifts.mean(), "")
