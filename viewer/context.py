"""What routes and callbacks work with. There is no current slide or user in it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from core.progress import Progress
from core.results.models import Models
from core.results.presented import PresentedModels
from core.slides.cache import usual_folder
from core.slides.decoders import Decoders
from core.slides.display import Display
from core.study.study import Study


class LatestProgress(Progress):
    """Remembers the last update, for a page that polls."""

    def __init__(self) -> None:
        self.report: dict[str, object] | None = None

    def update(self, stage: str, done: int = 0, total: int = 0) -> None:
        self.report = {"stage": stage, "done": done, "total": total}


@dataclass(frozen=True, slots=True)
class Context:
    study: Study
    models: Models
    decoders: Decoders
    display: Display
    presenting: bool = False
    """Then nobody edits, names are pseudonyms, and what people wrote about cases is hidden."""
    adding: LatestProgress = field(default_factory=LatestProgress)


@contextmanager
def open_context(
    study: Study, models: Models, decoders: Decoders, *, presenting: bool = False
) -> Iterator[Context]:
    if presenting:
        study, models = study.under_pseudonyms(), PresentedModels(models, study)
    with closing(Display(decoders, usual_folder())) as display:
        yield Context(study, models, decoders, display, presenting)
