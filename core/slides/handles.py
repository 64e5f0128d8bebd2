"""The slides that this process has open."""

import os
import threading
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from cachetools import LRUCache

from core.errors import SlideError
from core.slides.identity import Stamp, stamp, verify
from core.slides.info import SlideInfo
from core.slides.sources import Source, open_source

MAX_HANDLES = 16
# An image that is held whole takes the place of one handle for each of these.
PIXELS_PER_HANDLE = 6_000_000


@dataclass(frozen=True, slots=True)
class _Handle:
    source: Source
    files: list[Path]
    stamp: Stamp


@cache
def _handles(_pid: int) -> tuple[LRUCache[tuple[str, str], _Handle], threading.Lock]:
    """Keyed by process, because a forked child would share its parent's file positions."""

    def weight(handle: _Handle) -> int:
        return 1 + handle.source.held_pixels // PIXELS_PER_HANDLE

    return LRUCache(MAX_HANDLES, getsizeof=weight), threading.Lock()


def source_for(info: SlideInfo) -> Source:
    """An evicted source closes when its last reader lets go of it."""
    handles, lock = _handles(os.getpid())
    key = info.path, info.fingerprint
    with lock:
        handle = handles.get(key)
        if handle and handle.stamp == stamp(handle.files):
            return handle.source
        handles.pop(key, None)
    files, verified = verify(info)
    try:
        source = open_source(Path(info.path), info.reader)
    except Exception as error:  # Every parser has its own errors for a bad file.
        raise SlideError(
            f"{info.name} can no longer be opened ({error}). Copy it again, then add it again."
        ) from error
    with lock:
        handles[key] = _Handle(source, files, verified)
    return source
