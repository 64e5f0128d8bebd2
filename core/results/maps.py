"""A model's per-patch results on one slide: a safetensors file that the browser reads as it is."""

import json
import zlib
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from core.files import publishing, require_format
from core.results.models import Model
from core.results.patients import patient_key, patient_request, pooled_patients
from core.study.jobs import Request
from core.study.slides import Slide
from core.study.study import Study

FORMAT = 1
PENDING = -1
UNREADABLE = -2


@dataclass(frozen=True, slots=True)
class SlideMap:
    arrays: dict[str, np.ndarray]
    """A row per patch: `xy`, `prototype` (or PENDING, UNREADABLE) and `distance` to it.

    A trained model adds `evidence`, `prediction` and, with that head, `attention`.
    """
    summary: dict[str, Any]


def _crc32(arrays: dict[str, np.ndarray], summary: str) -> str:
    crc = zlib.crc32(summary.encode())
    for name, array in sorted(arrays.items()):
        crc = zlib.crc32(f"{name} {array.dtype}".encode() + array.tobytes(), crc)
    return str(crc)


class MapFiles:
    """The finished map has a file of its own, so that no running job can overwrite it."""

    def __init__(self, study: Study, model: Model, slide: Slide) -> None:
        self._study, self._model, self._slide = study, model, slide
        self.finished = study.folder / "results" / model.id / f"{slide.result_key}.safetensors"
        self.running = self.finished.with_suffix(".running")

    def write(self, slide_map: SlideMap) -> None:
        complete, summary = slide_map.summary["complete"], json.dumps(slide_map.summary)
        with publishing(self.finished if complete else self.running) as draft:
            crc32 = _crc32(slide_map.arrays, summary)
            metadata = {"format": str(FORMAT), "summary": summary, "crc32": crc32}
            draft.write_bytes(safetensors.numpy.save(slide_map.arrays, metadata))
            if complete:
                # Before the file: if this process dies between the two, the map is made again.
                keys = (self._model.id, self._slide.result_key)
                self._study.database.run("REPLACE INTO results VALUES (?, ?, ?)", *keys, summary)
        if complete:
            # Windows refuses while a page reads it, and the finished file is preferred anyway.
            with suppress(FileNotFoundError, PermissionError):
                self.running.unlink()

    def read_finished(self) -> SlideMap | None:
        """A damaged map counts as missing: it is made again from the features."""
        try:
            with safetensors.safe_open(self.finished, "numpy") as file:
                metadata, names = file.metadata(), file.keys()
                require_format(self.finished, found=int(metadata["format"]), known=FORMAT)
                arrays = {name: file.get_tensor(name) for name in names}
            if _crc32(arrays, metadata["summary"]) != metadata["crc32"]:
                return None
        except (FileNotFoundError, safetensors.SafetensorError, KeyError, TypeError, ValueError):
            return None
        return SlideMap(arrays, json.loads(metadata["summary"]))

    def is_finished(self) -> bool:
        return self.read_finished() is not None

    def running_version(self) -> str | None:
        try:
            return str(self.running.stat().st_mtime_ns)
        except FileNotFoundError:
            return None

    def read_bytes(self) -> bytes | None:
        # The running file goes only after the finished one has come.
        for path in (self.finished, self.running, self.finished):
            try:
                return path.read_bytes()
            except FileNotFoundError:
                continue
        return None


def finished_summaries(study: Study, model: Model) -> dict[str, dict[str, Any]]:
    """By the key of a slide's results, or of a patient's."""
    rows = study.database.run("SELECT key, summary FROM results WHERE model_id = ?", model.id)
    return {row["key"]: json.loads(row["summary"]) for row in rows}


def analysis_request(model: Model, slide: Slide) -> Request:
    arguments = {"model": str(model.folder), "key": slide.result_key}
    return Request("analyse", arguments, slide.id, model.id)


def prepare_worklist(study: Study, model: Model) -> None:
    """Queues every slide that can be analysed and has not been."""
    finished = finished_summaries(study, model)
    ready = [slide for slide in study.slides.all() if slide.can_give(model.recipe)]
    patients = pooled_patients(model, ready).values()
    study.jobs.submit(
        *(analysis_request(model, slide) for slide in ready if slide.result_key not in finished),
        *(patient_request(model, some) for some in patients if patient_key(some) not in finished),
    )
