"""Matching points that a person gave. They are kept in the database, like all that people write."""

import numpy as np

from core.ihc.points import from_pairs
from core.ihc.transform import Registration, forget_registration, write_registration
from core.study.slides import Slide
from core.study.study import Study


def _setting(he: Slide, ihc: Slide) -> str:
    return f"points:{he.id}:{ihc.id}"


def given_points(study: Study, he: Slide, ihc: Slide) -> list[list[float]]:
    """Rows of x, y, ihc_x, ihc_y."""
    return study.setting(_setting(he, ihc)) or []


def align_by_points(study: Study, he: Slide, ihc: Slide, pairs: np.ndarray) -> Registration:
    registration = from_pairs(pairs[:, :2], pairs[:, 2:])
    study.set(_setting(he, ihc), pairs.tolist())
    write_registration(study, he, ihc, registration)
    return registration


def forget_alignment(study: Study, he: Slide, ihc: Slide) -> None:
    study.set(_setting(he, ihc), None)
    forget_registration(study, he, ihc)
