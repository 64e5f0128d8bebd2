"""A trained study that is full of names, and a walk over everything that a server offers."""

import functools
import itertools
import json
import re
import shutil
import sqlite3
import uuid
from contextlib import closing, contextmanager
from dataclasses import dataclass
from unittest import mock

import numpy as np
import tifffile
from starlette.routing import Route
from starlette.testclient import TestClient

from core.evaluation.cohort import Question
from core.evaluation.external import Evaluation
from core.heads.settings import TrainingSettings
from core.ihc.concordance import StainFile
from core.ihc.manual import align_by_points
from core.labels.join import join_table
from core.pipeline.engine import Engine
from core.pipeline.evaluate import evaluate
from core.pipeline.train import train
from core.pipeline.worker import Worker
from core.results.findings import stored_findings
from core.results.maps import prepare_worklist
from core.results.models import Models
from core.results.naming import describe
from core.results.travelling import write_examples
from core.slides.decoders import Decoders
from core.study.annotations import amend_annotation
from core.study.intake import add_paths
from core.study.jobs import Request
from core.study.people import Person, Role
from core.study.reviews import amend_review
from core.study.study import DATABASE, Study
from tests import planted
from tests.serving import PASSWORD, TOKEN
from tests.slide_files import PINK, plain_jpeg
from viewer.context import open_context
from viewer.server import create_app

NAME = "Quillfeather"
"""Is in every name and every free text."""
HEADER = "Headermark"
"""Is only in the slide files' own metadata."""
LABEL, MACRO = (0, 255, 0), (0, 0, 255)
ANNOTATION = str(uuid.UUID(int=1))
AUTHOR = Person(f"Dr {NAME}", Role.editor)
ORIGIN = "http://127.0.0.1:8050"


def write_slide(path, kinds, seed):
    rgb, start = planted.picture(kinds, seed=seed), "Aperio Image Library\n"
    header = f"{start}synthetic|MPP = 0.5|Filename = {NAME} {HEADER}"
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(rgb, description=header, tile=(256, 256), compression="jpeg", metadata=None)
        tiff.write(rgb[::8, ::8], description=header, metadata=None)
        for kind, flag, colour in ("label", 1, LABEL), ("macro", 9, MACRO):
            photo, words = np.full((300, 400, 3), colour, np.uint8), f"{start}{kind} {HEADER}"
            tiff.write(photo, description=words, subfiletype=flag, metadata=None)


