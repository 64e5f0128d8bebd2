"""The real server and the real worker, less the seconds that a new worker spends on imports.

A server starts no worker while another holds the study's lock. So this takes the lock, and forks
the worker from a process that has imported the large libraries once, and nothing of ours.
`test_first_map.py` leaves it to the server, as users do.
"""

import multiprocessing
import os
import runpy
import sys
from contextlib import contextmanager, nullcontext

from filelock import FileLock

import tests.serving

LIBRARIES = ["cv2", "h5py", "httpx", "sklearn.cluster", "sklearn.model_selection", "timm"]


def _work(environment, *folders):
    os.environ.clear()
    os.environ.update(environment)
    # The worker ends when its standard input does.
    os.dup2(multiprocessing.parent_process().sentinel, 0)
    sys.argv[1:] = map(str, folders)
    runpy.run_module("core.pipeline.worker", run_name="__main__")


@contextmanager
def _forked_worker(study, models):
    forks = multiprocessing.get_context("forkserver")
    forks.set_forkserver_preload(LIBRARIES)
    worker = forks.Process(target=_work, args=(dict(os.environ), study, models))
    with FileLock(study / "worker.lock"):
        worker.start()
        try:
            yield
            assert worker.is_alive(), "The worker died"
        finally:
            worker.kill()
            worker.join()


@contextmanager
def serving(study, models, *arguments):
    # Windows cannot fork, and macOS's own libraries do not survive it.
    worker = _forked_worker(study, models) if sys.platform == "linux" else nullcontext()
    with worker, tests.serving.serving(study, models, *arguments) as server:
        yield server
