"""A study's slides as an audience may see them."""

from dataclasses import replace

from core.errors import MorphoscopeError
from core.study.slides import Slide, Slides, natural_order

_NUMBERS = """SELECT rowid, (SELECT min(rowid) FROM slides WHERE patient = this.patient)
              FROM slides AS this WHERE id = ?"""


class PseudonymousSlides(Slides):
    """Slides are numbered as they were added, and a patient has the number of their first slide.

    So a pseudonym says nothing of the name, and stays the same when the study grows.
    """

    def all(self) -> list[Slide]:
        return sorted(map(self._disguise, super().all()), key=lambda one: natural_order(one.name))

    def get(self, slide_id: str) -> Slide | None:
        slide = super().get(slide_id)
        return slide and self._disguise(slide)

    def with_siblings(self, slide: Slide) -> list[Slide]:
        others = map(self._disguise, super().with_siblings(super().find(slide.id))[1:])
        return [slide, *sorted(others, key=lambda one: natural_order(one.name))]

    def find(self, name_or_id: str) -> Slide:
        """By id only: finding a real name would confirm it."""
        if slide := self.get(name_or_id):
            return slide
        raise MorphoscopeError("This study has no such slide. Choose one from the worklist.")

    def refused(self) -> list[str]:
        return []

    def _disguise(self, slide: Slide) -> Slide:
        own, first = self._database.run(_NUMBERS, slide.id)[0]
        name = f"Slide {own}"
        image = slide.image and replace(slide.image, name=name)
        return replace(slide, name=name, image=image, patient=first and f"Patient {first}")
