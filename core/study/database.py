"""The study's SQLite file: its schema, and one connection for each thread."""

import errno
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from core.errors import StorageError
from core.files import no_room, require_format

WAIT_S = 60

SCHEMA = """
CREATE TABLE slides (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    path TEXT UNIQUE,
    stamp TEXT,              -- size and time of the file when it was last opened
    fingerprint TEXT,
    info TEXT,               -- SlideInfo as JSON
    typed_mpp REAL,
    patient TEXT,
    stain TEXT,
    regions TEXT,            -- GeoJSON geometries to exclude and to add, from its annotations
    imported TEXT            -- a digest of the features that were imported for it
);
CREATE INDEX slides_by_name ON slides (name);
CREATE INDEX slides_by_fingerprint ON slides (fingerprint);
CREATE INDEX slides_by_patient ON slides (patient);
-- Removed, or replaced by another file. What people wrote about them stays under their ids.
CREATE TABLE former_slides AS SELECT * FROM slides;
CREATE TABLE labels (
    kind TEXT NOT NULL,      -- 'slide' or 'patient'
    subject TEXT NOT NULL,   -- a slide's id, or a patient
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (name, kind, subject)
);
CREATE TABLE scores (        -- what a model made of each training slide's patient while held out
    model_id TEXT NOT NULL,
    slide_id TEXT NOT NULL,
    score TEXT NOT NULL,
    PRIMARY KEY (model_id, slide_id)
);
CREATE TABLE users (name TEXT PRIMARY KEY, role TEXT NOT NULL, password_hash TEXT NOT NULL);
CREATE TABLE sessions (digest TEXT PRIMARY KEY, name TEXT NOT NULL, expires_at REAL NOT NULL);
CREATE TABLE descriptions (  -- every version, the newest last
    id INTEGER PRIMARY KEY,
    prototype_set TEXT NOT NULL,
    prototype INTEGER NOT NULL,
    content TEXT NOT NULL,
    author TEXT NOT NULL,
    written_at TEXT NOT NULL
);
CREATE INDEX descriptions_by_prototype ON descriptions (prototype_set, prototype);
CREATE TABLE annotations (   -- every version, the newest last
    version INTEGER PRIMARY KEY,
    id TEXT NOT NULL,
    slide_id TEXT NOT NULL,
    content TEXT,            -- NULL once it is deleted
    author TEXT NOT NULL,
    written_at TEXT NOT NULL
);
CREATE INDEX annotations_by_slide ON annotations (slide_id, id);
CREATE TABLE reviews (       -- every version, the newest last
    id INTEGER PRIMARY KEY,
    model_id TEXT NOT NULL,
    slide_id TEXT NOT NULL,
    reviewer TEXT NOT NULL,
    reading TEXT,            -- their own, given blind
    verdict TEXT,
    comment TEXT NOT NULL,
    result_key TEXT NOT NULL,
    probability REAL,        -- of the call that they judged
    written_at TEXT NOT NULL
);
CREATE INDEX reviews_by_slide ON reviews (model_id, slide_id, reviewer);
CREATE TABLE views (id INTEGER PRIMARY KEY, title TEXT NOT NULL, query TEXT NOT NULL);
CREATE TABLE refused (path TEXT PRIMARY KEY, reason TEXT NOT NULL);
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE recipes (key TEXT PRIMARY KEY, recipe TEXT NOT NULL);
CREATE TABLE results (
    model_id TEXT NOT NULL,
    key TEXT NOT NULL,       -- of a slide's results, or of a patient's
    summary TEXT NOT NULL,
    PRIMARY KEY (model_id, key)
);
CREATE TABLE jobs (
    id INTEGER PRIMARY KEY,
    key TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    arguments TEXT NOT NULL,
    slide_id TEXT,
    model_id TEXT,
    state TEXT NOT NULL DEFAULT 'queued',
    unattended INTEGER NOT NULL DEFAULT 0,   -- runs even when nobody is looking
    opened_at REAL NOT NULL DEFAULT 0,
    watched_at REAL NOT NULL DEFAULT 0,
    visible TEXT,
    report TEXT NOT NULL DEFAULT '{}',
    error TEXT,
    error_kind TEXT
);
CREATE INDEX jobs_by_state ON jobs (state, kind)
"""

MIGRATIONS = (SCHEMA,)
"""Each takes a database from one format to the next. Add to them; a released one never changes."""

FORMAT = len(MIGRATIONS)

_DAMAGED = "It is damaged: restore a backup, and keep this file until that has worked."
_REMEDIES = {
    sqlite3.SQLITE_BUSY: "Another program holds it: close that, and try again.",
    sqlite3.SQLITE_CANTOPEN: "Check that you can write to its folder, and that the disk has room.",
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_IOERR: "Check that the disk has room and is connected, and try again.",
    sqlite3.SQLITE_NOTADB: _DAMAGED,
    sqlite3.SQLITE_READONLY: "Check that you can write to it and to its folder.",
}


class Database:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._local = threading.local()
        if self._format() < FORMAT:
            self._migrate()
        self._observer = sqlite3.connect(path, timeout=WAIT_S, check_same_thread=False)
        self._observing = threading.Lock()

    def run(self, statement: str, *values: object) -> list[sqlite3.Row]:
        try:
            if not hasattr(self._local, "connection"):
                connection = sqlite3.connect(self._path, timeout=WAIT_S, isolation_level=None)
                self._local.connection, connection.row_factory = connection, sqlite3.Row
            return self._local.connection.execute(statement, values).fetchall()
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code == sqlite3.SQLITE_FULL:
                raise no_room(self._path, str(error)) from error
            if code in _REMEDIES:
                raise StorageError(
                    errno.EBUSY if code == sqlite3.SQLITE_BUSY else errno.EIO,
                    f"{self._path} cannot be used ({error}). {_REMEDIES[code]}",
                ) from error
            raise

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.run("BEGIN IMMEDIATE")
        with self._local.connection:
            yield
            self.run("COMMIT")

    def changes(self) -> int:
        """Differs from its last value whenever any process has written since."""
        with self._observing:
            return self._observer.execute("PRAGMA data_version").fetchall()[0][0]

    def _migrate(self) -> None:
        """All of it or none. Another process may be at it too."""
        self._use_wal()
        with self.transaction():
            for migration in MIGRATIONS[self._format() :]:
                for statement in migration.split(";"):
                    self.run(statement)
            self.run(f"PRAGMA user_version = {FORMAT}")

    def _use_wal(self) -> None:
        """For this one statement, SQLite fails at once where it would otherwise wait its turn."""
        deadline = time.monotonic() + WAIT_S
        while True:
            try:
                self.run("PRAGMA journal_mode = WAL")
                return
            except StorageError as error:
                if error.errno != errno.EBUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def _format(self) -> int:
        found = self.run("PRAGMA user_version")[0][0]
        require_format(self._path, found=found, known=FORMAT)
        return found
