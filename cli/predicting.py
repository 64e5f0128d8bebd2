"""The command that applies a model to slides."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from cli import options
from cli.batch import chosen_slides, connected, for_each, results_of, working
from cli.output import finish, say, show
from core.progress import Progress
from core.recipe import Recipe
from core.study.slides import Slide
from core.study.study import Study

if TYPE_CHECKING:
    from core.pipeline.engine import Engine
    from core.results.models import Model

_CALL_FIELDS = ("probability", "logit", "baseline", "threshold", "unfamiliar")


def predict(
    name: options.ModelName,
    names: options.SlideNames = None,
    cluster: options.ClusterAddress = None,
    encoder: Annotated[
        str | None,
        Option(
            help="Needed once if the model's encoder is not a listed one: its Hugging Face id, "
            "or the path of its files."
        ),
    ] = None,
    study_folder: options.StudyFolder = options.STUDY,
    models_folder: options.ModelsFolder = options.MODELS,
    as_json: options.AsJson = False,
) -> None:
    """Apply a model: each slide's call, and each prototype's share and evidence."""
    from core.pipeline.cluster_jobs import prediction
    from core.results.models import Models
    from core.results.naming import named_prototypes
    from core.results.palette import prototype_name

    model = Models(models_folder).find(name)
    study, failures = Study(study_folder), list[str]()
    titles = [prototype.name for prototype in named_prototypes(study, model)]
    slides = chosen_slides(study, names, failures)
    with connected(cluster) as client, working(study, models_folder) as (engine, progress):
        if encoder:
            engine.allow(model.recipe, encoder, progress)
        if client:
            _download_for_workers(engine, model.recipe, slides, progress)
        summary = results_of(partial(prediction, model=model), slides, engine, client, progress)

        def one(slide: Slide) -> dict[str, Any]:
            return _row(study, model, slide, summary(slide), titles)

        rows = for_each(slides, one, progress, failures)
        pooled = patient_calls(engine, model, (row["patient"] for row in rows), progress)
    for row in rows:
        if call := pooled.get(row["patient"]):
            row["patient_call"] = {**_call_fields(model, call), "slides": call["slides"]}
    for warning, count in Counter(warning for row in rows for warning in row["warnings"]).items():
        first = next(row["name"] for row in rows if warning in row["warnings"])
        say(f"{first}{f' and {count - 1:,} more' if count > 1 else ''}: {warning}")
    calls = ["Probability", "Call", "Patient's call", "Trained on"] if model.training else []
    shares = [
        f"P{i + 1}" if title == prototype_name(i) else title for i, title in enumerate(titles)
    ]
    show(rows, as_json, ["Name", "Patches", *calls, *shares], map(_cells, rows))
    finish(failures)


def _download_for_workers(
    engine: "Engine", recipe: Recipe, slides: Sequence[Slide], progress: Progress
) -> None:
    from core.encoders.weights import is_downloaded
    from core.features.store import find_features
    from core.study.encoders import known_source, remember

    study = engine.study
    if source := known_source(study, recipe):
        # Workers see the study, but not what this user has named in another.
        remember(study, recipe, source)
    if recipe.imported or (source and is_downloaded(source, recipe.revision)):
        return
    if any(slide.can_give(recipe) and not find_features(study, slide, recipe) for slide in slides):
        engine.weights(recipe, progress)


def _row(
    study: Study, model: "Model", slide: Slide, summary: dict[str, Any], titles: list[str]
) -> dict[str, Any]:
    from core.results.patients import training_record

    call = summary["call"] or {}
    evidence = call.get("evidence") or [None] * len(model.shares)
    record = training_record(study, model, study.slides.with_siblings(slide))
    return {
        "name": slide.name,
        "id": slide.id,
        "patient": slide.patient,
        "patches": summary["patches"],
        **_call_fields(model, call),
        "prototypes": [
            {"name": title, "share": share, "evidence": part}
            for title, share, part in zip(titles, summary["shares"], evidence, strict=True)
        ],
        "patient_call": None,
        "in_training": record is not None,
        "held_out_probability": ((record or {}).get("held_out") or {}).get("probability"),
        "warnings": summary["warnings"],
    }


def _call_fields(model: "Model", call: dict[str, Any]) -> dict[str, Any]:
    return {
        **{key: call.get(key) for key in _CALL_FIELDS},
        "call": model.class_name(call.get("positive")),
    }


def patient_calls(
    engine: "Engine", model: "Model", patients: Iterable[str | None], progress: Progress
) -> dict[str, dict[str, Any]]:
    """Where that needs no slide encoded that was not asked for."""
    from core.features.store import find_features
    from core.pipeline.analyse import analyse_patient
    from core.results.patients import pooled_patients

    study, wanted = engine.study, set(patients)
    return {
        patient: analyse_patient(engine, slides, model, progress=progress)
        for patient, slides in pooled_patients(model, study.slides.all()).items()
        if patient in wanted and all(find_features(study, one, model.recipe) for one in slides)
    }


def _cells(row: dict[str, Any]) -> list[object]:
    def words(call: dict[str, Any]) -> str:
        return call["call"] or "none: unlike the training data"

    cells, pooled = [row["name"], row["patches"]], row["patient_call"]
    if row["probability"] is not None:
        patient = pooled and f"{words(pooled)} ({pooled['probability']:.2f})"
        cells += [f"{row['probability']:.2f}", words(row), patient, row["in_training"]]
    return [*cells, *(f"{prototype['share']:.0%}" for prototype in row["prototypes"])]
