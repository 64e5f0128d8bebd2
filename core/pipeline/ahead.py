"""Finds the next slides' tissue on spare readers, which on a GPU takes as long as encoding them."""

from collections.abc import Iterable
from concurrent.futures import Future, wait

from core.recipe import Recipe
from core.results.tissue import start_detecting
from core.slides.decoders import Decoders
from core.study.slides import Slide
from core.study.study import Study


class Ahead:
    def __init__(self, study: Study, decoders: Decoders, *, depth: int) -> None:
        self._study, self._decoders, self._depth = study, decoders, depth
        self.expect([])

    def expect(self, slides: Iterable[Slide]) -> None:
        """They are about to be worked on, in this order."""
        self._slides = list(slides)
        self._places = {slide.id: place for place, slide in enumerate(self._slides)}
        self._started: dict[str, Future[None] | None] = {}

    def reach(self, slide: Slide, recipe: Recipe) -> None:
        """A failure is left for `tissue_mask` to meet again, and to report."""
        if (place := self._places.pop(slide.id, None)) is None:
            return
        for later in self._slides[place + 1 : place + 1 + self._depth]:
            if later.id not in self._started and later.can_give(recipe):
                arguments = self._study, self._decoders, later, recipe.tissue
                self._started[later.id] = start_detecting(*arguments)
        if own := self._started.pop(slide.id, None):
            wait([own])
