"""Nothing that an audience is sent names anybody, and nothing that it sends changes anything."""

import base64
import io
import json
import re
from dataclasses import replace

import numpy as np
import openslide
import pytest
from PIL import Image

from core.pipeline.engine import Engine
from core.pipeline.worker import Worker
from core.results.findings import read_findings, save_findings, stored_findings
from core.study.people import Role
from core.study.study import Study
from tests.clinic import HEADER, LABEL, MACRO, NAME, opened, steps
from tests.serving import BEARER, PASSWORD


@pytest.fixture
def open_clinic(tmp_path, tmp_path_factory, encoder, monkeypatch):
    # Or a picture that another test left in the cache would hide a missing file.
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return lambda presenting: opened(tmp_path, tmp_path_factory, encoder, presenting=presenting)


def shows_a_photograph(picture):
    rgb = np.asarray(picture.convert("RGB"))[::4, ::4].astype(int)
    return any((np.abs(rgb - colour).max(axis=2) < 25).sum() > 20 for colour in (LABEL, MACRO))


def leaks(clinic, client, words):
    """The routes whose answers hold one of `words`, or the label or macro photograph."""
    found, pictures = set(), 0
    for step in steps(clinic):
        answer = step.take(client)
        inlined = re.findall(rb"data:image/(?:png|jpeg);base64,([\w+/=]+)", answer.content)
        images = [base64.b64decode(text) for text in inlined]
        if answer.headers.get("content-type") in ("image/jpeg", "image/png") and answer.content:
            images.append(answer.content)
        pictures += len(images)
        sent = b" ".join([str(answer.headers.raw).encode(), answer.content, *images]).lower()
        if any(word.lower().encode() in sent for word in words) or any(
            shows_a_photograph(Image.open(io.BytesIO(image))) for image in images
        ):
            found.add(step.route)
    assert pictures
    return found


def test_the_owner_sees_names_but_no_label_macro_or_header(open_clinic):
    with open_clinic(False) as clinic, clinic.client(**BEARER) as owner:
        with openslide.OpenSlide(clinic.study.slides.all()[0].info.path) as slide:
            assert HEADER in slide.properties["aperio.Filename"]
            assert all(shows_a_photograph(slide.associated_images[k]) for k in ("label", "macro"))
        assert leaks(clinic, owner, [HEADER]) == set()
        named = leaks(clinic, owner, [NAME])
    assert named >= {"/api/worklist", "/api/slides/{slide}/reviews", "/api/results.csv"}


def quote_names(clinic):
    """In a class's name, a model's and a result's notes, and a cell of the target's column."""
    study, slide = clinic.study, clinic.study.slides.all()[0]
    words = {"negative": f"Like {slide.name}", "notes": [f"Only patient!={slide.patient}."]}
    path = clinic.models.find("marker").folder / "model.json"
    card = json.loads(path.read_text())
    path.write_text(json.dumps(card | {"training": card["training"] | words}))
    findings = read_findings(study, *stored_findings(study))
    save_findings(study, replace(findings, title=slide.patient, notes=words["notes"]))
    study.database.run("UPDATE labels SET value = ? WHERE value = 'Neg'", f"Ask the {NAME}s")


def test_presenting_names_nobody_and_changes_nothing(open_clinic):
    with open_clinic(True) as clinic, clinic.client(**BEARER) as client:
        quote_names(clinic)
        before = clinic.state()
        form = {"name": "A viewer", "password": PASSWORD, "new": "another password"}
        assert client.post("/sign-in", data=form).status_code == 403
        for owner in (client, clinic.client(Role.owner)):
            assert owner.get("/api/status").json()["presenting"]
            assert "presented" in owner.post("/api/blind", json={"blind": True}).json()["error"]
        assert leaks(clinic, client, [NAME, HEADER]) == set()
        assert clinic.state() == before


def test_errors_about_lost_files_name_nobody(open_clinic):
    with open_clinic(True) as clinic, clinic.client(**BEARER) as client:
        slides, folder = clinic.study.slides.all(), clinic.study.folder
        gone, overwritten = slides[0], slides[-2]
        (folder / overwritten.name).write_text(NAME)
        for slide in (gone, overwritten):
            moved = "UPDATE slides SET info = json_set(info, '$.path', ?) WHERE id = ?"
            clinic.study.database.run(moved, str(folder / slide.name), slide.id)
            assert "cannot be read" in client.get(f"/tiles/{slide.id}/0/0_0.jpg").json()["error"]

        # One keeps its results, and the other has to be analysed again.
        clinic.study.slides.describe([overwritten.id], mpp=0.45)
        watch = f"/api/slides/{overwritten.id}/watch?model=marker"
        job_id = client.post(watch).json()["job"]["id"]
        with Engine(clinic.study, download=False, readers=0) as engine:
            Worker(engine).run_next()
        assert NAME in clinic.study.jobs.get(job_id).error
        assert "cannot be read" in client.post(watch).json()["job"]["error"]
        assert leaks(clinic, client, [NAME]) == set()


def test_a_slides_id_does_not_confirm_a_guess_at_its_name(tmp_path):
    one, other = (Study(tmp_path / place).slides.record_imageless(NAME) for place in "ab")
    assert one.id != other.id
    assert (one.key, one.owner) == (other.key, other.owner), "Folds would differ between studies"


def test_pseudonyms_keep_patients_apart_and_outlast_additions(open_clinic):
    with open_clinic(True) as clinic:
        real, slides = clinic.study.slides.all(), clinic.study.under_pseudonyms().slides
        before = {slide.id: slide for slide in slides.all()}
        assert len({slide.name for slide in before.values()}) == len(real)
        pairs = {(slide.patient, before[slide.id].patient) for slide in real}
        assert len(pairs) == len(dict(pairs)) == len({alias for _, alias in pairs})
        assert set(slides.with_siblings(before[real[0].id])) == {before[one.id] for one in real[:3]}
        added = clinic.study.slides.record_imageless("Aardvark")
        clinic.study.slides.describe([added.id], patient=real[0].patient)
        assert all(slides.get(slide_id) == slide for slide_id, slide in before.items())
        assert slides.get(added.id).patient == before[real[0].id].patient
