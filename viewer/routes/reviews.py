"""Reviews of a model's calls, and blind mode."""

from dataclasses import asdict

from pydantic import BaseModel, ConfigDict, Field
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from core.results.audience import Audience
from core.results.maps import MapFiles
from core.results.models import Model
from core.study.people import Role
from core.study.reviews import MAX_COMMENT, Reading, Verdict, amend_review, reviews_of, set_blind
from core.study.slides import Slide
from viewer.context import Context
from viewer.routes.blinding import is_hidden, require_seen
from viewer.routes.guarded import Guarded, body_of, person_of
from viewer.routes.lookup import context_of, fresh_json, model_of, slide_of


class _Amendment(BaseModel):
    """Only what is given changes."""

    model_config = ConfigDict(extra="forbid")
    reading: Reading = "indeterminate"
    verdict: Verdict | None = None
    comment: str = Field("", max_length=MAX_COMMENT)


class _Blind(BaseModel):
    blind: bool


def reviews(request: Request) -> Response:
    context, slide, model = context_of(request), slide_of(request), model_of(request)
    found, me = reviews_of(context.study, model.id, slide.id), person_of(request).name
    found = Audience(public=context.presenting).reviews(found)
    hidden = is_hidden(request, model, slide)
    others = [] if hidden else [asdict(one) for one in found if one.reviewer != me]
    mine = next((asdict(one) for one in found if one.reviewer == me), None)
    earlier = None if hidden or context.presenting else _earlier(context, model, slide, me)
    return fresh_json({"mine": mine, "others": others, "earlier": earlier})


def _earlier(context: Context, model: Model, slide: Slide, reviewer: str) -> dict | None:
    """Their verdict and comment for the latest earlier revision that has either."""
    for one in context.models.all()[0]:
        if one.name == model.name and one.revision < model.revision and one.id != model.id:
            for review in reviews_of(context.study, one.id, slide.id):
                if review.reviewer == reviewer and (review.verdict or review.comment):
                    return asdict(review) | {"revision": one.revision}
    return None


def amend(request: Request) -> Response:
    study, slide, model = context_of(request).study, slide_of(request), model_of(request)
    changes = body_of(request, _Amendment).model_dump(exclude_unset=True)
    if "reading" in changes and not is_hidden(request, model, slide):
        raise HTTPException(409, "A reading is given in blind mode, before the call is seen.")
    if changes.get("verdict"):
        require_seen(request, model, slide)
        finished = MapFiles(study, model, slide).read_finished()
        if finished is None:
            raise HTTPException(
                409, "This slide is still being analysed. Review it once it is done."
            )
        probability = (finished.summary["call"] or {}).get("probability")
        changes |= {"result_key": slide.result_key, "probability": probability}
    return fresh_json(asdict(amend_review(study, model.id, slide.id, person_of(request), changes)))


def blind(request: Request) -> Response:
    set_blind(context_of(request).study, person_of(request), body_of(request, _Blind).blind)
    return fresh_json({})


ROUTES = [
    Guarded("/api/slides/{slide}/reviews", reviews, Role.viewer),
    Guarded("/api/slides/{slide}/reviews", amend, Role.editor, "POST"),
    Guarded("/api/blind", blind, Role.editor, "POST"),
]
