"""Keeping a study in step with slide files that change after they were added."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from core.slides.identity import lasting_stamp, still_holds
from core.study.study import Study

if TYPE_CHECKING:
    from core.slides.decoders import Decoders

LOOK_EVERY_S = 2
# On a slow drive, looking takes no more than this part of the time.
BUSY_SHARE = 0.01


@dataclass(slots=True)
class Changes:
    notes: list[str] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)
    """By slide id: why the other file that is now in its place cannot be opened."""
    missing: list[str] = field(default_factory=list)
    """The ids of slides whose file is not there. Their results still hold."""


def follow_files(
    study: Study, decoders: "Decoders | None" = None, slide_id: str | None = None
) -> Changes:
    """Adds again each file, or this slide's, that no longer holds what was added."""
    changes, changed = Changes(), {}
    query = "SELECT id, name, path, stamp, fingerprint FROM slides WHERE path NOT NULL"
    rows = study.database.run(*((f"{query} AND id = ?", slide_id) if slide_id else (query,)))
    for row in rows:
        if not (stamp := lasting_stamp(path := Path(row["path"]))):
            changes.missing.append(row["id"])
        elif stamp == row["stamp"]:
            continue
        elif still_holds(path, row["fingerprint"]):
            study.database.run("UPDATE slides SET stamp = ? WHERE id = ?", stamp, row["id"])
        else:
            changed[path] = row
    if changed:
        from core.slides.decoders import Decoders
        from core.study.intake import add_paths

        with nullcontext(decoders) if decoders else Decoders(1) as opening:
            for path, row in changed.items():
                intake = add_paths(study, opening, [path])
                changes.notes += intake.notes
                if intake.failures:
                    why = f"The file of {row['name']} has changed since it was added."
                    changes.unreadable[row["id"]] = f"{why} {intake.failures[0]}"
    return changes


@contextmanager
def following(study: Study, decoders: "Decoders") -> Iterator[None]:
    """Follows the files in the background, for as long as a server runs."""
    stop = threading.Event()

    def keep_looking() -> None:
        while not stop.is_set():
            started = time.monotonic()
            try:
                follow_files(study, decoders)
            except Exception:  # A full disk, say, must not end the looking for good.
                logging.getLogger(__name__).exception("The slide files could not be checked.")
            stop.wait(max(LOOK_EVERY_S, (time.monotonic() - started) / BUSY_SHARE))

    threading.Thread(target=keep_looking, name="following", daemon=True).start()
    try:
        yield
    finally:
        stop.set()
