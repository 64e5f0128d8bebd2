"""Twenty people pan twenty slides at once, none of them analysed yet, while the worker encodes."""

import asyncio
import json
import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlencode, urlsplit

import numpy as np
import psutil

from benchmarks.bench import Bench, wait_for_idle_worker
from benchmarks.fetching import CONNECTIONS, SCREEN_TILES, tile_counts, tile_path
from benchmarks.rows import Row, at_least, noted, under
from core.study.slides import Slide
from core.study.study import Study
from tests.serving import TOKEN, Server

VIEWERS = 20
JPEG_2000_SLIDES = 2
SECONDS = float(os.environ.get("MORPHOSCOPE_LOAD_SECONDS", "300"))
VISIT_S = 60
MOVE_S = 1
JUMP_EVERY = 5
# The page's own pauses, from study.mjs and viewer/analysis.mjs.
STATUS_S, WORKLIST_S, WATCH_S, TISSUE_AFTER_S = 0.6, 1.5, 0.2, 1.2
SAMPLE_S = 1
ALLOWED_GROWTH = 0.1
ANSWER_S = 30
MB = 10**6


class Viewer:
    """Asks what the page asks, over a browser's six connections, and never twice for a tile."""

    def __init__(self, url: str, model: str, seed: int) -> None:
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self.errors: Counter[str] = Counter()
        self._address, self._model = urlsplit(url), model
        self._random = np.random.default_rng(seed)
        self._streams: asyncio.LifoQueue[Any] = asyncio.LifoQueue()
        self._seen: set[str] = set()
        self._visible = ""
        for _ in range(CONNECTIONS):
            self._streams.put_nowait(None)

    async def browse(self, slides: Sequence[Slide], deadline: float) -> None:
        await asyncio.sleep(self._random.uniform(0, 3 * MOVE_S))
        polling = asyncio.create_task(self._poll(deadline))
        for slide in slides:
            if time.monotonic() < deadline:
                end, path = min(deadline, time.monotonic() + VISIT_S), f"/api/slides/{slide.id}"
                await self._ask("GET", path)
                parts = self._pan(slide, end), self._watch(path, end), self._tissue(path)
                await asyncio.gather(*parts)
        await polling
        while not self._streams.empty():
            if stream := self._streams.get_nowait():
                stream[1].close()

    async def _pan(self, slide: Slide, end: float) -> None:
        """Drags by a third of the screen, and now and then zooms in or out somewhere else."""
        move, self._visible = 0, ""
        while time.monotonic() < end:
            if move % JUMP_EVERY == 0:
                # Mostly at high power, and in the middle, where the tissue is.
                index = min(self._random.geometric(0.6), len(slide.info.levels)) - 1
                level = slide.info.levels[index]
                shown = np.minimum(tile_counts(level), SCREEN_TILES)
                room = tile_counts(level) - shown
                corner = (room * self._random.beta(3, 3, 2)).astype(int)
            corner = np.clip(corner + self._random.choice([-1, 1], 2) * (2, 1), 0, room)
            tile_px = level.downsample * np.array([level.tile_width, level.tile_height])
            box = np.concatenate([corner * tile_px, (corner + shown) * tile_px])
            self._visible = ",".join(map(str, box.astype(int)))
            tiles = {tile_path(slide, index, *(corner + step)) for step in np.ndindex(*shown)}
            if wanted := tiles - self._seen:
                self._seen |= wanted
                kind = "tile" if slide.name.startswith("jpeg-") else "decoded tile"
                started = time.perf_counter()
                await asyncio.gather(*(self._ask("GET", path, kind) for path in wanted))
                self.seconds["move"].append(time.perf_counter() - started)
            await asyncio.sleep(MOVE_S * self._random.uniform(0.5, 1.5))
            move += 1

    async def _watch(self, path: str, end: float) -> None:
        shown, job = None, None
        while time.monotonic() < end and shown != "finished":
            if answer := await self._ask("POST", f"{path}/watch", visible=self._visible):
                version, job = map(json.loads(answer).get, ("version", "job"))
                if job and job["error"]:
                    self.errors[job["error"]] += 1
                if version and version != shown:
                    await self._ask("GET", f"{path}/map", "map")
                shown = version
            await asyncio.sleep(WATCH_S)
        if job:
            await self._ask("POST", f"/api/jobs/{job['id']}/leave")

    async def _tissue(self, path: str) -> None:
        await asyncio.sleep(TISSUE_AFTER_S)
        for name in ("tissue", "tissue.png"):
            await self._ask("GET", f"{path}/{name}")

    async def _poll(self, deadline: float) -> None:
        listed, due = None, 0.0
        while time.monotonic() < deadline:
            status = await self._ask("GET", "/api/status")
            changes = status and json.loads(status)["changes"]
            if changes != listed and (started := time.monotonic()) > due:
                await self._ask("GET", "/api/worklist")
                now = time.monotonic()
                listed, due = changes, now + max(WORKLIST_S, 15 * (now - started))
            await asyncio.sleep(STATUS_S)

    async def _ask(self, method: str, path: str, kind: str = "other", **query: str) -> bytes:
        """Empty after an error. By hand, since a library would take the server's CPU."""
        stream, host = await self._streams.get(), self._address.netloc
        target = f"{path}?{urlencode({'model': self._model, **query})}"
        headers = f"host: {host}\r\nauthorization: Bearer {TOKEN}\r\ncontent-length: 0"
        started = time.perf_counter()
        try:
            async with asyncio.timeout(ANSWER_S):
                if stream is None or stream[0].at_eof():
                    stream = await asyncio.open_connection(*host.split(":"))
                stream[1].write(f"{method} {target} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
                head = await stream[0].readuntil(b"\r\n\r\n")
                length = int(head.partition(b"content-length:")[2].split()[0])
                body = await stream[0].readexactly(length)
        except (OSError, EOFError) as error:
            self.errors[type(error).__name__] += 1
            stream = None
            return b""
        finally:
            self._streams.put_nowait(stream)
        self.seconds[kind].append(time.perf_counter() - started)
        if head.split()[1] != b"200" or (kind.endswith("tile") and body[:2] != b"\xff\xd8"):
            self.errors[f"{path}: {body[:200]!r}"] += 1
            return b""
        return body


def measure(bench: Bench) -> Iterator[Row]:
    model = bench.discover("load", "dinov2-small")
    study = _study(bench)
    study.set("model", model.reference)
    slides = study.slides.all()
    with bench.serve(study) as server, ThreadPoolExecutor(1) as thread:
        wait_for_idle_worker(server)
        viewers = [Viewer(server.url, model.reference, seed) for seed in range(VIEWERS)]
        deadline = time.monotonic() + SECONDS
        sampling = thread.submit(_sample, server, study, deadline)

        async def browse() -> None:
            turns = (slides[first:] + slides[:first] for first in range(VIEWERS))
            await asyncio.gather(*map(Viewer.browse, viewers, turns, [deadline] * VIEWERS))

        asyncio.run(browse())
        samples = sampling.result()

    def timed(*kinds: str) -> list[float]:
        return [1000 * one for viewer in viewers for kind in kinds for one in viewer.seconds[kind]]

    tiles, others = timed("tile", "decoded tile"), timed("other", "map")
    errors = sum((viewer.errors for viewer in viewers), Counter[str]())
    counts = f"{len(tiles):,} tiles, {len(others):,} other requests"
    yield Row(f"{VIEWERS} viewers for {SECONDS:.0f} s", counts)
    yield Row("Errors", str(errors.most_common(3) or "none"), "none", not errors)
    yield at_least("Time with a job running", 100 * float(np.mean(samples.pop("job"))), 90, "%")
    yield at_least("Updates of maps that reached them", len(timed("map")), 1, "updates")
    yield under("Tile latency, 95th percentile", np.percentile(tiles, 95), 100, "ms")
    for what, kind in (
        ("The same of JPEG tiles alone", "tile"),
        ("The same of JPEG 2000 tiles alone", "decoded tile"),
        ("The same of all the tiles of one move", "move"),
        ("The same of other requests", "other"),
    ):
        if values := timed(kind):
            yield noted(what, np.percentile(values, 95), "ms")
    for what, values in samples.items():
        _, middle, last = (round(np.median(third)) for third in np.array_split(values, 3))
        level = last <= middle * (1 + ALLOWED_GROWTH)
        target = f"{ALLOWED_GROWTH:.0%} more at most"
        yield Row(f"{what}: middle and last third", f"{middle:,}, {last:,}", target, level)


def _study(bench: Bench) -> Study:
    sources = [("jpeg", bench.slide)] * VIEWERS
    if bench.real_data:
        other = bench.real_data / "formats" / "tcga-cr-7395-01a-01-ts1.svs"
        sources[:JPEG_2000_SLIDES] = [("jpeg2000", other)] * JPEG_2000_SLIDES
    study = bench.study(bench.copies(sources))
    study.slides.describe([slide.id for slide in study.slides.all() if not slide.mpp], mpp=0.5)
    return study


def _sample(server: Server, study: Study, deadline: float) -> dict[str, list[float]]:
    web, worker = psutil.Process(server.process.pid), server.worker()
    samples: dict[str, list[float]] = defaultdict(list)
    while time.monotonic() < deadline:
        parts = {
            "Web process": [web],
            "Its decoders": [child for child in web.children() if child != worker],
            "Worker and its decoders": [worker, *worker.children()],
        }
        for name, processes in parts.items():
            samples[f"{name}, MB"].append(sum(one.memory_info().rss for one in processes) / MB)
            samples[f"{name}, open files"].append(sum(map(_open_files, processes)))
        samples["job"].append(len(study.database.run("SELECT 1 FROM jobs WHERE state = 'running'")))
        time.sleep(SAMPLE_S)
    return samples


def _open_files(process: psutil.Process) -> int:
    return process.num_handles() if psutil.WINDOWS else process.num_fds()
