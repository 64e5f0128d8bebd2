import json
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

# Tests run side by side, and threads that wait for a busy core are slower than none.
os.environ["OMP_NUM_THREADS"] = "1"
# Most tests count on a CPU's batches and precision.
if not os.environ.get("MORPHOSCOPE_TEST_GPU"):
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"

import app
from core.pipeline.discover import discover
from core.pipeline.engine import Engine
from core.prototypes.settings import DiscoverySettings
from core.results.models import Models
from core.study.intake import add_paths
from core.study.study import Study
from tests import planted
from tests.serving import page_client
from tests.tiny_encoder import write_tiny_encoder


@pytest.fixture(scope="session", autouse=True)
def _own_settings(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        for name in ("MORPHOSCOPE_STUDY", "MORPHOSCOPE_MODELS", "MORPHOSCOPE_TOKEN"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("MORPHOSCOPE_TEST_DATA")
    if not folder:
        pytest.skip("MORPHOSCOPE_TEST_DATA does not name a folder of real slides")
    return Path(folder)


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return str(write_tiny_encoder(tmp_path_factory.mktemp("encoder")))


@pytest.fixture(scope="session")
def banded_slide(tmp_path_factory):
    return planted.write_slide(tmp_path_factory.mktemp("slides") / "banded.svs")


@pytest.fixture(scope="session")
def _discovered(tmp_path_factory, encoder, banded_slide):
    folder = tmp_path_factory.mktemp("discovered")
    with Engine(Study(folder / "study"), download=False, readers=0) as engine:
        slides = add_paths(engine.study, engine.decoders, [banded_slide]).slides
        recipe, settings = engine.recipe(encoder), DiscoverySettings(prototypes=3)
        discover(engine, Models(folder / "models"), "bands", slides, recipe, settings)
    return folder / "models"


@pytest.fixture
def models(tmp_path, _discovered):
    """Holds `bands`, whose three prototypes are the planted kinds."""
    return Models(shutil.copytree(_discovered, tmp_path / "models"))


@pytest.fixture
def model(models):
    return models.find("bands")


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path / "study")


@pytest.fixture
def engine(study):
    with Engine(study, download=False, readers=0) as engine:
        yield engine


@pytest.fixture
def add(engine):
    def add(path):
        [slide] = add_paths(engine.study, engine.decoders, [path]).slides
        return slide

    return add


@pytest.fixture
def slide(add, banded_slide):
    return add(banded_slide)


@pytest.fixture
def client(engine, models):
    with page_client(engine, models) as client:
        yield client


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """The command line, in this process, on the `study` and `models` fixtures' folders."""
    monkeypatch.setenv("MORPHOSCOPE_STUDY", str(tmp_path / "study"))
    monkeypatch.setenv("MORPHOSCOPE_MODELS", str(tmp_path / "models"))

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["morphoscope", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            app.main()
        out, err = capsys.readouterr()
        assert exit.value.code == status, err
        document = json.loads(out) if "--json" in arguments and out else None
        return SimpleNamespace(out=out, err=err, json=document)

    return run
