"""How a matched section's stain agrees with a model's maps."""

from dataclasses import asdict

from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from core.ihc.concordance import StainFile, relate
from core.ihc.scoring import keep_scoring, parse_scoring, scoring_of
from core.results.maps import MapFiles
from core.study.people import Role
from viewer.routes.blinding import require_seen
from viewer.routes.guarded import Guarded, body_of
from viewer.routes.lookup import context_of, fresh_bytes, fresh_json, model_of, pair_of, slide_of

_UNMEASURED = "This section's stain is not measured yet. Open it beside its H&E."


class _Scoring(BaseModel):
    chromogen: str
    threshold: float


def _file(request: Request) -> StainFile:
    slide, model = slide_of(request), model_of(request)
    require_seen(request, model, slide)
    return StainFile(context_of(request).study, model, *pair_of(request))


def watch(request: Request) -> Response:
    """Has the stain measured while somebody is looking. The job is null once it is."""
    study, file = context_of(request).study, _file(request)
    if file.alignment is None:
        raise HTTPException(409, "This section is not aligned yet. Open it beside its H&E.")
    job = None if file.read() else study.jobs.watch(file.request, None).to_json()
    return fresh_json({"job": job, "scoring": asdict(scoring_of(study, pair_of(request)[1]))})


def stain(request: Request) -> Response:
    file = _file(request)
    if not file.read():
        raise HTTPException(404, _UNMEASURED)
    return fresh_bytes(file.path.read_bytes())


def figures(request: Request) -> Response:
    study, measured = context_of(request).study, _file(request).read()
    slide_map = MapFiles(study, model_of(request), slide_of(request)).read_finished()
    if not (measured and slide_map):
        raise HTTPException(404, _UNMEASURED)
    asked = asdict(scoring_of(study, pair_of(request)[1])) | dict(request.query_params)
    scoring = parse_scoring(asked["chromogen"], asked["threshold"])
    return fresh_json(asdict(relate(slide_map, measured, scoring)))


def keep(request: Request) -> Response:
    scoring = parse_scoring(**body_of(request, _Scoring).model_dump())
    keep_scoring(context_of(request).study, pair_of(request)[1], scoring)
    return fresh_json(asdict(scoring))


_PAIR = "/api/slides/{slide}/concordance/{section}"
ROUTES = [
    Guarded(_PAIR, figures, Role.viewer),
    Guarded(f"{_PAIR}/watch", watch, Role.viewer, "POST"),
    Guarded(f"{_PAIR}/stain", stain, Role.viewer),
    Guarded(f"{_PAIR}/scoring", keep, Role.editor, "PUT"),
]
