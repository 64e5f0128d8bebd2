"""Real processes, ended at seeded random moments."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import httpx
import numpy as np
import psutil
import pytest

from core.features.store import find_features
from core.pipeline import supervisor
from core.pipeline.engine import Engine
from core.pipeline.worker import Worker
from core.results.maps import MapFiles, prepare_worklist
from core.results.models import Models
from core.results.patients import held_out_scores
from core.study.jobs import Request
from core.study.people import OWNER
from core.study.reviews import amend_review, reviews_of
from core.study.study import Study
from tests.serving import APP, serving, until
from tests.small_cohort import COUNT, add_cohort
from tests.test_slides_decoders import crash

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="These need POSIX signals")

# Each run carries on from the one before. After the first moment that fits, up to so many more.
MOMENTS = [
    (r"open .*\.journal', 'a", 12),
    (r"open .*features.*\.draft", 8),
    (r"os\.remove .*\.journal", 0),
    (r"os\.rename .*\.h5", 60),
    (r"sql .*Fold 1", 5),
    (r"open .*marker.*\.draft", 6),
    (r"sql .*REPLACE INTO scores", COUNT),
    (r"os\.rename .*revision-", 4),
    (r"sql .*REPLACE INTO results", 2),
    (r"open .*results.*\.draft", 80),
]


@pytest.fixture
def victim(tmp_path):
    """Returns the exit status, once all that the victim had started has ended too."""
    with (
        (tmp_path / "said").open("w") as said,
        subprocess.Popen(
            [sys.executable, "-m", "tests.victim"],
            cwd=APP.parent,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=said,
            text=True,
        ) as forker,
    ):

        def run(signal, pattern, moments, *arguments):
            order = json.dumps([signal, pattern, moments, *map(str, arguments)])
            print(order, file=forker.stdin, flush=True)
            children = json.loads(forker.stdout.readline())
            assert isinstance(children, list), (pattern, (tmp_path / "said").read_text())
            assert children
            status = int(forker.stdout.readline())
            until(lambda: all(map(ended, children)))
            return status

        yield run


def ended(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def training(models, kept):
    arguments = {
        "models": str(models.folder),
        "name": "marker",
        "keep": str(kept.folder),
        "question": {"target": "Marker", "positive": "Pos"},
        "settings": {"head": "linear", "folds": 3},
    }
    return Request("train", arguments)


def work_off(study):
    with Engine(study, download=False, readers=0) as engine:
        study.jobs.requeue_interrupted()
        while Worker(engine).run_next():
            pass


def test_work_that_is_stopped_at_any_moment_ends_as_if_it_never_was(
    victim, study, engine, models, model, tmp_path, encoder
):
    slides = add_cohort(study, engine.decoders, tmp_path / "slides")
    calm, calm_models = Study(tmp_path / "calm"), Models(tmp_path / "calm-models")
    add_cohort(calm, engine.decoders, tmp_path / "calm-slides")
    calm.jobs.submit(training(calm_models, model))
    work_off(calm)
    truth, written = calm_models.find("marker"), []

    def call(study, slide):
        found = MapFiles(study, truth, slide).read_finished()
        return found and pytest.approx(found.summary["call"]["logit"], abs=1e-3)

    def check_what_counts_as_finished():
        assert study.database.run("PRAGMA integrity_check")[0][0] == "ok"
        assert [row[0] for row in study.database.run("SELECT comment FROM reviews")] == written
        found, failures = models.all()
        assert not failures
        for trained in (one for one in found if one.training):
            assert trained.arrays().keys() == truth.arrays().keys()
            assert len(held_out_scores(study, trained)) == COUNT
        for slide in slides:
            if features := find_features(study, slide, model.recipe):
                expected = find_features(calm, slide, model.recipe).first(99)
                np.testing.assert_allclose(features.first(99), expected, atol=1e-5)
        assert not list(study.folder.rglob("*.damaged"))
        written.append(f"Before stop {len(written)}")
        amend_review(study, model.id, slides[0].id, OWNER, {"comment": written[-1]})

    chance, folders = random.Random(8), ("--study", study.folder, "--models", models.folder)
    extract = ("extract", "--encoder", encoder, *folders)
    for pattern in (r"open .*\.journal', 'a", r"open .*features.*\.draft"):
        assert victim(signal.SIGINT, pattern, chance.randint(0, 5), *extract) == 130
        assert not list(study.folder.rglob("*.draft"))
        check_what_counts_as_finished()
    study.jobs.submit(training(models, model))
    for pattern, most in MOMENTS:
        moment = (signal.SIGKILL, pattern, chance.randint(0, most))
        assert victim(*moment, "worker", study.folder, models.folder) == -signal.SIGKILL
        check_what_counts_as_finished()
    work_off(study)
    check_what_counts_as_finished()

    assert {row[0] for row in study.database.run("SELECT state FROM jobs")} == {"done"}
    trained = models.find("marker")
    for slide in slides:
        logit = MapFiles(study, trained, slide).read_finished().summary["call"]["logit"]
        assert logit == call(calm, slide)
    assert not [p for p in tmp_path.rglob("*") if p.suffix in (".draft", ".journal", ".running")]
    assert "Traceback" not in (tmp_path / "said").read_text()


def test_a_server_shares_its_study_with_commands_and_loses_no_word_when_killed(
    study, engine, models, model, tmp_path, run
):
    slides = add_cohort(study, engine.decoders, tmp_path / "slides")
    prepare_worklist(study, model)
    path, saved = f"/api/slides/{slides[0].id}/reviews?model=bands", []

    def family(server):
        until(server.worker)
        return [one.pid for one in psutil.Process(server.process.pid).children(recursive=True)]

    with serving(study.folder, models.folder) as server, ThreadPoolExecutor(1) as pool:

        def type_on():
            with suppress(httpx.TransportError):
                for number in count():
                    server.client.post(path, json={"comment": str(number)}).raise_for_status()
                    saved.append(str(number))
                    time.sleep(0.02)

        try:
            until(lambda: study.jobs.slides_waiting() < COUNT)
            typing = pool.submit(type_on)
            rows = run("predict", "bands", *(one.name for one in slides[:8]), "--json").json
            assert [row["patches"] for row in rows] == [18] * 8
            enough = len(saved) + random.Random(8).randint(1, 5)
            until(lambda: len(saved) >= enough or typing.done())
            assert not [job for job in study.jobs.of_model(model.id) if job.state == "failed"]
            children = family(server)
        finally:
            server.process.kill()
        typing.result()
    until(lambda: all(map(ended, children)))
    kept = [row[0] for row in study.database.run("SELECT comment FROM reviews")]
    assert kept[: len(saved)] == saved

    with serving(study.folder, models.folder) as server:
        assert server.client.get(path).json()["mine"]["comment"] == kept[-1]
        children = family(server)
        # A terminal would signal the server's whole group.
        assert all(os.getpgid(pid) != os.getpgid(server.process.pid) for pid in children)
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait() in (0, 130)
    until(lambda: all(map(ended, children)))
    work_off(study)
    assert all(MapFiles(study, model, slide).is_finished() for slide in slides)
    assert reviews_of(study, model.id)[0].comment == kept[-1]


def test_of_two_servers_one_has_the_worker_and_the_other_takes_over(study, models, monkeypatch):
    started = []

    def start(self):
        started.append(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
        return started[-1]

    monkeypatch.setattr(supervisor.Supervisor, "_start", start)
    monkeypatch.setattr(supervisor, "RESTART_AFTER_S", 0.01)
    [job] = study.jobs.submit(Request("train", {}))
    study.jobs.move(job.id, before="queued", after="running")
    first, second = (supervisor.Supervisor(study, models) for _ in range(2))
    with first:
        until(lambda: started)
        second.__enter__()
        time.sleep(0.1)
        assert len(started) == 1
    until(lambda: len(started) == 2)
    second.__exit__()
    assert all(worker.poll() is not None for worker in started)
    assert study.jobs.get(job.id).state == "running"


def test_a_decoder_that_crashes_fails_one_slide_and_the_next_try_works(
    study, model, tmp_path, monkeypatch
):
    with Engine(study, download=False, readers=1) as engine:
        slides = add_cohort(study, engine.decoders, tmp_path / "slides")
        submit = engine.decoders.submit

        def crashing(work, *arguments):
            guilty = work.__name__ == "prepare_patches" and arguments[0].name == "s1"
            return submit(crash, arguments[0]) if guilty else submit(work, *arguments)

        with monkeypatch.context() as patch:
            patch.setattr(engine.decoders, "submit", crashing)
            prepare_worklist(study, model)
            while Worker(engine).run_next():
                pass
        [failed] = study.jobs.of_model(model.id)
        assert "s1 crashed the image decoder" in failed.error
        assert not find_features(study, slides[1], model.recipe)
        study.jobs.resume(failed.id)
        Worker(engine).run_next()
    assert MapFiles(study, model, slides[1]).read_finished().summary["patches"] == 18
