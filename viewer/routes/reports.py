"""Case reports and the study's table of results."""

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from core.results.audience import Audience
from core.results.cohort_table import cohort_table
from core.results.maps import MapFiles
from core.results.models import Model
from core.study.people import Role
from viewer.routes.blinding import blinded, require_seen
from viewer.routes.guarded import Guarded, person_of
from viewer.routes.lookup import context_of, download, model_of, slide_of


def _audience(request: Request, model: Model) -> Audience:
    context = context_of(request)
    return Audience(blinded(context.study, person_of(request), model), context.presenting)


def report(request: Request) -> Response:
    from core.results.report import case_report

    context, slide, model = context_of(request), slide_of(request), model_of(request)
    slide.require_he()
    require_seen(request, model, slide)
    slide_map = MapFiles(context.study, model, slide).read_finished()
    if slide_map is None:
        # In words, since this address is opened in a tab.
        text = f"The analysis of {slide.name} is not finished. Open it in the viewer until it is."
        return PlainTextResponse(text, 409, {"cache-control": "no-store"})
    audience = _audience(request, model)
    page = case_report(
        context.study, context.display, context.decoders, model, slide, slide_map, audience
    )
    response = download(page, f"{slide.name} report.html", "text/html")
    if "save" not in request.query_params:
        disposition = response.headers["content-disposition"]
        response.headers["content-disposition"] = disposition.replace("attachment", "inline", 1)
    return response


def results(request: Request) -> Response:
    model = model_of(request)
    table = cohort_table(context_of(request).study, model, _audience(request, model))
    return download(table, f"{model.name} results.csv", "text/csv")


ROUTES = [
    Guarded("/api/slides/{slide}/report.html", report, Role.viewer),
    Guarded("/api/results.csv", results, Role.viewer),
]
