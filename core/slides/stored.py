"""A TIFF's own JPEG tiles, made into files that a browser shows, without decoding them."""

import re
import struct
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any, BinaryIO

from core.errors import SlideError
from core.slides.identity import Stamp, stamp, verify
from core.slides.info import JpegTiles, Level, SlideInfo

MAX_OPEN_FILES = 32
MAX_TILE_BYTES = 8 << 20
# After a slower read than this, a file counts as slow for many times as long as the read took.
QUICK_READ_S = 0.002
SLOW_FOR_READS = 20

START, END = b"\xff\xd8", b"\xff\xd9"
FRAME_MARKERS, SCAN_MARKER = (0xC0, 0xC1, 0xC2), 0xDA
# What an interrupted copy leaves. A very flat tile can hold it too, and only loses the shortcut.
HOLE = bytes(256)
# Among coded samples, FF is followed only by a stuffed zero or a restart number.
STRAY_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7]")
RESERVED_MARKER = re.compile(rb"\xff[\x02-\xbf]")


def jpeg_header(tables: bytes, *, is_rgb: bool) -> bytes:
    """Adobe's marker tells a decoder whether the samples are RGB or YCbCr."""
    adobe = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00" + bytes([not is_rgb])
    return START + adobe + tables[2:-2]


def read_tile(file: Any, tiles: JpegTiles, level: Level, column: int, row: int) -> bytes | None:
    """None for a tile that is cut by the level's edge, empty or visibly damaged."""
    whole_columns, whole_rows = level.width // level.tile_width, level.height // level.tile_height
    if not (0 <= column < whole_columns and 0 <= row < whole_rows):
        return None
    index = row * -(-level.width // level.tile_width) + column
    length = _entry(file, tiles.lengths_at, tiles.length_format, index)
    if not 0 < length <= MAX_TILE_BYTES:
        return None
    file.seek(_entry(file, tiles.offsets_at, tiles.offset_format, index))
    data = file.read(length)
    if not (data.startswith(START) and data.endswith(END)) or HOLE in data:
        return None
    frame = struct.pack(">BHHB", 8, level.tile_height, level.tile_width, 3)
    parts = [bytes.fromhex(tiles.header_hex)]
    at, fits = 2, False
    while at + 4 < len(data) and data[at] == 0xFF:
        marker, end = data[at + 1], at + 2 + int.from_bytes(data[at + 2 : at + 4])
        if marker == SCAN_MARKER:
            sound = fits and not STRAY_MARKER.search(data, end, length - 2)
            return b"".join([*parts, data[at:]]) if sound else None
        if marker in FRAME_MARKERS:
            fits = data.startswith(frame, at + 4)
        # Application segments go: JFIF would overrule Adobe's marker, and a browser would apply
        # an embedded profile or rotation.
        if marker < 0xE0:
            parts.append(data[at:end])
        at = end
    return None


def is_garbled(jpeg: bytes) -> bool:
    """Whether the last scan holds what no encoder writes, or trails off into a hole."""
    scan, ended, _ = jpeg.rpartition(bytes([0xFF, SCAN_MARKER]))[2].partition(END)
    return bool(RESERVED_MARKER.search(scan)) or (not ended and scan.endswith(HOLE))


def _entry(file: Any, table_at: int, form: str, index: int) -> int:
    size = struct.calcsize(form)
    file.seek(table_at + index * size)
    return struct.unpack(form, file.read(size))[0]


@dataclass(slots=True)
class _OpenFile:
    file: BinaryIO
    members: list[Path]
    stamp: Stamp
    lock: threading.Lock = field(default_factory=threading.Lock)
    slow_until: float = 0

    def close(self) -> None:
        with self.lock:
            self.file.close()


class StoredTiles:
    """Keeps the most recently used files open. Safe to share among threads."""

    def __init__(self) -> None:
        self._files: dict[tuple[str, str], _OpenFile] = {}
        self._lock = threading.Lock()

    def get(self, info: SlideInfo, level: int, column: int, row: int) -> bytes | None:
        if tiles := info.jpeg_tiles_of(level):
            # The decoder, which is asked next, explains any of these. ValueError is a file that
            # another thread has just evicted.
            with suppress(SlideError, OSError, ValueError, struct.error):
                started = monotonic()
                opened = self._open(info)
                with opened.lock:
                    jpeg = read_tile(opened.file, tiles, info.levels[level], column, row)
                if (took := monotonic() - started) > QUICK_READ_S:
                    opened.slow_until = started + SLOW_FOR_READS * took
                return jpeg
        return None

    def is_quick(self, info: SlideInfo) -> bool:
        """Whether the file is open and has lately answered at once. Never waits."""
        opened = self._files.get((info.path, info.fingerprint))
        return bool(opened and monotonic() >= opened.slow_until and not self._lock.locked())

    def close(self) -> None:
        with self._lock:
            while self._files:
                self._files.popitem()[1].close()

    def _open(self, info: SlideInfo) -> _OpenFile:
        key = info.path, info.fingerprint
        with self._lock:
            opened = self._files.pop(key, None)
            if opened and opened.stamp != stamp(opened.members):
                opened.close()
                opened = None
            if opened is None:
                members, verified = verify(info)
                opened = _OpenFile(Path(info.path).open("rb", buffering=0), members, verified)  # noqa: SIM115
            self._files[key] = opened
            if len(self._files) > MAX_OPEN_FILES:
                self._files.pop(next(iter(self._files))).close()
        return opened
