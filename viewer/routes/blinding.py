"""In blind mode, the server keeps a slide's results from a reviewer until they have read it."""

from collections.abc import Callable

from starlette.exceptions import HTTPException
from starlette.requests import Request

from core.results.models import Model
from core.study.people import Person, Role
from core.study.reviews import is_blind, reviews_of
from core.study.slides import Slide
from core.study.study import Study
from viewer.routes.guarded import person_of
from viewer.routes.lookup import context_of


def blinded(
    study: Study, person: Person, model: Model, slide_id: str | None = None
) -> Callable[[str], bool]:
    """Tells, by a slide's id, whether its call, label and maps are hidden from this person."""
    if not (model.training and person.role >= Role.editor and is_blind(study, person)):
        return lambda _: False
    own = (one for one in reviews_of(study, model.id, slide_id) if one.reviewer == person.name)
    seen = {review.slide_id for review in own if review.reading or review.verdict}
    return lambda slide_id: slide_id not in seen


def is_hidden(request: Request, model: Model, slide: Slide) -> bool:
    return blinded(context_of(request).study, person_of(request), model, slide.id)(slide.id)


def require_seen(request: Request, model: Model, slide: Slide) -> None:
    if is_hidden(request, model, slide):
        raise HTTPException(403, "In blind mode, give your own reading of this slide first.")
