"""Fetches tiles as a browser does: over six connections that stay open."""

import asyncio
import time
from asyncio import StreamReader, StreamWriter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import numpy as np

from core.slides.info import Level
from core.study.slides import Slide
from tests.serving import TOKEN

CONNECTIONS = 6
SCREEN_TILES = (6, 4)


def fetch(url: str, bursts: Sequence[Sequence[str]], *, pause_s: float = 0) -> list[float]:
    """The seconds that each path took. Any answer but a JPEG is an error."""
    address, seconds = urlsplit(url), []
    headers = f"host: {address.netloc}\r\nauthorization: Bearer {TOKEN}\r\n\r\n"

    # By hand, because an HTTP library takes about as long over a tile as the server does.
    async def ask(reader: StreamReader, writer: StreamWriter, paths: Iterator[str]) -> None:
        for path in paths:
            started = time.perf_counter()
            writer.write(f"GET {path} HTTP/1.1\r\n{headers}".encode())
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
            assert body.startswith(b"\xff\xd8"), f"{path} gave {body[:200]!r}"
            seconds.append(time.perf_counter() - started)

    async def run() -> None:
        streams = [
            await asyncio.open_connection(address.hostname, address.port)
            for _ in range(CONNECTIONS)
        ]
        for paths in map(iter, bursts):
            await asyncio.gather(*(ask(*stream, paths) for stream in streams))
            await asyncio.sleep(pause_s)
        for _, writer in streams:
            writer.close()

    # Playwright keeps an event loop of its own running in the main thread.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, run()).result()
    return seconds


def tile_path(slide: Slide, level: int, column: int, row: int) -> str:
    return f"/tiles/{slide.id}/{level}/{column}_{row}.jpg"


def tile_counts(level: Level) -> tuple[int, int]:
    return -(-level.width // level.tile_width), -(-level.height // level.tile_height)


def screenfuls(slide: Slide, count: int) -> list[list[str]]:
    """The tiles of views at random places, on each level in turn."""
    rng, views = np.random.default_rng(0), []
    for view in range(count):
        level = view % len(slide.info.levels)
        counts = np.array(tile_counts(slide.info.levels[level]))
        shown = np.minimum(counts, SCREEN_TILES)
        corner = rng.integers(counts - shown + 1)
        views.append([tile_path(slide, level, *(corner + step)) for step in np.ndindex(*shown)])
    return views
