"""One slide's work on a Dask worker. All that it has to say goes to the client as events."""

import os
import pickle
import secrets
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from distributed import Variable, get_client, get_worker

from core.errors import EncoderError, MorphoscopeError, SlideError
from core.files import digest
from core.pipeline.cluster_jobs import Job
from core.pipeline.engine import Engine
from core.progress import Progress
from core.study.database import Database
from core.study.slides import Slide
from core.study.study import Study

TOPIC = "morphoscope"
REPORT_EVERY_S = 1.0
ANSWER_WAIT_S = 5.0

_SOURCES = sorted(Path(__file__).parents[1].rglob("[!.]*.py"), key=Path.as_posix)
VERSION = digest([path.read_text(encoding="utf-8") for path in _SOURCES])[:8]
"""Of the code itself: checkouts with one version number may compute different things."""

_turn = threading.Lock()
_engine: Engine | None = None


@dataclass(frozen=True, slots=True)
class Task:
    job: Job
    slide: Slide
    marker: Path
    """A file that the client has just made in the study's folder, which a mere copy lacks."""
    runtimes: Path | None
    visible: frozenset[Path]
    """Which of the slide's file and the models folder the client can read."""


class _Cancelled(Exception):
    """The client was interrupted, or has gone."""


class _Link(Progress):
    def __init__(self) -> None:
        self.worker = get_worker()
        self.key = self.worker.get_current_task()
        self.read_s = self.encode_s = self._next_report = 0.0
        self._stage = ""

    def send(self, kind: str, *values: object) -> None:
        self.worker.log_event(TOPIC, (self.key, kind, pickle.dumps(values)))

    def stop_if_cancelled(self) -> None:
        # Dask cannot interrupt a running task; it only marks it.
        task = self.worker.state.tasks.get(self.key)
        if task is None or task.state == "cancelled":
            raise _Cancelled

    def update(self, stage: str, done: int = 0, total: int = 0) -> None:
        self.stop_if_cancelled()
        if stage != self._stage or time.monotonic() > self._next_report:
            self._stage, self._next_report = stage, time.monotonic() + REPORT_EVERY_S
            self.send("progress", stage, done, total)

    def spent(self, *, read_s: float, encode_s: float) -> None:
        self.read_s += read_s
        self.encode_s += encode_s


class _ClientsDatabase(Database):
    """The client runs each statement, since SQLite's shared memory does not span machines.

    Waiting for its answer keeps the order that the pipeline relies on: a row before its file.
    """

    def __init__(self, link: _Link) -> None:
        self._link, self._client = link, get_client()

    def run(self, statement: str, *values: object) -> list[Any]:
        answer = Variable(secrets.token_hex(16), self._client)
        self._link.send("statement", answer.name, statement, values)
        while True:
            with suppress(TimeoutError):
                rows = answer.get(timeout=ANSWER_WAIT_S)
                answer.delete()
                return list(rows)
            self._link.stop_if_cancelled()

    def transaction(self) -> NoReturn:
        raise TypeError("Workers share the client's connection, so none can hold a transaction.")


def run(version: str, pickled_task: bytes) -> None:
    """A slide's own failure is sent as its outcome. What is raised ends the whole run."""
    link = _Link()
    who = f"The worker {link.worker.address}"
    if version != VERSION:
        raise MorphoscopeError(
            f"{who} has another version of Morphoscope (code {VERSION}; here it is {version}). "
            "Install the same one everywhere, and restart the workers."
        )
    task: Task = pickle.loads(pickled_task)
    # Threads of one worker take turns, for they share an encoder and its device.
    with _turn, suppress(_Cancelled):
        link.stop_if_cancelled()
        try:
            outcome = _outcome(task, link, who)
        except OSError as error:
            raise MorphoscopeError(f"{who} failed on {task.slide.name}: {error}") from error
        link.send("outcome", outcome, link.read_s, link.encode_s)


def _outcome(task: Task, link: _Link, who: str) -> dict[str, Any] | MorphoscopeError:
    folder = task.marker.parent
    if not (os.access(task.marker, os.F_OK) and os.access(folder, os.W_OK)):
        raise _unshared(who, f"write to the study in {folder}")
    if task.runtimes and _hidden(task.runtimes, task):
        raise _unshared(who, f"see the models folder {task.runtimes}")
    study = Study(folder, database=_ClientsDatabase(link))
    engine = _kept_engine(study, task.runtimes, cores=link.worker.state.nthreads)
    try:
        return task.job(engine, task.slide, link)
    except EncoderError as error:
        return EncoderError(
            f"{who} cannot use the encoder: {error} Workers download nothing: each needs the "
            "encoder's folder at the same path, or an HF_HOME that it shares with this machine."
        )
    except SlideError as error:
        if task.slide.image and _hidden(Path(task.slide.image.path), task):
            raise _unshared(who, f"read the slide {task.slide.image.path}") from error
        return error
    except MorphoscopeError as error:
        return error


def _hidden(path: Path, task: Task) -> bool:
    return path in task.visible and not os.access(path, os.R_OK)


def _unshared(who: str, act: str) -> MorphoscopeError:
    return MorphoscopeError(
        f"{who} cannot {act}. Put it on storage that every machine mounts at the same path, "
        "and run the workers as a user who may use it."
    )


def _kept_engine(study: Study, runtimes: Path | None, *, cores: int) -> Engine:
    """It lives as long as the worker, and with it the loaded encoder and the decoders."""
    global _engine
    if _engine is None or _engine.runtimes != runtimes:
        if _engine:
            _engine.decoders.close()
        readers = min(8, max(1, cores // 2))
        _engine = Engine(study, download=False, readers=readers, runtimes=runtimes)
    _engine.study = study
    # Dask sets these to 1, expecting a task on each thread. torch reads them as it is imported.
    os.environ.update(OMP_NUM_THREADS=str(cores), MKL_NUM_THREADS=str(cores))
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(cores)
    return _engine