@functools.cache
def build(root, encoder):
    """Slides 0 and 1 are one patient's, 3 is wrongly labelled, and 14 has no tissue."""
    (scans := root / f"{NAME} family. Scans").mkdir(parents=True)
    table = ["slide_id,patient_id,Marker,Remark"]
    for number in range(15):
        kinds, case = planted.bands(2, 3), max(number, 1)
        kinds[kinds == 2] = 2 if case % 2 else 0
        kinds = np.full_like(kinds, planted.GLASS) if number == 14 else kinds
        write_slide(scans / f"{NAME}-{number}.svs", kinds, number)
        marker = "Pos" if case % 2 and case != 3 else "Neg"
        table.append(f"{NAME}-{number},Mrs {NAME} {case},{marker},{NAME} {number % 2}")
    (scans / f"{NAME}-empty.svs").touch()
    study, models = Study(root / "study"), Models(root / "models")
    with Engine(study, download=False, readers=0) as engine:
        add_paths(study, engine.decoders, [scans])
        join_table(study, f"{NAME}.csv", "\n".join(table).encode())
        settings = TrainingSettings("linear", folds=3, prototypes=3)
        how = (Question("Marker", "Pos"), engine.recipe(encoder), settings)
        model = train(engine, models, "marker", *how).model
        evaluate(engine, model, Evaluation(held_out=True))
        write_slide(stained := scans / f"{NAME}-0-ER.svs", planted.bands(2, 3), 99)
        he, section = study.slides.all()[0], add_paths(study, engine.decoders, [stained]).slides[0]
        study.slides.describe([section.id], patient=he.patient, stain="ER")
        align_by_points(study, he, section, np.tile([[0.0, 0], [900, 0], [0, 900]], 2))
        prepare_worklist(study, model)
        study.jobs.submit(StainFile(study, model, he, study.slides.find(section.id)).request)
        study.jobs.submit(Request("import", {"folder": NAME, "encoder": "x", "patch_um": None}))
        while Worker(engine).run_next():
            pass
    study.slides.record_imageless(f"{NAME}-features")
    study.set("last_folder", str(scans))
    (models.folder / "broken" / "revision-1").mkdir(parents=True)
    slide = study.slides.all()[0]
    amend_review(study, model.id, slide.id, AUTHOR, {"verdict": "agree", "comment": NAME})
    ring = [[300, 300], [700, 300], [700, 600], [300, 300]]
    shape = {"kind": "polygon", "geometry": {"type": "Polygon", "coordinates": [ring]}}
    words = dict.fromkeys(("name", "note", "classification"), NAME)
    amend_annotation(study, slide.id, ANNOTATION, AUTHOR.name, shape | words, {})
    text = {"description": f"Like {slide.name}, of {slide.patient}"}
    describe(study, model, 0, text, seen={}, author=AUTHOR.name)
    write_examples(model, [[plain_jpeg(PINK)]] * len(model.shares))
    study.database.run("INSERT INTO views VALUES (1, ?, ?)", NAME, f"slide={slide.id}")
    with mock.patch("core.study.users.HASH_METHOD", "scrypt:1024:8:1"):
        for role in Role:
            study.users.add(f"A {role.name}", role, PASSWORD)
    return root


@dataclass
class Clinic:
    root: object
    study: Study
    models: Models
    app: object

    def client(self, role=None, **headers):
        """Malformed callbacks end in status 500, whose body matters as much as any other."""
        client = TestClient(self.app, ORIGIN, headers=headers, raise_server_exceptions=False)
        if role:
            form = {"name": f"A {role.name}", "password": PASSWORD}
            assert client.post("/sign-in", data=form).status_code == 200
        return client

    def state(self):
        """All that is stored, except what looking at a slide may change."""
        with closing(sqlite3.connect(self.study.folder / DATABASE)) as database:
            rows = [row for row in database.iterdump() if not re.match(_PASSING, row)]
        jobs = "SELECT id, kind, state, unattended FROM jobs WHERE unattended"
        files = {p: p.is_file() and p.read_bytes() for p in self.models.folder.rglob("*")}
        return rows, [tuple(row) for row in self.study.database.run(jobs)], files


_PASSING = r'INSERT INTO "(jobs|sessions)"'


@contextmanager
def opened(tmp_path, tmp_path_factory, encoder, *, presenting=False):
    root = build(tmp_path_factory.getbasetemp() / "clinic", encoder)
    study = Study(shutil.copytree(root / "study", tmp_path / "study"))
    models = Models(shutil.copytree(root / "models", tmp_path / "models"))
    with (
        closing(Decoders(0)) as decoders,
        open_context(study, models, decoders, presenting=presenting) as context,
    ):
        yield Clinic(root, study, models, create_app(context, TOKEN))


@dataclass(frozen=True)
class Step:
    route: str
    role: Role | None
    method: str
    path: str
    query: dict
    body: object = None

    def __str__(self):
        return f"{self.method} {self.route} ({self.path} {self.query})"

    def take(self, client):
        options = {"params": self.query, "json": self.body, "follow_redirects": False}
        return client.request(self.method, self.path, **options)


def steps(clinic):
    """Every route and callback, with each value of its parameters. Signing out comes last."""
    found = [*_own_routes(clinic), *_dash_routes(clinic), *_callbacks(clinic)]
    return sorted(found, key=lambda step: step.route == "/api/sign-out")


