"""Boxes of a JPEG level, pieced together from its stored tiles, each decoded once."""

import os
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
import simplejpeg
from cachetools import LRUCache

from core.geometry import Box
from core.slides.identity import stamp
from core.slides.info import JpegTiles, SlideInfo
from core.slides.sources import DECODE_CACHE_BYTES, Pixels
from core.slides.stored import read_tile


@cache
def _decoded(_pid: int) -> tuple[LRUCache[tuple, Pixels], threading.Lock]:
    """Keyed by process, because a forked child could inherit the lock while it is held."""
    return LRUCache(DECODE_CACHE_BYTES, getsizeof=lambda tile: tile.nbytes), threading.Lock()


class Mosaic:
    """`general` reads a box of the level as RGB, and is left every tile that is not plain.

    Those are the empty, the damaged and the ones at the level's edge or beyond it.
    """

    def __init__(
        self, info: SlideInfo, jpegs: JpegTiles, file: BinaryIO, general: Callable[[Box], Pixels]
    ) -> None:
        self._jpegs, self._file, self._general = jpegs, file, general
        self._level = info.levels[jpegs.level]
        self._key = info.path, stamp([Path(info.path)]), jpegs.level

    def read(self, box: Box, spare: Pixels) -> Pixels:
        """[rows, columns, 3]. It is put in `spare` if that has the size, which saves a copy."""
        width, height = self._level.tile_width, self._level.tile_height
        shape = box.height, box.width, 3
        rgb = spare if spare.shape == shape else np.empty(shape, np.uint8)
        for top in range(box.top // height * height, box.bottom, height):
            for left in range(box.left // width * width, box.right, width):
                tile = self._tile(left // width, top // height)
                x, y = box.left - left, box.top - top
                part = tile[max(0, y) : y + box.height, max(0, x) : x + box.width]
                x, y = max(0, -x), max(0, -y)
                rgb[y : y + part.shape[0], x : x + part.shape[1]] = part
        return rgb

    def _tile(self, column: int, row: int) -> Pixels:
        tiles, lock = _decoded(os.getpid())
        key = self._key, column, row
        with lock:
            tile = tiles.get(key)
        if tile is None:
            tile = self._decode(column, row)
            with lock:
                tiles[key] = tile
        return tile

    def _decode(self, column: int, row: int) -> Pixels:
        with suppress(OSError, ValueError, struct.error):
            if jpeg := read_tile(self._file, self._jpegs, self._level, column, row):
                # Pillow and OpenCV ignore libjpeg's warnings, and would pass damage as tissue.
                return simplejpeg.decode_jpeg(jpeg, fastdct=False, fastupsample=False, strict=True)
        width, height = self._level.tile_width, self._level.tile_height
        left, top = column * width, row * height
        return self._general(Box(left, top, left + width, top + height))
