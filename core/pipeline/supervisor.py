"""Keeps one worker alive beside the server."""

import os
import subprocess
import sys
import threading
from pathlib import Path
from typing import Self

from core.results.models import Models
from core.study.study import Study

RESTART_AFTER_S = 1.0


class Supervisor:
    def __init__(self, study: Study, models: Models) -> None:
        self._study, self._models = study, models
        self._stopping = threading.Event()
        self._starting = threading.Lock()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._worker = self._start()
        self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._starting:
            self._stopping.set()
            self._worker.kill()
        self._watcher.join()

    def _start(self) -> subprocess.Popen[bytes]:
        # -P and this path: a folder named `core` where the user happens to stand is not ours.
        path = filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")])
        folders = [str(self._study.folder), str(self._models.folder)]
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "core.pipeline.worker", *folders],
            stdin=subprocess.PIPE,
            # Threads that spin while they wait take the core from the one that they wait for,
            # whenever the browser has the other.
            env={"OMP_WAIT_POLICY": "PASSIVE", **os.environ, "PYTHONPATH": os.pathsep.join(path)},
        )

    def _watch(self) -> None:
        while True:
            with self._worker as worker:
                status = worker.wait()
            if self._stopping.is_set():
                return
            self._study.jobs.fail_running(
                f"The analysis process ended abruptly (status {status}), perhaps for lack of "
                "memory. What it had finished is kept: try again, or choose a smaller encoder.",
                "WorkerDied",
            )
            self._stopping.wait(RESTART_AFTER_S)
            with self._starting:
                if self._stopping.is_set():
                    return
                self._worker = self._start()
