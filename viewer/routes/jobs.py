"""The study's state, and starting and stopping work."""

from dataclasses import asdict

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from core.encoders.registry import ENCODERS
from core.results.maps import prepare_worklist
from core.results.models import Model
from core.results.naming import named_prototypes
from core.study import jobs as queue
from core.study.people import Role
from core.study.reviews import is_blind
from core.study.study import Study
from viewer.discretion import refusal
from viewer.routes.guarded import Guarded, person_of
from viewer.routes.lookup import context_of, fresh_json, model_of


def _training_json(training: dict) -> dict[str, object]:
    shown = ("target", "positive", "negative", "unit", "counts", "heads", "threshold", "scales")
    evaluation = {key: training["evaluation"][key] for key in ("auc", "auc_interval")}
    return {key: training[key] for key in shown} | evaluation


def _model_json(study: Study, model: Model) -> dict[str, object]:
    spec = ENCODERS.get(model.recipe.encoder)
    return {
        "id": model.id,
        "reference": model.reference,
        "name": model.name,
        "revision": model.revision,
        "encoder": spec.title if spec else model.recipe.encoder_title,
        "patch_um": model.recipe.patch_um,
        "synthetic": model.card.get("synthetic", False),
        "imported": model.recipe.imported,
        "training": model.training and _training_json(model.training),
        "prototype_set": model.prototype_set,
        "prototypes": [asdict(named) for named in named_prototypes(study, model)],
    }


def status(request: Request) -> Response:
    context = context_of(request)
    study = context.study
    person = person_of(request)
    models, damaged = context.models.all()
    return fresh_json(
        {
            "models": [_model_json(study, model) for model in models],
            "me": {"name": person.name, "role": person.role.name, "blind": is_blind(study, person)},
            "presenting": context.presenting,
            "accounts": study.users.exist(),
            "damaged_models": damaged if person.role == Role.owner else [],
            "study_model": study.setting("model"),
            "synthetic": bool(study.setting("synthetic")),
            "jobs": [job.to_json() for job in study.jobs.of_study()],
            "slides_waiting": study.jobs.slides_waiting(),
            "adding": context.adding.report,
            "changes": study.database.changes(),
        }
    )


def _job_id(request: Request) -> int:
    if request.path_params["job"] >= 2**63:
        raise HTTPException(404, "There is no such job.")
    return request.path_params["job"]


def leave(request: Request) -> Response:
    context_of(request).study.jobs.leave(_job_id(request))
    return fresh_json({})


def steer(request: Request) -> Response:
    jobs, job_id, person = context_of(request).study.jobs, _job_id(request), person_of(request)
    actions = {act.__name__: act for act in (jobs.cancel, jobs.resume, jobs.dismiss)}
    action = actions.get(request.path_params["action"])
    if action is None:
        raise HTTPException(404, "A job can be told to cancel, resume, leave or dismiss.")
    # The study's jobs download encoders and read server folders, unless they say otherwise.
    owners = [job.id for job in jobs.of_study() if job.request.arguments.get("download", True)]
    if action == jobs.resume and job_id in owners and person.role < Role.owner:
        raise HTTPException(403, refusal(person, Role.owner))
    action(job_id)
    return fresh_json({})


def preparation(request: Request) -> Response:
    study = context_of(request).study
    if request.method == "POST":
        prepare_worklist(study, model_of(request))
    else:
        study.jobs.stop_preparing()
    return fresh_json({})


def download(request: Request) -> Response:
    model = model_of(request)
    wanted = queue.Request("download", {"model": str(model.folder)}, model_id=model.id)
    return fresh_json(context_of(request).study.jobs.submit(wanted)[0].to_json())


ROUTES = [
    Guarded("/api/status", status, Role.viewer),
    Guarded("/api/jobs/{job:int}/leave", leave, Role.viewer, "POST"),
    Guarded("/api/jobs/{job:int}/{action}", steer, Role.editor, "POST"),
    Guarded("/api/preparation", preparation, Role.editor, "POST", "DELETE"),
    Guarded("/api/download", download, Role.owner, "POST"),
]
