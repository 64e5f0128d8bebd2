"""What the benchmarks share: slides, models and servers, each made when it is first wanted."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path

import psutil
from huggingface_hub.constants import HF_HUB_CACHE

from benchmarks.repeated import write_repeated
from core.demo.cohort import cohort, write_case
from core.results.models import Model, Models
from core.slides.decoders import Decoders
from core.study.encoders import remember, require_source
from core.study.intake import add_paths
from core.study.study import Study
from tests.serving import APP, Server, serving, until
from tests.tiny_encoder import write_tiny_encoder

GENERATED_SIZE = (22_800, 28_800)
IDLE_PERCENT = 5


class Bench:
    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.models = Models(scratch / "models")
        folder = os.environ.get("MORPHOSCOPE_TEST_DATA")
        self.real_data = Path(folder) if folder else None

    @property
    def slide_origin(self) -> str:
        if self.real_data:
            return "real (brain_HE.svs), except where a row says generated"
        return "generated, because MORPHOSCOPE_TEST_DATA is not set"

    @cached_property
    def slide(self) -> Path:
        if self.real_data:
            return self.real_data / "slides" / "brain_HE.svs"
        return write_repeated(self.scratch / "generated.svs", GENERATED_SIZE, tissue_share=0.25)

    @cached_property
    def tiny_model(self) -> Model:
        """For figures that do not depend on the encoder's speed."""
        return self.discover("tiny", str(write_tiny_encoder(self.scratch / "encoder")))

    def discover(self, name: str, encoder: str) -> Model:
        """From a synthetic biopsy, so that every measured slide is new to the model."""
        study = self.study(write_case(cohort()[1], self._folder()))
        options = ["--encoder", encoder, "--prototypes", "6", "--sample", "60"]
        self.command(study, "discover", name, *options)
        return self.models.find(name)

    def study(self, *paths: Path, model: Model | None = None) -> Study:
        """A new study, in which nothing is computed yet."""
        study = Study(self._folder())
        if failures := add_paths(study, Decoders(0), paths).failures:
            raise SystemExit(failures[0])
        if model:
            study.set("model", model.reference)
            # The server gets an empty cache folder, and so cannot look the encoder up there.
            remember(study, model.recipe, require_source(study, model.recipe))
        return study

    def copies(self, sources: Sequence[tuple[str, Path]]) -> Path:
        """A folder. Each copy ends in padding of its own length, so no two share any cache."""
        folder = self._folder()
        for number, (name, source) in enumerate(sources):
            with shutil.copyfile(source, folder / f"{name}-{number}.svs").open("ab") as file:
                file.write(bytes(number))
        return folder

    def command(self, study: Study, *arguments: str) -> str:
        models = {"MORPHOSCOPE_MODELS": str(self.models.folder)}
        command = [sys.executable, str(APP), *arguments, "--study", str(study.folder)]
        done = subprocess.run(
            command, env=os.environ | models, capture_output=True, text=True, check=False
        )
        if done.returncode:
            raise SystemExit(f"`morphoscope {arguments[0]}` failed:\n{done.stderr}")
        return done.stdout

    def serve(self, study: Study) -> AbstractContextManager[Server]:
        """With an empty tile cache. Moving that would move the encoders' cache too."""
        caches = {"XDG_CACHE_HOME": str(self._folder()), "HF_HUB_CACHE": HF_HUB_CACHE}
        return serving(study.folder, self.models.folder, environment=caches)

    def _folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))


def wait_for_idle_worker(server: Server, *, seconds: float = 1) -> None:
    """A new worker imports torch and loads the study's encoder before it rests."""
    worker: psutil.Process = until(server.worker)
    until(lambda: worker.cpu_percent(interval=seconds) < IDLE_PERCENT / seconds)
