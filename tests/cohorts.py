"""Cohorts of bare features whose signal is known."""

import csv

import numpy as np

from core.features.bags import Bag, InMemory

DIMENSIONS = 24


def patients(count=40, *, rows=60, shift=0.0, focus=0.0, seed=0):
    """Every other one is positive: all its patches move by `shift`, and its first 2% by `focus`."""
    world = np.random.default_rng(1234)
    kinds, direction = 2 * world.normal(size=(3, DIMENSIONS)), world.normal(size=DIMENSIONS)
    direction /= np.linalg.norm(direction)
    random, positive = np.random.default_rng(seed), np.arange(count) % 2 == 0
    features = []
    for marked in positive:
        patches = kinds[random.choice(3, rows, p=random.dirichlet([3] * 3))]
        patches = patches + random.normal(size=patches.shape) + 0.3 * random.normal(size=DIMENSIONS)
        patches += marked * shift * direction
        patches[: rows // 50] += marked * focus * direction
        features.append(patches.astype(np.float32))
    return features, positive


def bags_of(features):
    return [Bag([InMemory(rows)]) for rows in features]


def write_cohort(folder, features, positive, *, slides_each=1):
    """A folder of tensors with a table beside it, whose path is returned."""
    (folder / "features").mkdir(parents=True)
    with (folder / "labels.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["slide_id", "case_id", "site", "marker"])
        for number, (rows, marked) in enumerate(zip(features, positive, strict=True)):
            for part, some in enumerate(np.array_split(rows, slides_each)):
                name = f"secret-{number}-{part}"
                np.save(folder / "features" / f"{name}.npy", some)
                site = f"hospital-{number // 2 % 4}"
                table.writerow([name, f"person-{number}", site, "Pos" if marked else "Neg"])
    return folder / "labels.csv"
