"""The queue between the web process and the worker."""

import json
import sqlite3
import time
from dataclasses import astuple, dataclass
from typing import Any

from core.errors import StorageError
from core.files import digest
from core.geometry import Box
from core.study.database import Database

# A page says when it leaves a slide. This is for one that vanished, and it is long because
# browsers slow a hidden tab's timers to one a minute.
WATCH_EXPIRES_S = 90
WATCH_RENEWED_S = 10

_OPEN = "state IN ('queued', 'running')"
_WATCHED = f"watched_at > ? - {WATCH_EXPIRES_S}"


@dataclass(frozen=True, slots=True)
class Request:
    """What to do. Equal requests share one job."""

    kind: str
    arguments: dict[str, Any]
    slide_id: str | None = None
    model_id: str | None = None

    @property
    def key(self) -> str:
        return digest(*astuple(self))


@dataclass(frozen=True, slots=True)
class Job:
    id: int
    request: Request
    state: str
    """queued, running, done, failed or cancelled."""
    unattended: bool
    watched: bool
    visible: Box | None
    report: dict[str, Any]
    error: str | None
    error_kind: str | None

    def to_json(self) -> dict[str, object]:
        return {
            "id": self.id,
            "kind": self.request.kind,
            "slide": self.request.slide_id,
            "state": self.state,
            "wanted": self.unattended or self.watched,
            "error": self.error,
            "error_kind": self.error_kind,
            **self.report,
        }


def _job(row: sqlite3.Row) -> Job:
    return Job(
        id=row["id"],
        request=Request(
            row["kind"], json.loads(row["arguments"]), row["slide_id"], row["model_id"]
        ),
        state=row["state"],
        unattended=bool(row["unattended"]),
        watched=row["watched_at"] > time.time() - WATCH_EXPIRES_S,
        visible=Box(*json.loads(row["visible"])) if row["visible"] else None,
        report=json.loads(row["report"]),
        error=row["error"],
        error_kind=row["error_kind"],
    )


class Jobs:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._run = database.run

    def submit(self, *requests: Request) -> list[Job]:
        """Queues work that goes on when nobody is looking. Jobs that had ended start again."""
        with self._database.transaction():
            ids = [self._ensure(request) for request in requests]
            for job_id in ids:
                self._run("UPDATE jobs SET unattended = 1 WHERE id = ?", job_id)
                self.resume(job_id)
        return [self.get(job_id) for job_id in ids]

    def start_afresh(self, request: Request) -> None:
        """Takes the place of any such work that failed or was stopped."""
        self._run(f"DELETE FROM jobs WHERE kind = ? AND NOT {_OPEN}", request.kind)
        self.submit(request)

    def watch(self, request: Request, visible: Box | None) -> Job:
        """Says that a slide is on screen. A failed or stopped job waits to be resumed."""
        now, region = time.time(), visible and json.dumps(astuple(visible))
        # Each page says so five times a second, and every write waits for the disk.
        same = "SELECT * FROM jobs WHERE key = ? AND visible IS ? AND state != 'done'"
        if rows := self._run(
            f"{same} AND watched_at > ?", request.key, region, now - WATCH_RENEWED_S
        ):
            return _job(rows[0])
        with self._database.transaction():
            job_id = self._ensure(request)
            self._run(
                f"""UPDATE jobs SET opened_at = iif({_WATCHED}, opened_at, ?), watched_at = ?,
                    visible = ? WHERE id = ?""",
                *(now, now, now, region, job_id),
            )
        return self.get(job_id)

    def leave(self, job_id: int) -> None:
        self._run("UPDATE jobs SET watched_at = 0, visible = NULL WHERE id = ?", job_id)

    def resume(self, job_id: int) -> None:
        self._run(
            f"""UPDATE jobs SET state = 'queued', error = NULL, error_kind = NULL
                WHERE id = ? AND NOT {_OPEN}""",
            job_id,
        )

    def cancel(self, job_id: int) -> None:
        self._run(f"UPDATE jobs SET state = 'cancelled' WHERE id = ? AND {_OPEN}", job_id)

    def dismiss(self, job_id: int) -> None:
        self._run(f"DELETE FROM jobs WHERE id = ? AND NOT {_OPEN}", job_id)

    def stop_preparing(self) -> None:
        """From now on, slides are analysed only while somebody has them open."""
        self._run("UPDATE jobs SET unattended = 0 WHERE slide_id IS NOT NULL")

    def get(self, job_id: int) -> Job:
        """Raises IndexError for a job that is not there."""
        return _job(self._run("SELECT * FROM jobs WHERE id = ?", job_id)[0])

    def of_model(self, model_id: str) -> list[Job]:
        rows = self._run("SELECT * FROM jobs WHERE model_id = ? AND state != 'done'", model_id)
        return [_job(row) for row in rows]

    def of_study(self) -> list[Job]:
        """Unfinished jobs that concern no single slide."""
        rows = self._run("SELECT * FROM jobs WHERE slide_id IS NULL AND state != 'done'")
        return [_job(row) for row in rows]

    def slides_waiting(self) -> int:
        query = f"SELECT count(*) FROM jobs WHERE {_OPEN} AND unattended AND slide_id IS NOT NULL"
        return self._run(query)[0][0]

    def most_urgent(self) -> Job | None:
        """The slide opened last, then work for the whole study, then the worklist in order."""
        now = time.time()
        rows = self._run(
            f"""SELECT * FROM jobs WHERE {_OPEN} AND (unattended OR {_WATCHED})
                ORDER BY iif({_WATCHED}, opened_at, 0) DESC, slide_id IS NOT NULL,
                         state = 'running' DESC, id
                LIMIT 1""",
            *(now, now),
        )
        return _job(rows[0]) if rows else None

    def move(self, job_id: int, *, before: str, after: str) -> None:
        """Changes a job's state unless somebody else has changed it meanwhile."""
        self._run("UPDATE jobs SET state = ? WHERE id = ? AND state = ?", after, job_id, before)

    def report(self, job_id: int, report: dict[str, Any]) -> None:
        self._run("UPDATE jobs SET report = ? WHERE id = ?", json.dumps(report), job_id)

    def fail_running(self, message: str, kind: str) -> None:
        """The worker runs one job at a time, so this is the job that met the error."""
        self._run(
            "UPDATE jobs SET state = 'failed', error = ?, error_kind = ? WHERE state = 'running'",
            *(message, kind),
        )

    def requeue_interrupted(self) -> None:
        """Those that a worker left running, and those that a full disk stopped."""
        self._run(
            """UPDATE jobs SET state = 'queued', error = NULL, error_kind = NULL
               WHERE state = 'running' OR (state = 'failed' AND error_kind = ?)""",
            StorageError.__name__,
        )

    def _ensure(self, request: Request) -> int:
        return self._run(
            """INSERT INTO jobs (key, kind, arguments, slide_id, model_id) VALUES (?, ?, ?, ?, ?)
               ON CONFLICT (key) DO UPDATE SET state = iif(state = 'done', 'queued', state)
               RETURNING id""",
            *(request.key, request.kind, json.dumps(request.arguments)),
            *(request.slide_id, request.model_id),
        )[0]["id"]
