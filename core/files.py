"""Keys for stored results, and publishing a file so that nobody sees half of it."""

import errno
import hashlib
import json
import os
import platform
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from core.errors import MorphoscopeError, StorageError

RESERVE_BYTES = 100_000_000
ABANDONED_AFTER_S = 24 * 3600
RENAME_PAUSES_S = (0.01, 0.05, 0.2, 1)

_DRAFT = re.compile(r"\.(?P<machine>[0-9a-f]{20})-(?P<pid>\d{1,9})-[0-9a-f]{12}\.draft")


def digest(*parts: object) -> str:
    """A short stable key for JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]


_MACHINE = digest(platform.node())


@contextmanager
def publishing(path: Path) -> Iterator[Path]:
    """Yields a draft to write, which becomes `path` only if the block ends well."""
    with storing(path), drafting(path.parent) as draft:
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        put_in_place(draft, path)


def put_in_place(draft: Path, path: Path) -> None:
    """Windows renames nothing that a reader or a virus scanner has open."""
    for pause in (0, *RENAME_PAUSES_S):
        time.sleep(pause)
        with suppress(PermissionError):
            draft.replace(path)
            return
    raise StorageError(
        errno.EACCES,
        f"{path} cannot be replaced. Close the program that has it open, or check that you may "
        "change it, and try again.",
    )


@contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """A free name for a file or folder that lasts only as long as the block."""
    folder.mkdir(parents=True, exist_ok=True)
    _sweep(folder)
    draft = folder / f".{_MACHINE}-{os.getpid()}-{secrets.token_hex(6)}.draft"
    try:
        yield draft
    finally:
        _remove(draft)


@cache
def _sweep(folder: Path) -> None:
    """Each process clears up after the dead, once in each folder that it writes to."""
    for draft in folder.glob(".*.draft*"):
        if owner := _DRAFT.match(draft.name):
            import psutil

            with suppress(OSError):
                dead = owner["machine"] == _MACHINE and not psutil.pid_exists(int(owner["pid"]))
                if dead or time.time() - draft.stat().st_mtime > ABANDONED_AFTER_S:
                    _remove(draft)


def _remove(draft: Path) -> None:
    if draft.is_dir():
        shutil.rmtree(draft, ignore_errors=True)
    else:
        draft.unlink(missing_ok=True)


@contextmanager
def storing(path: Path) -> Iterator[None]:
    """Explains a disk that fills during the block."""
    try:
        yield
    except StorageError:
        raise
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise no_room(path, os.strerror(error.errno)) from error


def require_room(folder: Path, size: int) -> None:
    """Features stop short of filling a disk, so that what people write can still be saved."""
    total, _, free = shutil.disk_usage(folder)
    reserve = min(RESERVE_BYTES, total // 20)
    # Some network file systems give no figures.
    if total and free < size + reserve:
        raise no_room(folder, f"{free / 1e6:,.1f} MB are free, and the last are kept for reviews")


def no_room(path: Path, reason: str) -> StorageError:
    return StorageError(
        errno.ENOSPC,
        f"The disk has no room to write {path} ({reason}). "
        "What was saved before is kept: free some space, and try again.",
    )


def require_format(path: Path, *, found: int, known: int) -> None:
    if found > known:
        raise MorphoscopeError(
            f"{path} was written by a newer Morphoscope (format {found}; this one reads {known}). "
            "Upgrade Morphoscope to open it."
        )


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
