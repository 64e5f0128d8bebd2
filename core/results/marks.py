"""How a model recognises whom it has learnt from, without holding anybody's name."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import h5py

from core.features.store import imported_path
from core.files import digest
from core.labels.ids import barcode_patient
from core.recipe import Recipe
from core.study.slides import Slide
from core.study.study import Study


def marks(study: Study, slides: Iterable[Slide], recipe: Recipe) -> set[str]:
    """Digests by which these slides, or their patients, are recognised in any study.

    Of patients' ids only TCGA's are taken: they are public, and mean the same person everywhere.
    """
    found = set()
    for slide in slides:
        if slide.image:
            found.add(slide.image.fingerprint)
        if recipe.imported and slide.imported:
            found |= _imported_digest(imported_path(study, slide.id, recipe), slide.imported)
        if barcode := barcode_patient(slide.name) or barcode_patient(slide.patient or ""):
            found.add(digest(barcode))
    return found


@lru_cache(maxsize=50_000)
def _imported_digest(path: Path, version: str | None) -> frozenset[str]:
    """Remembered until the next import, since opening thousands of files takes seconds."""
    try:
        with h5py.File(path, locking=False) as file:
            return frozenset([bytes(file.attrs["digest"]).decode()])
    except (OSError, KeyError, TypeError, ValueError, RuntimeError):
        return frozenset()
