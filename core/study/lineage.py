"""Which slide a file is. A slide's id goes with its content, and not with its place.

So reviews, annotations and scores follow a file that moves, and never pass to another file that
takes its place. All of this runs within the caller's transaction.
"""

import json
import sqlite3
from itertools import count
from pathlib import Path

from core.files import digest
from core.slides.identity import member_files, spellings, still_holds
from core.slides.info import SlideInfo
from core.study.database import Database

ID_LENGTH = 12


def id_for(database: Database, info: SlideInfo) -> str:
    """Makes way for this file, and has its row ready if the slide is known or takes over."""
    run = database.run
    # A DICOM slide's finest level may arrive last, and stands for the slide from then on.
    paths = json.dumps([str(path) for path in member_files(Path(info.path))])
    here = run("SELECT * FROM slides WHERE path IN (SELECT value FROM json_each(?))", paths)
    same = next((row for row in here if _is_same_scan(row, info)), None)
    for row in here:
        if row is not same:
            retire(database, row["id"])
    if same:
        return same["id"]
    alike = "SELECT * FROM {} WHERE fingerprint = ? ORDER BY name != ?"
    twins = run(alike.format("slides"), info.fingerprint, info.name)
    for twin in twins:
        path = Path(twin["path"])
        # On Windows and macOS, a path in another case leads to the same file.
        respelled = twin["path"].casefold() == info.path.casefold()
        if not still_holds(path, info.fingerprint) or (respelled and path.samefile(info.path)):
            return twin["id"]
    for former in run(alike.format("former_slides"), info.fingerprint, info.name):
        return restore(database, former["id"])["id"]
    named = "SELECT id FROM slides WHERE name IN (?, ?, ?) AND path IS NULL"
    for imageless in run(named, *spellings(info.name)):
        return imageless["id"]
    # A slide whose header was edited still has the id that its earlier content gave it.
    ids = (digest(info.fingerprint, info.name, n)[:ID_LENGTH] for n in count(len(twins)))
    taken = "SELECT 1 FROM slides WHERE id = ? UNION SELECT 1 FROM former_slides WHERE id = ?"
    slide_id = next(one for one in ids if not run(taken, one, one))
    if here:
        _inherit(database, slide_id, here[0])
    return slide_id


def retire(database: Database, slide_id: str) -> None:
    database.run("INSERT INTO former_slides SELECT * FROM slides WHERE id = ?", slide_id)
    database.run("DELETE FROM slides WHERE id = ?", slide_id)
    database.run("DELETE FROM jobs WHERE slide_id = ? AND state != 'running'", slide_id)


def restore(database: Database, slide_id: str) -> sqlite3.Row:
    # Its old place may be taken.
    database.run("UPDATE former_slides SET path = NULL WHERE id = ?", slide_id)
    database.run("INSERT INTO slides SELECT * FROM former_slides WHERE id = ?", slide_id)
    return database.run("DELETE FROM former_slides WHERE id = ? RETURNING *", slide_id)[0]


def _is_same_scan(row: sqlite3.Row, info: SlideInfo) -> bool:
    scan = json.loads(row["info"]).get("scan")
    return row["fingerprint"] == info.fingerprint or (scan is not None and scan == info.scan)


def _inherit(database: Database, slide_id: str, former: sqlite3.Row) -> None:
    """Only what tables say, which goes by the name and so holds for a new scan too."""
    database.run(
        "INSERT INTO slides (id, name, patient, stain) VALUES (?, ?, ?, ?)",
        *(slide_id, former["name"], former["patient"], former["stain"]),
    )
    database.run(
        """INSERT INTO labels SELECT kind, ?, name, value FROM labels
           WHERE kind = 'slide' AND subject = ?""",
        *(slide_id, former["id"]),
    )
