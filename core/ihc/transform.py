"""A finished registration: how it maps points, and its file.

All of it is in level-0 pixels. An H&E point p lands on the IHC at
`ihc_from_he[fragment(p)] @ (p + displacement(p))`.
"""

import hashlib
import json
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path

import numpy as np
import safetensors.numpy

from core.files import digest, publishing, require_format
from core.geometry import Raster
from core.study.slides import Slide
from core.study.study import Study

FORMAT = 1
_ARRAYS = ("ihc_from_he", "fragment", "to_tissue", "displacement")


class Verdict(StrEnum):
    good = "good"
    check = "check"
    unreliable = "unreliable"
    unmatched = "unmatched"

    @property
    def usable(self) -> bool:
        return self in (Verdict.good, Verdict.check)


@dataclass(frozen=True, slots=True, eq=False)
class Registration:
    ihc_from_he: np.ndarray
    """[fragments, 2, 3]"""
    fragment: np.ndarray
    """uint8 [rows, columns]; glass belongs to the nearest fragment."""
    to_tissue: np.ndarray
    """uint8 [rows, columns]: the distance to tissue, in cells."""
    raster: Raster
    """Where those two lie on the H&E. Their edge values hold beyond it."""
    displacement: np.ndarray
    """float32 [fewer rows, fewer columns, 2] over the same area; bilinear between cell centres."""
    verdict: Verdict
    verdicts: tuple[Verdict, ...]
    """Of each fragment."""
    score: float | None
    """None where it was made from a person's matching points."""

    def verdicts_at(self, he_xy: np.ndarray) -> list[Verdict]:
        return [self.verdicts[index] for index in self.fragment[self.cells(he_xy)]]

    def to_ihc(self, he_xy: np.ndarray) -> np.ndarray:
        """[n, 2] -> [n, 2]; NaN where the alignment cannot be used."""
        index = self.fragment[self.cells(he_xy)]
        maps = self.ihc_from_he[index]
        xy = np.einsum("nij,nj->ni", maps[..., :2], he_xy + self._shift(he_xy)) + maps[..., 2]
        xy[~np.array([verdict.usable for verdict in self.verdicts])[index]] = np.nan
        return xy

    def _in_cells(self, xy: np.ndarray) -> np.ndarray:
        return (xy - (self.raster.left, self.raster.top)) / self.raster.downsample

    def cells(self, xy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rows and columns of `fragment` and `to_tissue`."""
        last = np.array(self.fragment.shape[::-1]) - 1
        columns, rows = np.clip(self._in_cells(xy), 0, last).astype(int).T
        return rows, columns

    def _shift(self, xy: np.ndarray) -> np.ndarray:
        field = self.displacement
        size = np.array(field.shape[1::-1])
        at = np.clip(self._in_cells(xy) * size / self.fragment.shape[::-1] - 0.5, 0, size - 1)
        low = at.astype(int)
        (left, top), (right, bottom) = low.T, np.minimum(low + 1, size - 1).T
        across, down = (at - low).T[..., None]
        upper = field[top, left] * (1 - across) + field[top, right] * across
        lower = field[bottom, left] * (1 - across) + field[bottom, right] * across
        return upper * (1 - down) + lower * down


def _path(study: Study, he: Slide, ihc: Slide) -> Path:
    return study.folder / "registrations" / f"{he.key}-{ihc.key}.safetensors"


def write_registration(study: Study, he: Slide, ihc: Slide, registration: Registration) -> None:
    arrays = {name: np.ascontiguousarray(getattr(registration, name)) for name in _ARRAYS}
    facts = {
        "format": FORMAT,
        "raster": asdict(registration.raster),
        "verdict": registration.verdict,
        "verdicts": registration.verdicts,
        "score": registration.score,
    }
    with publishing(_path(study, he, ihc)) as draft:
        draft.write_bytes(safetensors.numpy.save(arrays, {"facts": json.dumps(facts)}))


def read_registration(study: Study, he: Slide, ihc: Slide) -> Registration | None:
    """None until the pair is registered, and after either slide's pixels or pixel size change."""
    path = _path(study, he, ihc)
    try:
        with safetensors.safe_open(path, "numpy") as file:
            facts = json.loads(file.metadata()["facts"])
            require_format(path, found=facts["format"], known=FORMAT)
            return Registration(
                **{name: file.get_tensor(name) for name in _ARRAYS},
                raster=Raster(**facts["raster"]),
                verdict=Verdict(facts["verdict"]),
                verdicts=tuple(map(Verdict, facts["verdicts"])),
                score=facts["score"],
            )
    except (FileNotFoundError, safetensors.SafetensorError):
        return None


def registration_version(study: Study, he: Slide, ihc: Slide) -> str | None:
    """Changes whenever the pair's alignment does."""
    try:
        return digest(hashlib.sha256(registration_bytes(study, he, ihc)).hexdigest())
    except FileNotFoundError:
        return None


def registration_bytes(study: Study, he: Slide, ihc: Slide) -> bytes:
    return _path(study, he, ihc).read_bytes()


def forget_registration(study: Study, he: Slide, ihc: Slide) -> None:
    _path(study, he, ihc).unlink(missing_ok=True)
