"""A size-capped cache of bytes on disk, which may be deleted at any time."""

import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import Any

import diskcache
from platformdirs import user_cache_path

MAX_BYTES = 1 << 30
# A full disk or a deleted folder costs speed, never a tile.
FAILURES = (OSError, sqlite3.Error, diskcache.Timeout)


class _NoPickleDisk(diskcache.Disk):
    """diskcache unpickles any row marked as a pickle, which lets a cache folder run code."""

    def fetch(self, mode: int, filename: str, value: Any, read: bool) -> Any:
        if mode not in (diskcache.core.MODE_RAW, diskcache.core.MODE_BINARY):
            raise OSError("The cache holds something other than bytes.")
        return super().fetch(mode, filename, value, read)


def usual_folder() -> Path:
    return user_cache_path("morphoscope") / "tiles"


class ByteCache:
    def __init__(self, folder: Path, max_bytes: int = MAX_BYTES) -> None:
        self._cache: diskcache.Cache | None = None
        with suppress(*FAILURES):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._cache = diskcache.Cache(
                str(folder), timeout=1, disk=_NoPickleDisk, size_limit=max_bytes
            )

    def get(self, key: str) -> bytes | None:
        with suppress(*FAILURES):
            return None if self._cache is None else self._cache.get(key)
        return None

    def put(self, key: str, value: bytes) -> None:
        if self._cache is not None:
            with suppress(*FAILURES):
                self._cache.set(key, value)

    def close(self) -> None:
        if self._cache is not None:
            self._cache.close()
