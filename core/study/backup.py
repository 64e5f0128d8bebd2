"""A consistent copy of a study's database, taken while others use it."""

import sqlite3
from contextlib import closing
from pathlib import Path

from core.errors import MorphoscopeError
from core.files import publishing, require_format
from core.study.database import FORMAT
from core.study.study import DATABASE


def back_up(study_folder: Path, target: Path) -> None:
    source = study_folder / DATABASE
    if not source.is_file():
        raise MorphoscopeError(f"{study_folder} holds no study. Give its folder with --study.")
    _require_free(target)
    try:
        with publishing(target) as draft:
            draft.touch(0o600)
            _copy(source, draft)
            _require_free(target)
    except sqlite3.DatabaseError as error:
        raise MorphoscopeError(
            f"{source} was not copied to {target}: {error}. Check that the disk has room. "
            "If the study is damaged, restore an earlier backup."
        ) from error


def _copy(source: Path, draft: Path) -> None:
    with (
        closing(sqlite3.connect(source, timeout=60)) as live,
        closing(sqlite3.connect(draft, isolation_level=None)) as copy,
    ):
        require_format(
            source, found=live.execute("PRAGMA user_version").fetchone()[0], known=FORMAT
        )
        # In one step, which reads one snapshot and lets writers go on.
        live.backup(copy)
        # Restoring must not sign in anybody who has signed out since.
        copy.execute("DELETE FROM sessions")
        if (verdict := copy.execute("PRAGMA quick_check").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(verdict)


def _require_free(target: Path) -> None:
    if target.exists():
        raise MorphoscopeError(
            f"{target} exists, and a backup replaces nothing. Give a new name, or a folder."
        )
