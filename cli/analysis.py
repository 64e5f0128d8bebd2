"""Commands that compute: features, prototypes, and a model's results."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from cli import options
from cli.output import TerminalProgress, finish, say, show
from core.errors import EncoderError, MorphoscopeError
from core.recipe import TissueSettings
from core.results.palette import prototype_name
from core.study.slides import Slide
from core.study.study import Study

if TYPE_CHECKING:
    from core.pipeline.engine import Engine


class Format(StrEnum):
    csv = "csv"


def encoders(as_json: options.AsJson = False) -> None:
    """List the encoders that can be named with --encoder."""
    from core.encoders.registry import ENCODERS
    from core.encoders.weights import is_downloaded

    found = [
        {
            "name": spec.name,
            "download_mb": spec.download_mb,
            "licence": spec.licence,
            "gated": spec.gated,
            "downloaded": is_downloaded(spec.name),
            "summary": spec.summary,
        }
        for spec in ENCODERS.values()
    ]
    rows = (list(row.values()) for row in found)
    show(found, as_json, ["Name", "MB", "Licence", "Gated", "Downloaded", ""], rows)


def extract(
    names: options.SlideNames = None,
    encoder: options.EncoderName = None,
    patch_um: options.PatchMicrons = None,
    keep_pen: options.KeepPen = False,
    skip_holes: options.SkipHoles = False,
    exact: Annotated[bool, Option("--exact", help="Plain float32 on any device.")] = False,
    study_folder: options.StudyFolder = options.STUDY,
    as_json: options.AsJson = False,
) -> None:
    """Compute and store the features of slides. A stopped run carries on where it was."""
    from core.pipeline import extract as step

    study, failures = Study(study_folder), list[str]()
    slides = chosen_slides(study, names, failures)
    with working(study) as (engine, progress):
        tissue = _tissue(keep_pen, skip_holes)
        recipe = engine.recipe(encoder, patch_um=patch_um, tissue=tissue, progress=progress)

        def one(slide: Slide) -> dict[str, Any]:
            done = step.extract(engine, slide, recipe, exact=exact, progress=progress)
            layout = done.features.layout()
            for warning in layout.warnings:
                say(f"{slide.name}: {warning}")
            return {
                "name": slide.name,
                "patches": done.features.count,
                "encoded": done.encoded,
                "unreadable": len(layout.unreadable_xy),
                "path": str(done.features.path),
            }

        rows = for_each(slides, one, progress, failures)
    headings = ["Name", "Patches", "Encoded now", "Unreadable", "Features"]
    show(rows, as_json, headings, (list(row.values()) for row in rows))
    finish(failures)


def discover(
    name: Annotated[str, Argument(metavar="MODEL", help="A name for the new model.")],
    names: options.SlideNames = None,
    encoder: options.EncoderName = None,
    prototypes: Annotated[
        int | None, Option(min=2, max=50, help="How many. Default: found automatically.")
    ] = None,
    sample: Annotated[
        int | None,
        Option(min=20, max=100_000, help="Patches to learn from. Default: about a minute's work."),
    ] = None,
    seed: Annotated[int, Option(min=0, max=2**31)] = 0,
    patch_um: options.PatchMicrons = None,
    keep_pen: options.KeepPen = False,
    skip_holes: options.SkipHoles = False,
    study_folder: options.StudyFolder = options.STUDY,
    models_folder: options.ModelsFolder = options.MODELS,
    as_json: options.AsJson = False,
) -> None:
    """Find the tissue patterns (prototypes) of the H&E slides. No labels are needed."""
    from core.pipeline import discover as step
    from core.prototypes.settings import DiscoverySettings
    from core.results.models import Models, check_name

    check_name(name)
    study, failures = Study(study_folder), list[str]()
    slides = chosen_slides(study, names, failures)
    with working(study) as (engine, progress):
        tissue = _tissue(keep_pen, skip_holes)
        recipe = engine.recipe(encoder, patch_um=patch_um, tissue=tissue, progress=progress)
        settings = DiscoverySettings(prototypes=prototypes, seed=seed)
        arguments = (engine, Models(models_folder), name, slides, recipe, settings)
        found = step.discover(*arguments, size=sample, progress=progress)
    model, facts = found.model, found.model.card["discovery"]
    say(f"Saved {model.reference}, from {facts['patches']:,} patches of {facts['slides']} slides.")
    for warning in facts["warnings"]:
        say(warning)
    show(
        {"model": model.reference, "prototypes": len(model.shares), "shares": model.shares},
        as_json,
        ["", "Share of the sample"],
        ([prototype_name(index), f"{share:.1%}"] for index, share in enumerate(model.shares)),
    )
    finish(failures + found.failures)


def predict(
    name: options.ModelName,
    names: options.SlideNames = None,
    study_folder: options.StudyFolder = options.STUDY,
    models_folder: options.ModelsFolder = options.MODELS,
    as_json: options.AsJson = False,
) -> None:
    """Apply a model: each prototype's share of each slide."""
    from core.pipeline.analyse import analyse
    from core.results.models import Models

    model = Models(models_folder).find(name)
    study, failures = Study(study_folder), list[str]()
    slides = chosen_slides(study, names, failures)
    with working(study) as (engine, progress):

        def one(slide: Slide) -> dict[str, Any]:
            summary = analyse(engine, slide, model, progress=progress).summary
            for warning in summary["warnings"]:
                say(f"{slide.name}: {warning}")
            return {
                "name": slide.name,
                "id": slide.id,
                "patches": summary["patches"],
                "probability": None,
                "logit": None,
                "baseline": None,
                "prototypes": [{"share": s, "evidence": None} for s in summary["shares"]],
                "warnings": summary["warnings"],
            }

        rows = for_each(slides, one, progress, failures)
    show(
        rows,
        as_json,
        ["Name", "Patches", *(f"P{index + 1}" for index in range(len(model.shares)))],
        (
            [row["name"], row["patches"], *(f"{p['share']:.0%}" for p in row["prototypes"])]
            for row in rows
        ),
    )
    finish(failures)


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


@contextmanager
def working(study: Study) -> Iterator[tuple["Engine", TerminalProgress]]:
    from core.pipeline.engine import Engine

    with Engine(study, download=True) as engine, TerminalProgress() as progress:
        yield engine, progress


def chosen_slides(study: Study, names: Sequence[str] | None, failures: list[str]) -> list[Slide]:
    slides = [] if names else [slide for slide in study.slides.all() if slide.is_he]
    for name in dict.fromkeys(names or ()):
        try:
            slides.append(study.slides.find(name))
        except MorphoscopeError as error:
            failures.append(str(error))
    if not slides:
        finish(failures or [f"{study.folder} has no H&E slides. Use `morphoscope add FOLDER`."])
    return slides


def for_each(
    slides: Sequence[Slide],
    work: Callable[[Slide], dict[str, Any]],
    progress: TerminalProgress,
    failures: list[str],
) -> list[dict[str, Any]]:
    """A slide fails alone; an encoder that fails would fail them all, so it ends the run."""
    rows = []
    for place, slide in enumerate(slides, start=1):
        progress.subject = f"{place}/{len(slides)} {slide.name[:30]}"
        try:
            rows.append(work(slide))
        except EncoderError as error:
            failures.append(f"Stopped at {slide.name}. {error}")
            break
        except MorphoscopeError as error:
            failures.append(str(error))
    return rows


def _tissue(keep_pen: bool, skip_holes: bool) -> TissueSettings | None:
    if not (keep_pen or skip_holes):
        return None
    return TissueSettings(drop_pen=not keep_pen, fill_holes=not skip_holes)
