"""Tiles and pictures for the web process, which never decodes an image itself.

Tiles keep the stored colours, and the browser applies `colour_table`. Thumbnails and patches are
already sRGB.
"""

import math
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import lru_cache
from pathlib import Path
from typing import Any

from core.errors import SlideError
from core.geometry import Box, Raster
from core.slides.cache import ByteCache
from core.slides.decoders import Decoders
from core.slides.identity import Stamp, changed, stamp, still_holds
from core.slides.info import Level, SlideInfo
from core.slides.pyramid import best_level, stored_levels, tile_box, tiles_under
from core.slides.stored import StoredTiles

CACHE_VERSION = 1
MAX_PICTURE_PX = 4096
# Anything coarser than this many times a stored level is built from cached tiles. A slide with no
# pyramid is then decoded once for all of its levels, in short calls that let other tiles through.
MAX_DIRECT_SHRINK = 16

# The bytes, and whether every stored tile under them could be read.
Rendered = tuple[bytes, bool]


class Display:
    """Safe to share among threads. Only `stored_tile` and `quick_tile` never wait for a decoder."""

    def __init__(self, decoders: Decoders, cache_dir: Path) -> None:
        self._decoders = decoders
        self._stored = StoredTiles()
        self._cache = ByteCache(cache_dir)
        self._running: dict[str, Future[Rendered]] = {}
        self._lock = threading.Lock()

    def stored_tile(self, info: SlideInfo, level: int, column: int, row: int) -> bytes | None:
        """The file's own JPEG, or None when the answer has to come from `tile`."""
        return self._stored.get(info, level, column, row)

    def quick_tile(self, info: SlideInfo, level: int, column: int, row: int) -> bytes | None:
        """`stored_tile` for an event loop: None while the slide's drive is slow to answer.

        Handing a read to a thread takes several times as long as a local read itself.
        """
        return self.stored_tile(info, level, column, row) if self._stored.is_quick(info) else None

    def tile(self, info: SlideInfo, level: int, column: int, row: int) -> bytes:
        if not 0 <= level < len(info.levels):
            raise IndexError(f"There is no level {level}.")
        return self._tile(info, info.levels[level], column, row)[0]

    def colour_table(self, info: SlideInfo) -> bytes | None:
        """uint8 [33, 33, 33, 3], indexed [r][g][b], from stored colours to sRGB."""
        if not info.has_icc:
            return None
        return self._once(info, "colours", lambda: (self._render("colour_table", info), True))[0]

    def thumbnail(self, info: SlideInfo, size: int) -> bytes:
        return self.patch(info, info.bounds, size)

    def patch(self, info: SlideInfo, box: Box, size: int) -> bytes:
        """A JPEG whose longer side is `size`."""
        side = max(box.width, box.height)
        limit = 2 * max(info.width, info.height, MAX_PICTURE_PX)
        if not (0 < size <= MAX_PICTURE_PX and min(box.width, box.height) > 0 and side <= limit):
            raise SlideError(
                f"{info.name} has no picture of {box.width} × {box.height} px at size {size}. Ask "
                f"for an area on the slide, at a size from 1 to {MAX_PICTURE_PX}."
            )
        raster = Raster(box.left, box.top, side / size)
        width, height = (max(1, round(n / raster.downsample)) for n in (box.width, box.height))

        def make() -> Rendered:
            if _is_direct(info, raster.downsample):
                return self._render("picture", info, raster, (width, height))
            level = best_level(info.levels, raster.downsample)
            return self._mosaic(info, level, raster, (width, height), to_srgb=True)

        return self._once(info, f"{box}/{size}", make)[0]

    def close(self) -> None:
        """The decoders belong to the caller, and stay open."""
        self._stored.close()
        self._cache.close()

    def _tile(self, info: SlideInfo, level: Level, column: int, row: int) -> Rendered:
        box = tile_box(level, column, row)
        index = info.levels.index(level)
        if jpeg := self.stored_tile(info, index, column, row):
            return jpeg, True

        def make() -> Rendered:
            if _is_direct(info, level.downsample):
                return self._render("tile", info, level, column, row)
            left, top = round(box.left * level.downsample), round(box.top * level.downsample)
            raster, size = Raster(left, top, level.downsample), (box.width, box.height)
            return self._mosaic(info, info.levels[index - 1], raster, size, to_srgb=False)

        return self._once(info, f"{level.downsample}/{column}_{row}", make)

    def _mosaic(
        self, info: SlideInfo, level: Level, raster: Raster, size: tuple[int, int], *, to_srgb: bool
    ) -> Rendered:
        x, y, scale = (n / level.downsample for n in (raster.left, raster.top, raster.downsample))
        right, bottom = math.ceil(x + size[0] * scale), math.ceil(y + size[1] * scale)
        cover = Box(math.floor(x), math.floor(y), right, bottom)
        parts = {tile: self._tile(info, level, *tile) for tile in tiles_under(level, cover)}
        tiles = {tile: jpeg for tile, (jpeg, _) in parts.items()}
        jpeg = self._render("mosaic", info, level, tiles, raster, size, to_srgb)
        return jpeg, all(intact for _, intact in parts.values())

    def _once(self, info: SlideInfo, name: str, make: Callable[[], Rendered]) -> Rendered:
        """From the cache, or from the thread that is already making it, or made now."""
        key = f"{CACHE_VERSION}/{info.fingerprint}/{name}"
        if cached := self._cache.get(key):
            _require_unreplaced(info)
            return cached, True
        mine: Future[Rendered] = Future()
        with self._lock:
            future = self._running.setdefault(key, mine)
        if future is mine:
            try:
                content, intact = make()
                if intact:
                    self._cache.put(key, content)
                mine.set_result((content, intact))
            except BaseException as error:
                mine.set_exception(error)
            finally:
                with self._lock:
                    del self._running[key]
        return future.result()

    def _render(self, function: str, *args: Any) -> Any:
        return self._decoders.call(_render, function, *args)


def _require_unreplaced(info: SlideInfo) -> None:
    """What is cached of a file that is only away, with its drive perhaps, is still true."""
    path = Path(info.path)
    if (now := stamp([path])) and not _holds(path, info.fingerprint, now):
        raise changed(info)


@lru_cache(maxsize=20_000)
def _holds(path: Path, fingerprint: str, _stamp: Stamp) -> bool:
    return still_holds(path, fingerprint)


def _is_direct(info: SlideInfo, downsample: float) -> bool:
    stored = best_level(stored_levels(info.levels), downsample)
    return downsample <= MAX_DIRECT_SHRINK * stored.downsample


def _render(function: str, *args: Any) -> Any:
    """Goes by name, so that only the decoder imports the codecs."""
    from core.slides import render

    return getattr(render, function)(*args)
