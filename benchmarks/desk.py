"""A large study at the desk: the worklist of 5,000 slides, and a search of a million patches."""

import json
import time
from collections.abc import Iterator
from dataclasses import replace
from statistics import median

import numpy as np
from playwright.sync_api import sync_playwright

from benchmarks.bench import Bench, wait_for_idle_worker
from benchmarks.rows import Row, noted, under
from core.results.index import PatchIndex, write_index
from core.results.models import Model
from core.study.study import Study
from tests.browser import chromium

PATCHES = 1_000_000
LATENT = 64


def measure(bench: Bench) -> Iterator[Row]:
    model = bench.tiny_model
    for count in (100, 1000, 5000):
        study = _study(bench, model, count)
        with bench.serve(study) as server:
            wait_for_idle_worker(server)
            path = f"/api/slides/{study.slides.all()[0].id}/similar/0,0,224,224"
            seconds = []
            for _ in range(3):
                started = time.perf_counter()
                server.client.get(path, params={"model": model.reference}).raise_for_status()
                seconds.append(time.perf_counter() - started)
            yield under(
                f"Find similar, a million patches on {count:,} slides", max(seconds), 1, "s"
            )
            if count == 5000:
                yield from _worklist(server.link)


def _worklist(link: str) -> Iterator[Row]:
    with sync_playwright() as playwright:
        page = chromium.launch(playwright).new_page(viewport={"width": 1366, "height": 768})
        started = time.perf_counter()
        page.goto(link)
        page.wait_for_selector(".worklist .mix")
        yield noted("Worklist of 5,000 slides, from its link", time.perf_counter() - started, "s")
        sort = """async () => {
          const started = performance.now();
          document.querySelector("th .swatch").click();
          await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
          return performance.now() - started;
        }"""
        yield under(
            "Sorting it by a share", median(page.evaluate(sort) for _ in range(9)), 100, "ms"
        )


def _study(bench: Bench, model: Model, count: int) -> Study:
    """One image under many names, each with random results."""
    study, random = bench.study(bench.slide, model=model), np.random.default_rng(0)
    info, size = study.slides.all()[0].info, PATCHES // count
    xy = 224 * np.stack(np.divmod(np.arange(size, dtype=np.int32), 100), axis=1)
    ones = np.ones(size, np.float32)
    with study.database.transaction():
        for number in range(count - 1):
            copy = json.dumps(replace(info, name=f"slide-{number}").to_json())
            values = (f"{number:012}", f"slide-{number}", copy, 0.25 + number / 1e5, f"P{number}")
            query = "INSERT INTO slides (id, name, info, typed_mpp, patient) VALUES (?, ?, ?, ?, ?)"
            study.database.run(query, *values)
        for slide in study.slides.all():
            direction = random.integers(-27, 28, (size, LATENT), np.int8)
            index = PatchIndex(xy, ones.astype(np.int16), ones, ones, direction, ones, 224, True)
            write_index(study, model, slide, index)
            shares = random.dirichlet(np.ones(len(model.shares))).tolist()
            summary = json.dumps({"patches": size, "shares": shares, "warnings": [], "call": None})
            study.database.run(
                "INSERT INTO results VALUES (?, ?, ?)", model.id, slide.result_key, summary
            )
    return study
