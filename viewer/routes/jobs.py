"""The study's state, and starting and stopping work."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from core.encoders.registry import ENCODERS
from core.results.maps import prepare_worklist
from core.results.models import Model
from core.results.palette import prototype_colour, prototype_name
from core.study import jobs as queue
from viewer.routes.lookup import context_of, fresh_json, model_of


def _training_json(training: dict) -> dict[str, object]:
    shown = ("target", "positive", "negative", "unit", "counts", "heads", "threshold", "scales")
    evaluation = {key: training["evaluation"][key] for key in ("auc", "auc_interval")}
    return {key: training[key] for key in shown} | evaluation


def _model_json(model: Model) -> dict[str, object]:
    spec = ENCODERS.get(model.recipe.encoder)
    return {
        "id": model.id,
        "reference": model.reference,
        "name": model.name,
        "revision": model.revision,
        "encoder": spec.title if spec else model.recipe.encoder,
        "patch_um": model.recipe.patch_um,
        "synthetic": model.card.get("synthetic", False),
        "imported": model.recipe.imported,
        "training": model.training and _training_json(model.training),
        "prototypes": [
            {"name": prototype_name(index), "colour": prototype_colour(index)}
            for index in range(len(model.shares))
        ],
    }


def status(request: Request) -> Response:
    context = context_of(request)
    study = context.study
    models, damaged = context.models.all()
    return fresh_json(
        {
            "models": [_model_json(model) for model in models],
            "damaged_models": damaged,
            "study_model": study.setting("model"),
            "synthetic": bool(study.setting("synthetic")),
            "jobs": [job.to_json() for job in study.jobs.of_study()],
            "slides_waiting": study.jobs.slides_waiting(),
            "adding": context.adding.report,
            "changes": study.database.changes(),
        }
    )


def steer(request: Request) -> Response:
    jobs = context_of(request).study.jobs
    actions = {act.__name__: act for act in (jobs.cancel, jobs.resume, jobs.leave, jobs.dismiss)}
    action = actions.get(request.path_params["action"])
    if action is None or request.path_params["job"] >= 2**63:
        raise HTTPException(404, "A job can be told to cancel, resume, leave or dismiss.")
    action(request.path_params["job"])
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
    Route("/api/status", status),
    Route("/api/jobs/{job:int}/{action}", steer, methods=["POST"]),
    Route("/api/preparation", preparation, methods=["POST", "DELETE"]),
    Route("/api/download", download, methods=["POST"]),
]
