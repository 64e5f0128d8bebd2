"""Each command, route and page on small and large inputs, and how its time grows."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from statistics import median

import psutil

from benchmarks.bench import Bench, wait_for_idle_worker
from benchmarks.browsing import new_page, show_worklist
from benchmarks.rows import Row, under
from benchmarks.sizes import write_cohort, write_large, write_scan
from core.study.study import Study
from tests.serving import APP, Server

SLIDES = (10, 500, 5000)
PATCHES = (1000, 20_000, 200_000)
SCANS = {"20×": (0.5, "jpeg"), "40×": (0.25, "jpeg"), "JPEG 2000": (0.5, "aperio_jp2000_rgb")}
MODEL = "sizes"
SLACK = 1.5
TICK_S = 0.02
"""Less than this cannot be told from nothing by the system's count of CPU time."""
PROMPT_S = 0.7
PAGES = {
    "slides": ".worklist .mix",
    "prototypes": "#prototype-cards img",
    "models": "#evaluation .main-svg .trace",
    "viewer": "#legend .prototype",
}

Times = Iterator[tuple[str, float]]


def measure(bench: Bench) -> Iterator[Row]:
    studies = [bench.study() for _ in SLIDES]
    _train(bench)
    yield from _growth("slides", SLIDES, list(map(partial(_cohort, bench), studies, SLIDES)))
    for command in ("--help", "slides", "slides --json"):
        seconds = median(_answer_seconds(studies[-1], command) for _ in range(5))
        yield under(f"`{command}`, {SLIDES[-1]:,} slides, by the clock", seconds, PROMPT_S, "s")
    yield from _growth("patches", PATCHES, [_large(bench, count) for count in PATCHES])
    for steps in zip(*(list(_scan(bench, *scan)) for scan in SCANS.values()), strict=True):
        yield Row(f"{steps[0][0]}: {', '.join(SCANS)}", _listed([step[1] for step in steps]))


def _growth(unit: str, sizes: tuple[int, ...], runs: list[Times]) -> Iterator[Row]:
    """The middle size is the yardstick, since at the smallest all is start-up."""
    limit = SLACK * sizes[2] / sizes[1]
    for (what, small), (_, middle), (_, large) in zip(*map(list, runs), strict=True):
        yield Row(
            f"{what}: {', '.join(f'{size:,}' for size in sizes)} {unit}",
            _listed([small, middle, large]),
            f"last under {limit:g}× middle",
            large < limit * max(middle, TICK_S),
        )


def _cohort(bench: Bench, study: Study, count: int) -> Times:
    folder = write_cohort(bench.scratch / f"cohort{count}", count)
    run = partial(_command, bench, study)
    yield "`add`", run("add", folder / "slides")
    yield "`add` again", run("add", folder / "slides")
    yield "`slides`", run("slides")
    yield "`labels`", run("labels", folder / "labels.csv")
    yield "`import-features`", run("import-features", folder / "features", "--encoder", "made-up")
    yield "`predict`", run("predict", MODEL)
    yield "`predict` again", run("predict", MODEL)
    yield "`export` of results", run("export", MODEL, "-o", folder / "results.csv")
    yield "`prototypes` as an atlas", run("prototypes", MODEL, "-o", folder / "atlas.html")
    yield "`backup`", run("backup", folder / "backup.sqlite")
    routes = ("status", "worklist", "labels", "results.csv", "prototypes/patches", "prototypes/map")
    yield from _served(bench, study, routes, ("slides", "prototypes", "models"))


def _train(bench: Bench) -> None:
    study, folder = bench.study(), write_cohort(bench.scratch / "training", 24)
    bench.command(study, "import-features", str(folder / "features"), "--encoder", "made-up")
    bench.command(study, "labels", str(folder / "labels.csv"))
    options = ("--target", "marker", "--positive", "1", "--head", "linear", "--prototypes", "6")
    bench.command(study, "train", MODEL, *options, "--folds", "2")


def _large(bench: Bench, count: int) -> Times:
    folder = write_large(bench.scratch / f"large{count}", count)
    study = bench.study(folder / "slides")
    run = partial(_command, bench, study)
    yield "`import-features`", run("import-features", folder / "features", "--encoder", "made-up")
    yield "`predict`", run("predict", MODEL)
    yield "`predict` again", run("predict", MODEL)
    for suffix in ("csv", "geojson", "html"):
        yield f"`export` as {suffix}", run("export", MODEL, "large", "-o", folder / f"a.{suffix}")
    routes = ("slides/{id}/map", "slides/{id}/similar/0,0,224,224", "prototypes/patches")
    yield from _served(bench, study, routes, ("viewer",))


def _scan(bench: Bench, mpp: float, compression: str) -> Times:
    path = write_scan(bench.scratch / f"{compression}{mpp}.svs", mpp=mpp, compression=compression)
    study, side = bench.study(), round(112 / mpp)
    yield "`add`", _command(bench, study, "add", path)
    patch = f"patches/{8 * side},{8 * side},{9 * side},{9 * side}.jpg"
    with bench.serve(study) as server:
        root = f"/api/slides/{study.slides.all()[0].id}"
        # The decoders start at the first read.
        _route(server, f"{root}/patches/0,0,8,8.jpg")
        for what, route in (("thumbnail", "thumbnail.jpg"), ("tissue", "tissue"), ("patch", patch)):
            yield f"Route of the {what}", _route(server, f"{root}/{route}")


def _served(bench: Bench, study: Study, routes: tuple[str, ...], pages: tuple[str, ...]) -> Times:
    slide = study.slides.all()[0].id
    with bench.serve(study) as server, ExitStack() as stack:
        wait_for_idle_worker(server)
        for route in routes:
            yield f"/api/{route}", _route(server, f"/api/{route.format(id=slide)}", model=MODEL)
        page = stack.enter_context(new_page())
        page.set_default_timeout(120_000)
        show_worklist(page, server)
        for name in pages:
            before = _spent(server)
            page.goto(f"{server.url}/{name}?model={MODEL}@1&slide={slide}")
            page.wait_for_selector(PAGES[name], state="attached")
            yield f"Page of {name}", _since(before, server)


def _command(bench: Bench, study: Study, *arguments: object) -> float:
    before = os.times()
    bench.command(study, *map(str, arguments))
    after = os.times()
    return sum(after[2:4]) - sum(before[2:4])


def _route(server: Server, path: str, **query: str) -> float:
    before = _spent(server)
    server.client.get(path, params=query).raise_for_status()
    return _since(before, server)


def _spent(server: Server) -> dict[int, float]:
    """CPU seconds of the web process, its decoders and the browser, by process."""
    seconds = {}
    for process in set(psutil.Process().children(recursive=True)) - {server.worker()}:
        with suppress(psutil.NoSuchProcess):
            seconds[process.pid] = sum(process.cpu_times()[:2])
    return seconds


def _since(before: dict[int, float], server: Server) -> float:
    return sum(now - before.get(pid, 0) for pid, now in _spent(server).items())


def _answer_seconds(study: Study, command: str) -> float:
    environment = os.environ | {"MORPHOSCOPE_STUDY": str(study.folder)}
    words, started = [sys.executable, str(APP), *command.split()], time.perf_counter()
    subprocess.run(words, env=environment, capture_output=True, check=True)
    return time.perf_counter() - started


def _listed(seconds: list[float]) -> str:
    return ", ".join(f"{value:.2f}" for value in seconds) + " s"
