"""The command that writes a model's results to a file."""

import csv
import io
from contextlib import closing
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option

from cli import options
from cli.batch import chosen_slides, for_each, working
from cli.output import TerminalProgress, finish, say, show
from cli.predicting import patient_calls
from cli.slides import current_slide, current_study
from core.errors import MorphoscopeError
from core.files import publishing
from core.ihc.scoring import Chromogen, keep_scoring, scoring_of
from core.progress import Progress
from core.study.pairs import sections_of
from core.study.slides import Slide

if TYPE_CHECKING:
    from core.pipeline.engine import Engine
    from core.results.models import Model


class Format(StrEnum):
    csv = "csv"
    geojson = "geojson"
    report = "report"
    results = "results"


_EXTENSIONS = {
    ".csv": Format.csv,
    ".geojson": Format.geojson,
    ".json": Format.geojson,
    ".html": Format.report,
    ".htm": Format.report,
}


def export(
    name: options.ModelName,
    output: Annotated[Path, Option("--output", "-o", dir_okay=False, help="The file to write.")],
    slide_name: Annotated[
        str | None, Argument(metavar="SLIDE", help="A slide's name or id; none for results.")
    ] = None,
    kind: Annotated[
        Format | None,
        Option(
            "--format",
            help="csv has a row per patch, geojson is for QuPath, report is a printable page, and "
            "results has a row per slide and reviewer. Default: by the file's extension.",
        ),
    ] = None,
    chromogen: Annotated[
        Chromogen | None,
        Option(
            case_sensitive=False,
            help="Record the chromogen of the slide's IHC sections. Default: as recorded, or DAB.",
        ),
    ] = None,
    study_folder: options.StudyFolder = options.STUDY,
    models_folder: options.ModelsFolder = options.MODELS,
    as_json: options.AsJson = False,
) -> None:
    """Write a model's results on one slide, or on the whole study, to a file."""
    from core.results.models import Models

    kind = _chosen_format(kind, output, slide_name)
    model, study, failures = (
        Models(models_folder).find(name),
        current_study(study_folder),
        list[str](),
    )
    slide = current_slide(study, slide_name) if slide_name else None
    if chromogen:
        if not (slide and (sections := sections_of(study, slide))):
            raise BadParameter("--chromogen needs a SLIDE whose patient has an IHC section.")
        for section in sections:
            keep_scoring(study, section, replace(scoring_of(study, section), chromogen=chromogen))
    with working(study, models_folder) as (engine, progress):
        if slide:
            content = _slide_file(engine, model, slide, kind, progress, failures)
        else:
            content = _study_file(engine, model, progress, failures)
    with publishing(output) as draft:
        draft.write_bytes(content)
    rows = None
    if kind in (Format.csv, Format.results):
        rows = sum(1 for _ in csv.reader(io.StringIO(content.decode(), newline=""))) - 1
    written = {"path": str(output), "format": kind, "rows": rows}
    show(written, as_json, ["File", "Format", "Rows"], [list(written.values())])
    finish(failures)


def _chosen_format(given: Format | None, output: Path, slide_name: str | None) -> Format:
    kind = given or _EXTENSIONS.get(output.suffix.lower())
    if kind is None:
        raise BadParameter(f"End {output.name} in .csv, .geojson or .html, or give --format.")
    if kind == Format.csv and not (given or slide_name):
        return Format.results
    if kind == Format.results and slide_name:
        raise BadParameter("The results format covers the whole study. Leave out SLIDE.")
    if kind != Format.results and not slide_name:
        raise BadParameter(f"The {kind} format is of one slide. Name it after MODEL.")
    return kind


def _slide_file(
    engine: "Engine",
    model: "Model",
    slide: Slide,
    kind: Format,
    progress: Progress,
    failures: list[str],
) -> bytes:
    from core.pipeline.analyse import analyse

    slide_map = analyse(engine, slide, model, progress=progress)
    if kind != Format.geojson and slide_map.summary["side_px"]:
        _measure_sections(engine, model, slide, progress, failures)
    if kind == Format.csv:
        from core.ihc.concordance import matched_sections
        from core.results.export import patch_table

        return patch_table(slide_map, matched_sections(engine.study, model, slide))
    if kind == Format.geojson:
        from core.results.geojson import slide_geojson

        return slide_geojson(engine.study, slide, model, slide_map)
    from core.results.report import case_report
    from core.slides.cache import usual_folder
    from core.slides.display import Display

    patient_calls(engine, model, [slide.patient], progress)
    with closing(Display(engine.decoders, usual_folder())) as display:
        return case_report(engine.study, display, engine.decoders, model, slide, slide_map)


def _measure_sections(
    engine: "Engine", model: "Model", he: Slide, progress: Progress, failures: list[str]
) -> None:
    for section in sections_of(engine.study, he):
        from core.pipeline.concordance import measure
        from core.pipeline.register import register

        try:
            if register(engine, he, section, progress=progress).verdict.usable:
                measure(engine, model, he, section, progress=progress)
            else:
                say(f"{section.name}: its alignment is unreliable, so it gives no figures.")
        except MorphoscopeError as error:
            failures.append(str(error))


def _study_file(
    engine: "Engine", model: "Model", progress: TerminalProgress, failures: list[str]
) -> bytes:
    from core.pipeline.analyse import analyse
    from core.results.cohort_table import cohort_table
    from core.results.maps import finished_summaries

    study = engine.study
    slides, finished = chosen_slides(study, None, failures), finished_summaries(study, model)
    missing = [slide for slide in slides if slide.result_key not in finished]

    def one(slide: Slide) -> dict[str, Any]:
        return analyse(engine, slide, model, progress=progress).summary

    for_each(missing, one, progress, failures)
    finished = finished_summaries(study, model)
    patients = (slide.patient for slide in slides if slide.result_key in finished)
    patient_calls(engine, model, patients, progress)
    return cohort_table(study, model)
