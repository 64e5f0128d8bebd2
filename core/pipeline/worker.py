"""The one process that owns the device. It takes jobs from the study, the most urgent first."""

import contextlib
import itertools
import logging
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import psutil

from core.children import take_standard_input
from core.errors import MorphoscopeError, StorageError
from core.geometry import Box
from core.pipeline.engine import Engine
from core.pipeline.tasks import TASKS
from core.progress import Progress
from core.results.models import Models
from core.study.jobs import Job
from core.study.study import Study

IDLE_S = 0.05
REPORT_EVERY_S = 0.25
PACE_WINDOW_S = 15
TIMINGS = 6
TIMINGS_APART_S = 2
STORAGE_RETRY_S = 5


class _SetAside(Exception):
    """The job was cancelled, left behind or overtaken. What it finished is stored."""


class Worker:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.jobs = engine.study.jobs

    def run_next(self) -> bool:
        if job := self.jobs.most_urgent():
            self.run(job)
        return job is not None

    def run(self, job: Job) -> None:
        self.jobs.move(job.id, before="queued", after="running")
        # Opening a slide is no request to download anything; the owner starting other work is.
        asked = job.request.slide_id is None and job.request.arguments.get("download", True)
        outer_download, self.engine.download = self.engine.download, asked
        try:
            TASKS[job.request.kind](self.engine, job.request, _JobProgress(self, job))
            self.jobs.move(job.id, before="running", after="done")
        except _SetAside:
            self.jobs.move(job.id, before="running", after="queued")
        except (MorphoscopeError, StorageError) as error:
            self.jobs.fail_running(str(error), type(error).__name__)
        except Exception as error:
            logging.getLogger(__name__).exception("A job failed")
            message = f"{type(error).__name__}: {error}. The server's terminal has the details."
            self.jobs.fail_running(f"This stopped on an unexpected error. {message}", "Unexpected")
        finally:
            self.engine.download = outer_download


class _JobProgress(Progress):
    """Each update is also where a job is stopped, or lets the slide on screen go first."""

    def __init__(self, worker: Worker, job: Job) -> None:
        self._worker, self._jobs, self._job = worker, worker.jobs, job
        self._stage = ""
        self._marks: deque[tuple[float, int]] = deque()
        self._read_s = self._encode_s = self._next_report = 0.0

    def update(self, stage: str, done: int = 0, total: int = 0) -> None:
        if stage != self._stage:
            self._stage, self._next_report = stage, 0
            self._marks.clear()
        if (now := time.monotonic()) >= self._next_report:
            self._next_report = now + REPORT_EVERY_S
            self._report(now, done, total)
            self._give_way()

    def spent(self, *, read_s: float, encode_s: float) -> None:
        self._read_s += read_s
        self._encode_s += encode_s

    def visible(self) -> Box | None:
        return self._job.visible

    def _report(self, now: float, done: int, total: int) -> None:
        self._marks.append((now, done))
        while len(self._marks) > 2 and self._marks[1][0] < now - PACE_WINDOW_S:
            self._marks.popleft()
        then, done_then = self._marks[0]
        rate = (done - done_then) / (now - then) if done > done_then else None
        report = {
            "stage": self._stage,
            "done": done,
            "total": total,
            "per_s": rate,
            "left_s": (total - done) / rate if rate and total else None,
            "read_s": self._read_s,
            "encode_s": self._encode_s,
        }
        self._jobs.report(self._job.id, report)

    def _give_way(self) -> None:
        while (urgent := self._jobs.most_urgent()) and urgent.id != self._job.id:
            if self._job.request.slide_id or not self._is("running"):
                raise _SetAside
            if not urgent.request.slide_id:
                return
            # Fitting cannot resume midway, so it waits here, on the stack, for the slide.
            self._jobs.move(self._job.id, before="running", after="queued")
            self._worker.run(urgent)
            self._jobs.move(self._job.id, before="queued", after="running")
            self._marks.clear()
        if not urgent:
            raise _SetAside
        self._job = urgent
        # It may have been stopped and resumed since the last look.
        self._jobs.move(urgent.id, before="queued", after="running")

    def _is(self, state: str) -> bool:
        try:
            return self._jobs.get(self._job.id).state == state
        except IndexError:
            return False


def idle_work(engine: Engine, models: Models) -> Iterator[None]:
    """Times this machine and loads the study's encoder before anybody waits for it, in steps."""
    from core.encoders.device import measure_gflops

    best = 0.0
    # The browser is starting too, so one timing alone could be several times too slow.
    for timing in range(TIMINGS):
        best = max(best, measure_gflops(engine.device))
        engine.study.set("machine", {"device": engine.device, "gflops": best})
        yield
        if timing == 0 and (reference := engine.study.setting("model")):
            # A job will meet the same error, and has somewhere to show it.
            with contextlib.suppress(MorphoscopeError):
                engine.encoder(models.find(reference).recipe)
        yield from itertools.repeat(None, round(TIMINGS_APART_S / IDLE_S))


def _exit_with_parent() -> None:
    """The supervisor holds the other end of standard input, however it comes to die."""
    take_standard_input().read(1)
    os._exit(0)


def main(study_folder: Path, models_folder: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Tiles and the browser come first.
    process = psutil.Process()
    process.nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", min(19, process.nice() + 5)))
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    while True:
        try:
            _work(Study(study_folder), models_folder)
        except StorageError as error:
            # The database could not even take a job's failure.
            logging.getLogger(__name__).error("Analysis is paused. %s", error)
            time.sleep(STORAGE_RETRY_S)


def _work(study: Study, models_folder: Path) -> None:
    study.jobs.requeue_interrupted()
    with Engine(study, download=False, runtimes=models_folder) as engine:
        worker, idling = Worker(engine), idle_work(engine, Models(models_folder))
        while True:
            if not worker.run_next():
                next(idling, None)
                time.sleep(IDLE_S)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
