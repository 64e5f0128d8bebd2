"""The worker's choices, with its loop driven by hand; then the real processes."""

import psutil
import pytest

from core.geometry import Box
from core.pipeline import worker as worker_module
from core.pipeline.tasks import TASKS
from core.pipeline.worker import Worker
from core.results.maps import MapFiles, analysis_request, prepare_worklist
from core.study.jobs import Request
from tests import planted
from tests.serving import serving, until


@pytest.fixture
def script(engine, monkeypatch):
    """Runs three-step jobs to the end. `events` maps a step to what a user does during it."""
    monkeypatch.setattr(worker_module, "REPORT_EVERY_S", 0)
    steps, events = [], {}

    def task(engine, request, progress):
        name = request.arguments["name"]
        # As in the pipeline, a slide's work resumes and a fit does not.
        start = sum(step[0] == name for step in steps) if request.slide_id else 0
        for step in range(start, 3):
            progress.update("Working", step, 3)
            steps.append(f"{name}{step}")
            events.pop(steps[-1], lambda: None)()

    monkeypatch.setitem(TASKS, "scripted", task)

    def play(**happenings):
        events.update(happenings)
        while Worker(engine).run_next():
            pass
        return " ".join(steps)

    return play


def slide(name):
    return Request("scripted", {"name": name}, slide_id=name)


FIT = Request("scripted", {"name": "F"})


def test_the_slide_on_screen_goes_first_and_one_left_behind_pauses(study, script):
    first = study.jobs.watch(slide("a"), None)

    def move_on():
        study.jobs.leave(first.id)
        study.jobs.watch(slide("b"), None)

    assert script(a0=move_on) == "a0 b0 b1 b2"
    study.jobs.watch(slide("a"), None)
    assert script() == "a0 b0 b1 b2 a1 a2"


def test_a_fit_waits_for_the_slide_on_screen_without_starting_again(study, script):
    study.jobs.submit(slide("w"), FIT)
    assert script(F1=lambda: study.jobs.watch(slide("a"), None)) == "F0 F1 a0 a1 a2 F2 w0 w1 w2"


def test_two_viewers_heartbeats_do_not_make_the_worker_flit(study, script):
    watch = study.jobs.watch
    watch(slide("a"), None)
    watch(slide("b"), None)
    assert script(b0=lambda: watch(slide("a"), None)) == "b0 b1 b2 a0 a1 a2"


def test_a_heartbeat_that_says_nothing_new_writes_nothing(study):
    study.jobs.watch(slide("a"), None)
    before = study.database.changes()
    study.jobs.watch(slide("a"), None)
    assert study.database.changes() == before
    assert study.jobs.watch(slide("a"), Box(0, 0, 9, 9)).visible == Box(0, 0, 9, 9)


def test_a_stopped_job_stays_stopped_until_it_is_resumed(study, script):
    job = study.jobs.watch(slide("a"), None)
    assert script(a0=lambda: study.jobs.cancel(job.id)) == "a0"
    assert study.jobs.watch(slide("a"), None).state == "cancelled"
    study.jobs.resume(job.id)
    assert script() == "a0 a1 a2"


def test_equal_requests_share_a_job(study, script):
    jobs = [*study.jobs.submit(slide("a"), slide("a")), study.jobs.watch(slide("a"), None)]
    assert len({job.id for job in jobs}) == 1
    assert script() == "a0 a1 a2"


def test_an_error_in_a_slide_that_interrupted_a_fit_fails_only_the_slide(study, script):
    [fit] = study.jobs.submit(FIT)
    assert script(F0=lambda: study.jobs.watch(slide("a"), None), a0=lambda: 1 / 0) == "F0 a0 F1 F2"
    assert study.jobs.get(fit.id).state == "done"
    assert "ZeroDivisionError" in study.jobs.watch(slide("a"), None).error


def test_a_job_reports_its_pace_and_a_bad_slide_fails_alone(
    engine, add, model, tmp_path, banded_slide, monkeypatch
):
    monkeypatch.setattr(worker_module, "REPORT_EVERY_S", 0)
    jobs, reports = engine.study.jobs, []
    monkeypatch.setattr(jobs, "report", lambda _, report: reports.append(report))
    gone = planted.write_slide(tmp_path / "a-gone.svs", seed=2)
    add(gone)
    gone.unlink()
    good = add(banded_slide)
    prepare_worklist(engine.study, model)
    while Worker(engine).run_next():
        pass
    [failed] = jobs.of_model(model.id)
    assert (failed.state, "a-gone" in failed.error) == ("failed", True)
    assert MapFiles(engine.study, model, good).is_finished()
    report = next(report for report in reports if report["done"] == 24)
    assert (report["stage"], report["total"]) == ("Analysing patches", 54)
    assert report["left_s"] == pytest.approx(30 / report["per_s"])
    assert report["read_s"] > 0
    assert report["encode_s"] > 0


def test_a_dead_worker_fails_one_job_and_a_dead_server_leaves_nothing(
    study, add, models, model, banded_slide, tmp_path
):
    slides = [add(banded_slide), add(planted.write_slide(tmp_path / "next.svs", seed=3))]
    first, second = study.jobs.submit(*(analysis_request(model, slide) for slide in slides))
    with serving(study.folder, models.folder) as server:
        until(lambda: study.jobs.get(first.id).state == "running")
        server.worker().kill()
        until(lambda: study.jobs.get(second.id).state == "done")
        assert "ended abruptly" in study.jobs.get(first.id).error
        server.client.post(f"/api/jobs/{first.id}/resume")
        until(lambda: study.jobs.get(first.id).state == "done")

        web = psutil.Process(server.process.pid)
        children = web.children(recursive=True)
        assert len(children) >= 3
        web.kill()

        def ended(child):
            try:
                return child.status() == psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return True

        until(lambda: all(map(ended, children)))


def test_a_terminated_server_ends_a_worker_that_is_stuck(study, models):
    with serving(study.folder, models.folder) as server:
        server.client.get("/api/status").raise_for_status()
        (worker := until(server.worker)).suspend()
    assert not worker.is_running()
