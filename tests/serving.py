"""The real command, as a process of its own, for tests and benchmarks."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

APP = Path(__file__).parents[1] / "app.py"
TOKEN = "a-token-for-tests-only"
PASSWORD = "seven green lamps"
BEARER = {"authorization": f"Bearer {TOKEN}"}


@dataclass
class Server:
    process: subprocess.Popen
    link: str
    url: str
    client: httpx.Client

    def worker(self):
        children = psutil.Process(self.process.pid).children()
        alive = [child for child in children if child.status() != psutil.STATUS_ZOMBIE]
        return next((c for c in alive if "core.pipeline.worker" in c.cmdline()), None)

    def slide_id(self, name):
        return next(s["id"] for s in self.client.get("/api/slides").json() if s["name"] == name)


@contextmanager
def serving(study, models, *arguments, command="serve", environment=None):
    options = ["--port", "0", "--no-browser", "--study", study, "--models", models]
    process = subprocess.Popen(
        [sys.executable, APP, command, *map(str, arguments), *options],
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, "MORPHOSCOPE_TOKEN": TOKEN, **(environment or {})},
    )
    try:
        link = process.stdout.readline().split()[-1]
        url = link.rpartition("/")[0]
        with httpx.Client(base_url=url, headers=BEARER, timeout=120, trust_env=False) as client:
            yield Server(process, link, url, client)
    finally:
        process.terminate()
        process.wait()
        process.stdout.close()


@contextmanager
def page_client(engine, models, **options):
    """The same application in this process, without a worker."""
    from starlette.testclient import TestClient

    from viewer.context import open_context
    from viewer.server import create_app

    with open_context(engine.study, models, engine.decoders, **options) as context:
        yield TestClient(create_app(context, TOKEN), "http://127.0.0.1:8050", headers=BEARER)


def until(condition, seconds=120):
    """The first true value of `condition()`. The limit only ends a test that has hung."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "This never came true"
        time.sleep(0.05)
    return value