def _own_routes(clinic):
    slides, model = clinic.study.slides.all(), clinic.models.find("marker")
    values = {
        # The last two have no tissue, and no image.
        "slide": [slide.id for slide in (slides[0], *slides[-2:])],
        "job": [row["id"] for row in clinic.study.database.run("SELECT id FROM jobs")][-2:],
        "action": ["cancel", "resume", "dismiss"],
        "box": ["224,224,448,448"],
        "section": [slide.id for slide in slides if not slide.is_he],
        "annotation": [ANNOTATION],
        "set": [model.prototype_set],
        "view": [1],
        "findings": list(stored_findings(clinic.study)),
        "rest": ["nothing", *(f"slides/{slides[0].id}/{kind}.jpg" for kind in ("label", "macro"))],
        "path": ["bridge.js"],
        **{name: [0] for name in ("level", "column", "row", "index", "place")},
    }
    for route in clinic.app.app.routes:
        names = list(route.param_convertors)
        assert not (new := set(names) - set(values)), f"Give the walk a {new} for {route.path}"
        methods = sorted(route.methods - {"HEAD"}) if isinstance(route, Route) else ["GET"]
        for turn, chosen in enumerate(itertools.product(*(values[name] for name in names))):
            path = route.path_format.format(**dict(zip(names, chosen, strict=True)))
            for method, query in itertools.product(methods, _QUERIES[:1] if turn else _QUERIES):
                body = None if method == "GET" else {}
                yield Step(route.path, getattr(route, "role", None), method, path, query, body)


_QUERIES = ({"model": "marker"}, {"model": "broken"}, {})


def _dash_routes(clinic):
    values = {"package_name": "dash", "fingerprinted_path": "deps/none.js", "path": "viewer"}
    for rule in clinic.app.app.state.dash.server.url_map.iter_rules():
        if "GET" in rule.methods:
            given = values | {"filename": "bridge.js"}
            path = rule.build({name: given[name] for name in rule.arguments})[1]
            yield Step(rule.rule, None, "GET", path, {})
        else:
            assert rule.rule == "/_dash-update-component", f"The walk does not know {rule.rule}"


def _callbacks(clinic):
    for model in ("marker", "broken"):
        request = {"model": model, "slide": clinic.study.slides.all()[0].id, "target": "Marker"}
        for output, entry in clinic.app.app.state.dash.callback_map.items():
            if "callback" in entry:
                body = _callback_body(output, entry, lambda name, r=request: _usual(name, r))
                name = "callback " + _named(entry["inputs"][0])
                yield Step(
                    name, entry.get("role", Role.owner), "POST", "/_dash-update-component", {}, body
                )


def _usual(name, request):
    typed = {"details-patient.value": "changed", "train-target.value": "Remark"}
    return request if name.endswith("-request.data") else typed.get(name, "")


def _named(part):
    return f"{part['id']}.{part['property']}"


def _callback_body(output, entry, value_of):
    def filled(parts):
        return [[] if "{" in p["id"] else {**p, "value": value_of(_named(p))} for p in parts]

    outputs = entry["output"]
    return {
        "output": output,
        "outputs": [o.to_dict() for o in outputs]
        if isinstance(outputs, list)
        else outputs.to_dict(),
        "inputs": filled(entry["inputs"]),
        "state": filled(entry["state"]),
        "changedPropIds": [_named(entry["inputs"][0])],
    }


def call_back(clinic, client, trigger, values):
    """Runs the callback whose first input is `trigger`, and returns the text of its answer."""
    for output, entry in clinic.app.app.state.dash.callback_map.items():
        if "callback" in entry and _named(entry["inputs"][0]) == trigger:
            body = _callback_body(output, entry, values.get)
            answer = client.post("/_dash-update-component", json=body)
            return json.dumps(answer.json(), ensure_ascii=False)
    raise LookupError(trigger)
