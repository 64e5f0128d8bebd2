"""Training with defaults on real TCGA features: AUC and time."""

import json
import time
from collections.abc import Iterator
from statistics import mean

from benchmarks.bench import Bench
from benchmarks.rows import Row, at_least, noted, under

TASKS = (
    ("tcga-gbm", "EGFR", "amplified", 0.73),
    ("tcga-brca", "ER", "Positive", 0.84),
    ("tcga-brca", "PR", "Positive", 0.75),
)
HEADS_ON_ER = {"linear": 0.84, "attention": 0.82, "prototype": 0.76}
SEEDS = (0, 1, 2)


def measure(bench: Bench) -> Iterator[Row]:
    if not bench.real_data:
        raise SystemExit("`cohorts` needs MORPHOSCOPE_TEST_DATA.")
    for cohort, target, positive, floor in TASKS:
        study, folder = bench.study(), bench.real_data / cohort
        bench.command(study, "import-features", str(folder / "features"), "--encoder", "hipt")
        bench.command(study, "labels", str(folder / "labels.csv"))
        train = (
            "train",
            target,
            "--target",
            target,
            "--positive",
            positive,
            "--rediscover",
            "--json",
        )
        aucs, seconds = [], []
        for seed in SEEDS:
            started = time.perf_counter()
            aucs.append(json.loads(bench.command(study, *train, "--seed", str(seed)))["auc"])
            seconds.append(time.perf_counter() - started)
            yield noted(f"{target}, seed {seed}", aucs[-1], "AUC")
        yield at_least(f"{target}, mean", mean(aucs), floor, "AUC")
        yield under(f"{target}, slowest run", max(seconds), 180, "s")
        for head, least in HEADS_ON_ER.items() if target == "ER" else ():
            auc = json.loads(bench.command(study, *train, "--head", head))["auc"]
            yield at_least(f"ER, {head} alone", auc, least, "AUC")
