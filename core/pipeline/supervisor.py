"""Keeps one worker alive beside the server. Of several servers on one study, one has it."""

import logging
import os
import subprocess
import sys
import threading
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from core.children import OWN_GROUP
from core.results.models import Models
from core.study.study import Study

RESTART_AFTER_S = 1.0


class Supervisor:
    def __init__(self, study: Study, models: Models) -> None:
        self._study, self._models = study, models
        self._stopping = threading.Event()
        self._starting = threading.Lock()
        self._worker: subprocess.Popen[bytes] | None = None
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._starting:
            self._stopping.set()
            if self._worker:
                self._worker.kill()
        self._watcher.join()

    def _start(self) -> subprocess.Popen[bytes]:
        # -P and this path: a folder named `core` where the user happens to stand is not ours.
        path = filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")])
        folders = [str(self._study.folder), str(self._models.folder)]
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "core.pipeline.worker", *folders],
            stdin=subprocess.PIPE,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(path)},
            **OWN_GROUP,
        )

    def _watch(self) -> None:
        while not self._stopping.is_set():
            try:
                with FileLock(self._study.folder / "worker.lock", timeout=0):
                    self._see_one_out()
            except OSError as error:
                if not isinstance(error, Timeout):
                    logging.getLogger(__name__).error("Analysis is paused. %s", error)
                self._stopping.wait(RESTART_AFTER_S)

    def _see_one_out(self) -> None:
        with self._starting:
            if self._stopping.is_set():
                return
            self._worker = self._start()
        with self._worker as worker:
            status = worker.wait()
        # A shutdown may reach the worker just before the server, and is no fault of its job.
        if not self._stopping.wait(RESTART_AFTER_S):
            self._study.jobs.fail_running(
                f"The analysis process ended abruptly (status {status}), perhaps for lack of "
                "memory. What it had finished is kept: try again, or choose a smaller encoder.",
                "WorkerDied",
            )
