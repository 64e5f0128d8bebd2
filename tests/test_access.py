"""What each role can reach. The walks find routes and callbacks by themselves."""

import gzip
import json

import pytest
from dash import Input

from core.study.jobs import Request
from core.study.people import Person, Role
from tests.clinic import HEADER, NAME, call_back, opened, steps
from viewer.discretion import told

# They hold no data: the way in, "no such route", the scripts, and Dash's empty frame.
UNDECLARED = {"/sign-in", "/api/{rest:path}", "/tiles/{rest:path}", "/assets", ""}
LOOKING = {
    "/api/slides/{slide}/sections/{section}/watch",
    "/api/slides/{slide}/concordance/{section}/watch",
    "/api/slides/{slide}/watch",
    "/api/slides/{slide}/patient",
    "/api/slides/{slide}/fine/view",
    "/api/jobs/{job:int}/leave",
    "/api/sign-out",
    "callback evaluation-request.data",
}
TRAINING = {
    f"train-{part}.value": value
    for part, value in {"target": "Marker", "positive": "Pos", "name": "mine"}.items()
} | {"train-head.value": "linear", "train-preset.value": "default"}


@pytest.fixture
def clinic(tmp_path, tmp_path_factory, encoder):
    with opened(tmp_path, tmp_path_factory, encoder) as clinic:
        yield clinic


def test_every_route_names_its_role(clinic):
    routes = clinic.app.app.routes
    assert {route.path for route in routes if not hasattr(route, "role")} == UNDECLARED


def test_a_stranger_reads_and_changes_nothing(clinic):
    before, jobs = clinic.state(), clinic.study.database.run("SELECT * FROM jobs")
    with clinic.client() as stranger:
        for step in steps(clinic):
            answer = step.take(stranger)
            assert NAME not in answer.text
            if step.route != "/sign-in":
                assert answer.status_code == 401, step
                assert answer.json() == {"error": "You are not signed in."}
    assert (clinic.state(), clinic.study.database.run("SELECT * FROM jobs")) == (before, jobs)


def test_a_viewer_looks_and_changes_nothing(clinic, tmp_path_factory):
    before, seen = clinic.state(), set()
    with clinic.client(Role.viewer) as viewer:
        for step in steps(clinic):
            answer = step.take(viewer)
            writes = step.method != "GET" and step.route not in LOOKING | UNDECLARED
            if writes or (step.role or 0) > Role.viewer:
                assert answer.status_code == 403, step
            elif answer.status_code == 200:
                seen.add(step.route)
            for secret in (tmp_path_factory.getbasetemp().name, HEADER, "scrypt"):
                assert secret not in answer.text, step
    assert clinic.state() == before
    assert {step.route for step in steps(clinic) if step.role == Role.viewer} <= seen


def test_an_editor_never_sees_or_names_a_path_on_the_server(clinic, tmp_path_factory):
    folders, refused = tmp_path_factory.getbasetemp().name, set()
    with clinic.client(Role.editor) as editor:
        for step in steps(clinic):
            answer = step.take(editor)
            assert folders not in answer.text, step
            if answer.status_code == 403:
                refused.add(step.route.removeprefix("callback ").partition(".")[0])
    assert refused >= {
        "/api/download",
        "add-open",
        "add-path",
        "add-go",
        "import-go",
        "discover-go",
    }
    assert clinic.study.slides.all()[0].patient == "changed"

    owner = clinic.client(Role.owner)
    assert folders in owner.get("/api/status").json()["damaged_models"][0]
    assert folders in owner.get("/api/worklist?model=broken").json()["error"]
    assert folders in call_back(
        clinic, owner, "add-path.value", {"add-path.value": str(clinic.root)}
    )


def test_a_callback_that_nobody_declared_is_the_owners(clinic):
    calls = []
    clinic.app.app.state.dash.callback(Input("new", "data"))(calls.append)
    [step, _] = [step for step in steps(clinic) if step.route == "callback new.data"]
    editor, packed = clinic.client(Role.editor), gzip.compress(json.dumps(step.body).encode())
    assert step.take(editor).status_code == 403
    headers = {"content-encoding": "gzip", "content-type": "application/json"}
    assert editor.post(step.path, content=packed, headers=headers).status_code == 400
    assert not calls
    step.take(clinic.client(Role.owner))
    assert calls


def test_an_editor_trains_on_what_is_here_and_downloads_nothing(clinic):
    editor, model = clinic.client(Role.editor), clinic.models.find("marker")
    absent = type(model.recipe)("uni", "0" * 40)
    clinic.models.publish(
        "borrowed", absent, model.arrays(), {k: v for k, v in model.card.items() if k != "recipe"}
    )

    def train(client, start):
        answer = call_back(
            clinic, client, "train-go.n_clicks", TRAINING | {"train-start.value": start}
        )
        jobs = [job for job in clinic.study.jobs.of_study() if job.request.kind == "train"]
        return answer, [job.request.arguments["download"] for job in jobs]

    for start, reason in (
        ("encoder:uni", "Only the owner"),
        ("model:borrowed", "not on this machine"),
    ):
        answer, jobs = train(editor, start)
        assert reason in answer
        assert jobs == []
    offered = call_back(clinic, editor, "train-request.data", {"train-request.data": {}})
    assert f"held:{model.recipe.key}" in offered
    assert "encoder:" not in offered
    assert train(editor, "model:marker")[1] == [False]
    assert train(editor, f"held:{model.recipe.key}")[1] == [False, False]
    asked = [job.request.arguments.get("recipe") for job in clinic.study.jobs.of_study()]
    assert model.recipe in [model.recipe.from_json(one) for one in asked if one]
    assert sorted(train(clinic.client(Role.owner), "encoder:uni")[1]) == [False, False, True]


def test_an_editor_resumes_only_what_an_editor_could_start(clinic):
    editor, jobs = clinic.client(Role.editor), clinic.study.jobs
    for request, state in (
        (Request("download", {}), "cancelled"),
        (Request("train", {"download": True}), "cancelled"),
        (Request("train", {"download": False}), "queued"),
        (Request("analyse", {}, "a slide"), "queued"),
    ):
        [job] = jobs.submit(request)
        for action in ("cancel", "resume"):
            editor.post(f"/api/jobs/{job.id}/{action}")
        assert jobs.get(job.id).state == state


@pytest.mark.parametrize(
    ("message", "kept"),
    [
        ("/srv/a b. c/x.svs is gone.", False),
        ("It failed (No such file: '/srv/x').", False),
        (r"Add D:\scans\x.svs again.", False),
        (r"Add \\nas\scans\x.svs again.", False),
        ("retccl=/srv/weights is damaged.", False),
        ("At 0.5 µm/px, HER2+/- and/or 3 / 4 (a)/(b) is too small.", True),
    ],
)
def test_a_message_with_a_path_is_replaced(message, kept):
    assert (told(Person("Ann", Role.editor), message) == message) == kept
    assert told(Person("Bo", Role.owner), message) == message
