"""Spreads slides over the workers of a Dask cluster, and keeps the database for them."""

import os
import pickle
import queue
import secrets
import tempfile
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distributed import Client, Future, KilledWorker, Variable

from core.errors import EncoderError, MorphoscopeError, StorageError
from core.pipeline import cluster_worker
from core.pipeline.cluster_jobs import Job
from core.pipeline.engine import Engine
from core.progress import Progress
from core.study.slides import Slide

MAX_LOST_WORKERS = 3
POLL_S = 0.25

Outcome = dict[str, Any] | MorphoscopeError


def run_slides(
    client: Client, engine: Engine, job: Job, slides: Sequence[Slide], progress: Progress
) -> dict[str, Outcome]:
    """By slide id. An encoder's failure ends the run, as the outcome of all that is not done."""
    with tempfile.NamedTemporaryFile(dir=engine.study.folder, prefix=".cluster-") as marker:
        run = _Run(client, engine, job, slides, progress, Path(marker.name))
        try:
            client.subscribe_topic(cluster_worker.TOPIC, run.receive)
            return run.finish()
        except StorageError:
            raise
        except (OSError, CancelledError) as error:
            raise MorphoscopeError(
                "The connection to the cluster's scheduler was lost. Start it again and repeat "
                "the command: finished work is kept."
            ) from error
        finally:
            for attempt in run.running.values():
                attempt.future.release()


@dataclass(slots=True)
class _Attempt:
    slide: Slide
    worker: str
    future: Future
    stage: str = "Starting"
    done: int = 0
    total: int = 0


class _Call:
    """Unpickling it makes the call.

    So the scheduler needs no Morphoscope, and a worker that lacks it fails a task. Given a function
    that it cannot import, it would fail as a whole.
    """

    def __init__(self, function: Callable[..., None], *arguments: object) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Callable[..., None], tuple]:
        return self._call


class _Run:
    """Hands each worker one slide at a time.

    Left to itself, Dask queues several tasks on a worker and blames them all when it dies.
    """

    def __init__(
        self,
        client: Client,
        engine: Engine,
        job: Job,
        slides: Sequence[Slide],
        progress: Progress,
        marker: Path,
    ) -> None:
        self.client, self.engine, self.job, self.progress = client, engine, job, progress
        self.slides, self.marker = {slide.id: slide for slide in slides}, marker
        self.waiting = deque(self.slides.values())
        self.running: dict[str, _Attempt] = {}
        self.outcomes: dict[str, Outcome] = {}
        self.lost_workers = Counter[str]()
        self.inbox: queue.SimpleQueue[tuple[str, str, bytes]] = queue.SimpleQueue()

    def receive(self, event: tuple[float, tuple[str, str, bytes]]) -> None:
        self.inbox.put(event[1])

    def finish(self) -> dict[str, Outcome]:
        workers, next_poll = set[str](), 0.0
        while self.waiting or self.running:
            if time.monotonic() >= next_poll:
                workers, next_poll = set(self.client.nthreads()), time.monotonic() + POLL_S
                self._check(workers)
            idle = workers - {attempt.worker for attempt in self.running.values()}
            while idle and self.waiting:
                self._start(self.waiting.popleft(), idle.pop())
            self._report()
            try:
                with suppress(queue.Empty):
                    self._handle(*self.inbox.get(timeout=POLL_S))
            except EncoderError as error:
                return dict.fromkeys(self.slides, error) | self.outcomes
        return self.outcomes

    def _start(self, slide: Slide, worker: str) -> None:
        runtimes = self.engine.runtimes
        paths = (runtimes, slide.image and Path(slide.image.path))
        visible = frozenset(path for path in paths if path and os.access(path, os.R_OK))
        task = cluster_worker.Task(self.job, slide, self.marker, runtimes, visible)
        call = _Call(cluster_worker.run, cluster_worker.VERSION, pickle.dumps(task))
        key = f"slide-{secrets.token_hex(16)}"
        future = self.client.submit(pickle.loads, pickle.dumps(call), key=key, workers=[worker])
        self.running[key] = _Attempt(slide, worker, future)

    def _handle(self, key: str, kind: str, pickled: bytes) -> None:
        if not (attempt := self.running.get(key)):
            return
        values = pickle.loads(pickled)
        if kind == "progress":
            attempt.stage, attempt.done, attempt.total = values
        elif kind == "statement":
            answer, statement, arguments = values
            rows = self.engine.study.database.run(statement, *arguments)
            Variable(answer, self.client).set([dict(row) for row in rows])
        else:
            outcome, read_s, encode_s = values
            self.running.pop(key).future.release()
            self.progress.spent(read_s=read_s, encode_s=encode_s)
            if isinstance(outcome, EncoderError):
                raise outcome
            self.outcomes[attempt.slide.id] = outcome

    def _check(self, workers: set[str]) -> None:
        for key, attempt in list(self.running.items()):
            if attempt.future.cancelled():
                raise CancelledError
            error = attempt.future.exception() if attempt.future.status == "error" else None
            if attempt.worker not in workers or isinstance(error, KilledWorker):
                self.running.pop(key).future.release()
                self._try_again(attempt.slide)
            elif isinstance(error, ImportError):
                raise MorphoscopeError(
                    f"The worker {attempt.worker} lacks Morphoscope or a part of it ({error}). "
                    "Start it from an environment that has the same Morphoscope as this one."
                )
            elif error:
                raise error

    def _try_again(self, slide: Slide) -> None:
        self.lost_workers[slide.id] += 1
        if self.lost_workers[slide.id] < MAX_LOST_WORKERS:
            # Last, so that the other slides get done before it can kill more workers.
            self.waiting.append(slide)
        else:
            self.outcomes[slide.id] = MorphoscopeError(
                f"{MAX_LOST_WORKERS} workers died while working on {slide.name}. Their logs say "
                "why: give them more memory or time, or run this slide without --cluster."
            )

    def _report(self) -> None:
        """Adds up the slides that are at the commonest stage."""
        stages = Counter(attempt.stage for attempt in self.running.values())
        done = f"{len(self.outcomes):,}/{len(self.slides):,} slides done"
        for stage, count in stages.most_common(1):
            alike = [attempt for attempt in self.running.values() if attempt.stage == stage]
            label = f"{done}. {stage} (workers: {count} of {len(self.running)})"
            self.progress.update(label, sum(a.done for a in alike), sum(a.total for a in alike))
        if self.waiting and not stages:
            self.progress.update(f"{done}. Waiting for a worker to join")
