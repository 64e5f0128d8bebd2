"""The overlay's controls on a map of 100,000 patches."""

from collections.abc import Callable, Iterator

import numpy as np
from playwright.sync_api import Page

from benchmarks.bench import Bench, wait_for_idle_worker
from benchmarks.browsing import new_page, open_first_slide, show_worklist
from benchmarks.repeated import write_repeated
from benchmarks.rows import Row, under
from core.recipe import PATCH_PX
from core.results.maps import MapFiles, SlideMap
from tests.browser.looking import stage_pixels

COLUMNS, ROWS = 400, 250
CLICKS = 20
# Chromium times an input until the frame that shows it, but reports none that is quicker than this.
FLOOR_MS = 16

_OBSERVE = """floor => {
  window.durations = [];
  new PerformanceObserver((list) => durations.push(...list.getEntries().map((e) => e.duration)))
    .observe({ type: "event", durationThreshold: floor });
}"""


def measure(bench: Bench) -> Iterator[Row]:
    size, model = (COLUMNS * PATCH_PX, ROWS * PATCH_PX), bench.tiny_model
    path = write_repeated(bench.scratch / "mapped.svs", size, tissue_share=0.7)
    study = bench.study(path, model=model)
    MapFiles(study, model, study.slides.all()[0]).write(_random_map(len(model.shares)))
    with bench.serve(study) as server, new_page() as page:
        show_worklist(page, server)
        open_first_slide(page)
        wait_for_idle_worker(server, seconds=3)
        page.evaluate(_OBSERVE, FLOOR_MS)
        layers, slider = page.locator("#layers"), page.locator("#opacity input[type=range]")
        controls: dict[str, Callable[[int], None]] = {
            "Switching layer": lambda n: layers.get_by_text(
                ("Tissue", "Prototypes")[n % 2]
            ).click(),
            "Changing opacity": lambda n: slider.click(position={"x": 30 + 60 * (n % 2), "y": 5}),
            "Showing one prototype": lambda n: (
                page.locator("#legend .prototype").nth(n % 2).click()
            ),
        }
        for name, click in controls.items():
            what = f"{name}, {COLUMNS * ROWS:,} generated patches, slowest of {CLICKS}"
            yield under(what, _slowest_ms(page, click), 100, "ms")


def _slowest_ms(page: Page, click: Callable[[int], None]) -> float:
    slowest, shown = FLOOR_MS, stage_pixels(page)
    for number in range(CLICKS):
        page.evaluate("durations.length = 0")
        click(number)
        page.wait_for_timeout(250)
        slowest = max([slowest, *page.evaluate("durations")])
        if number < 2:
            before, shown = shown, stage_pixels(page)
            assert (before != shown).any(axis=2).mean() > 0.05, "The click changed nothing"
    return slowest


def _random_map(prototypes: int) -> SlideMap:
    rng, count = np.random.default_rng(0), COLUMNS * ROWS
    arrays = {
        "xy": (PATCH_PX * np.array(list(np.ndindex(COLUMNS, ROWS)))).astype(np.int32),
        "prototype": rng.integers(prototypes, size=count, dtype=np.int16),
        "distance": rng.random(count, np.float32),
    }
    summary = {
        **dict.fromkeys(("patches", "analysed", "sampled"), count),
        "complete": True,
        "side_px": PATCH_PX,
        "unreadable": 0,
        "shares": (np.bincount(arrays["prototype"]) / count).tolist(),
        "warnings": [],
        "call": None,
    }
    return SlideMap(arrays, summary)
