"""Keys for stored results, and publishing a file so that nobody sees half of it."""

import hashlib
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from core.errors import MorphoscopeError


def digest(*parts: object) -> str:
    """A short stable key for JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]


@contextmanager
def publishing(path: Path) -> Iterator[Path]:
    """Yields a draft to write, which becomes `path` only if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(6)}.draft")
    try:
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def require_format(path: Path, *, found: int, known: int) -> None:
    if found > known:
        raise MorphoscopeError(
            f"{path} was written by a newer Morphoscope (format {found}; this one reads {known}). "
            "Upgrade Morphoscope to open it."
        )


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
