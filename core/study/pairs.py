"""Which slides are other stains of an H&E's tissue: those of the same patient."""

import re
from collections.abc import Sequence

from core.study.slides import Slide
from core.study.stains import HE, stain_in_name, tidy_stain
from core.study.study import Study

MAX_SUGGESTED = 6


def sections_of(study: Study, he: Slide) -> list[Slide]:
    if not (he.is_he and he.image):
        return []
    return [
        one
        for one in study.slides.with_siblings(he)[1:]
        if one.image and one.brightfield and not one.is_he
    ]


def suggested_sections(study: Study, he: Slide) -> list[tuple[Slide, str]]:
    """Slides named as it is but for a stain, each with that stain. They are only ever offered."""
    # Only slides whose names have the same numbers can match, and those are few.
    pattern = "*".join(["", *re.findall("[0-9]+", he.name), ""])
    rows = study.database.run("SELECT id FROM slides WHERE name GLOB ? ORDER BY name", pattern)
    return named_alike(he, [one for row in rows if (one := study.slides.get(row["id"]))])


def named_alike(he: Slide, slides: Sequence[Slide]) -> list[tuple[Slide, str]]:
    if not (he.is_he and he.image) or stain_in_name(he.name):
        return []
    stem, found = _words(he.name, HE), []
    for slide in slides:
        stain = (
            (slide.stain if slide.stain != HE else None)
            if slide.stain
            else stain_in_name(slide.name)
        )
        free = (
            slide.patient is None
            or he.patient is None
            or (slide.patient == he.patient and slide.is_he)
        )
        if stain and slide.image and free and stem and _words(slide.name, stain) == stem:
            found.append((slide, stain))
    return found[:MAX_SUGGESTED]


def pair(study: Study, he: Slide, section: Slide, stain: str) -> None:
    """Where neither has a patient, the name that they share stands for one."""
    patient = he.patient or section.patient or f"{' '.join(_words(he.name, HE))} ({he.id[:4]})"
    study.slides.describe([he.id], patient=patient)
    study.slides.describe([section.id], patient=patient, stain=stain)


def _words(name: str, stain: str) -> list[str]:
    name = re.sub(rf"(?i)(?<![a-z]){re.escape(stain)}(?![a-z0-9])", " ", name)
    words = re.split(r"[\s_.-]+", name.casefold())
    return [word for word in words if word and word != "ihc" and tidy_stain(word) != HE]
