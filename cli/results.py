"""Commands that apply a model, and write its results."""

from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from cli import options
from cli.batch import chosen_slides, for_each, working
from cli.output import finish, say, show
from core.progress import Progress
from core.study.slides import Slide
from core.study.study import Study

if TYPE_CHECKING:
    from core.pipeline.engine import Engine
    from core.results.models import Model

_CALL_FIELDS = ("probability", "logit", "baseline", "threshold", "unfamiliar")


class Format(StrEnum):
    csv = "csv"


def predict(
    name: options.ModelName,
    names: options.SlideNames = None,
    study_folder: options.StudyFolder = options.STUDY,
    models_folder: options.ModelsFolder = options.MODELS,
    as_json: options.AsJson = False,
) -> None:
    """Apply a model: each slide's call, and each prototype's share and evidence."""
    from core.pipeline.analyse import analyse
    from core.results.models import Models

    model = Models(models_folder).find(name)
    study, failures = Study(study_folder), list[str]()
    slides = chosen_slides(study, names, failures)
    with working(study) as (engine, progress):

        def one(slide: Slide) -> dict[str, Any]:
            return _row(
                study, model, slide, analyse(engine, slide, model, progress=progress).summary
            )

        rows = for_each(slides, one, progress, failures)
        _add_patient_calls(engine, model, rows, progress)
    for warning, count in Counter(warning for row in rows for warning in row["warnings"]).items():
        first = next(row["name"] for row in rows if warning in row["warnings"])
        say(f"{first}{f' and {count - 1:,} more' if count > 1 else ''}: {warning}")
    calls = ["Probability", "Call", "Patient's call", "Trained on"] if model.training else []
    shares = [f"P{index + 1}" for index in range(len(model.shares))]
    show(rows, as_json, ["Name", "Patches", *calls, *shares], map(_cells, rows))
    finish(failures)


def _row(study: Study, model: "Model", slide: Slide, summary: dict[str, Any]) -> dict[str, Any]:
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
            {"share": share, "evidence": part}
            for share, part in zip(summary["shares"], evidence, strict=True)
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


def _add_patient_calls(
    engine: "Engine", model: "Model", rows: list[dict[str, Any]], progress: Progress
) -> None:
    """Where that needs no slide encoded that was not asked for."""
    from core.features.store import find_features
    from core.pipeline.analyse import analyse_patient
    from core.results.patients import pooled_patients

    patients = pooled_patients(model, engine.study.slides.all())
    for row in rows:
        slides = patients.get(row["patient"], [])
        if slides and all(find_features(engine.study, slide, model.recipe) for slide in slides):
            call = analyse_patient(engine, slides, model, progress=progress)
            row["patient_call"] = {**_call_fields(model, call), "slides": call["slides"]}


def _cells(row: dict[str, Any]) -> list[object]:
    def words(call: dict[str, Any]) -> str:
        return call["call"] or "none: unlike the training data"

    cells, pooled = [row["name"], row["patches"]], row["patient_call"]
    if row["probability"] is not None:
        patient = pooled and f"{words(pooled)} ({pooled['probability']:.2f})"
        cells += [f"{row['probability']:.2f}", words(row), patient, row["in_training"]]
    return [*cells, *(f"{prototype['share']:.0%}" for prototype in row["prototypes"])]


def export(
    name: options.ModelName,
    slide_name: Annotated[str, Argument(metavar="SLIDE", help="A slide's name or id.")],
    output: Annotated[Path, Option("--output", "-o", dir_okay=False, help="The file to write.")],
    kind: Annotated[Format, Option("--format", help="csv has a row per patch.")] = Format.csv,
    study_folder: options.StudyFolder = options.STUDY,
    models_folder: options.ModelsFolder = options.MODELS,
    as_json: options.AsJson = False,
) -> None:
    """Write a model's results on one slide to a file."""
    from core.pipeline.analyse import analyse
    from core.results.export import write_patch_table
    from core.results.models import Models

    model, study = Models(models_folder).find(name), Study(study_folder)
    slide = study.slides.find(slide_name)
    with working(study) as (engine, progress):
        slide_map = analyse(engine, slide, model, progress=progress)
    written = {"path": str(output), "format": kind, "rows": write_patch_table(slide_map, output)}
    show(written, as_json, ["File", "Format", "Rows"], [list(written.values())])
