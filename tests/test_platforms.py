"""What Windows and macOS need, as far as it can be staged on any system."""

import ast
import mimetypes
import os
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from starlette.testclient import TestClient

from core import files
from core.errors import MorphoscopeError, StorageError
from core.results.models import check_name
from core.slides.decoders import Decoders
from core.slides.scan import find_slides
from tests.serving import BEARER, TOKEN
from viewer.context import open_context
from viewer.server import create_app

ROOT = Path(__file__).parents[1]


def test_a_decoder_does_not_listen_on_standard_input():
    with Decoders(1) as decoders:
        assert os.path.samestat(decoders.call(os.fstat, 0), Path(os.devnull).stat())


def test_a_worker_frees_standard_input_and_still_ends_with_its_parent():
    script = """if True:
        import os, threading, time
        from core.pipeline.worker import _exit_with_parent
        threading.Thread(target=_exit_with_parent, daemon=True).start()
        for _ in range(500):
            if os.path.samestat(os.fstat(0), os.stat(os.devnull)):
                print("free", flush=True)
                time.sleep(30)
            time.sleep(0.01)
        os._exit(1)
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, **pipes) as worker:
        assert worker.stdout.readline().strip() == b"free"
        assert worker.poll() is None
        worker.stdin.close()
        assert worker.wait(20) == 0


def test_scripts_are_scripts_whatever_the_registry_says(engine, models):
    for suffix in (".js", ".mjs", ".css"):
        mimetypes.add_type("text/plain", suffix)
    with open_context(engine.study, models, engine.decoders) as context:
        client = TestClient(create_app(context, TOKEN), "http://127.0.0.1:8050", headers=BEARER)
        dashs_own = re.search(r'src="(/_dash-component-suites/[^"]+)"', client.get("/").text)[1]
        for path in ("/assets/bridge.js", "/assets/app/main.mjs", dashs_own):
            assert client.get(path).headers["content-type"].startswith("text/javascript")
        assert client.get("/assets/styles/base.css").headers["content-type"].startswith("text/css")


def test_a_file_that_stays_open_elsewhere_is_named_and_kept(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    (path := tmp_path / "results.csv").write_text("old")
    monkeypatch.setattr(Path, "replace", refuse)
    monkeypatch.setattr(files, "RENAME_PAUSES_S", (0,))
    with pytest.raises(StorageError, match=r"results\.csv.*Close"), files.publishing(path) as draft:
        draft.write_text("new")
    assert [one.read_text() for one in tmp_path.iterdir()] == ["old"]


def test_a_model_cannot_be_named_after_a_device():
    for name in ("aux", "NUL", "Con.v2", "com1", "LPT3 .x"):
        with pytest.raises(MorphoscopeError, match="Windows"):
            check_name(name)
    for name in ("control", "aux 2", "com10", "my.con"):
        assert check_name(name) == name


def test_a_models_name_ignores_case(models, model):
    assert models.find("BANDS").reference == "bands@1"
    assert models.publish("Bands", model.recipe, model.arrays(), model.card).reference == "bands@2"
    assert [one.reference for one in models.all()[0]] == ["bands@2", "bands@1"]


def test_deleted_slides_are_not_found(tmp_path):
    (deleted := tmp_path / "$RECYCLE.BIN" / "S-1-5-21").mkdir(parents=True)
    for path in (deleted / "$R4F2K9A.svs", tmp_path / "kept.svs"):
        path.touch()
    assert [path.name for path in find_slides(tmp_path)] == ["kept.svs"]


def test_a_path_in_another_case_is_the_same_slide(study, add, banded_slide, tmp_path):
    (lower := tmp_path / "case.svs").write_bytes(banded_slide.read_bytes())
    if not (upper := tmp_path / "CASE.svs").exists():
        upper.hardlink_to(lower)
    assert add(lower).id == add(upper).id
    assert len(study.slides.all()) == 1


def test_every_import_is_declared():
    def plain(requirement):
        return re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-")

    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    lines = (ROOT / "requirements.txt").read_text("utf-8").splitlines()
    declared = set(map(plain, lines + project["optional-dependencies"]["cluster"]))
    own, imported = ("cli", "core", "viewer"), set()
    for path in [ROOT / "app.py", *(one for name in own for one in (ROOT / name).rglob("*.py"))]:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    providers = packages_distributions()
    outside = imported - {*own, *sys.stdlib_module_names}
    # OpenVINO is installed only on x86.
    assert not {
        name for name in outside if not declared & {*map(plain, providers.get(name, [name]))}
    }
