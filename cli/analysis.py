"""Commands that compute: features and prototypes."""

from functools import partial
from typing import Annotated, Any

from typer import Argument, Option

from cli import options, recipes
from cli.batch import chosen_slides, connected, for_each, results_of, working
from cli.output import finish, say, show
from core.results.palette import prototype_name
from core.study.slides import Slide
from core.study.study import Study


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


@recipes.with_options
def extract(
    names: options.SlideNames = None,
    *,
    asked: dict[str, Any],
    exact: Annotated[bool, Option("--exact", help="Plain float32 on any device.")] = False,
    cluster: options.ClusterAddress = None,
    study_folder: options.StudyFolder = options.STUDY,
    models_folder: options.ModelsFolder = options.MODELS,
    as_json: options.AsJson = False,
) -> None:
    """Compute and store the features of slides. A stopped run carries on where it was."""
    from core.pipeline.cluster_jobs import extraction

    study, failures = Study(study_folder), list[str]()
    slides = chosen_slides(study, names, failures)
    with connected(cluster) as client, working(study, models_folder) as (engine, progress):
        recipe = recipes.chosen_recipe(engine, **asked, progress=progress)
        job = partial(extraction, recipe=recipe, exact=exact)
        result = results_of(job, slides, engine, client, progress)

        def one(slide: Slide) -> dict[str, Any]:
            row = {"name": slide.name, **result(slide)}
            for warning in row.pop("warnings"):
                say(f"{slide.name}: {warning}")
            return row

        rows = for_each(slides, one, progress, failures)
    headings = ["Name", "Patches", "Encoded now", "Unreadable", "Precision", "Features"]
    show(rows, as_json, headings, (list(row.values()) for row in rows))
    finish(failures)


@recipes.with_options
def discover(
    name: Annotated[str, Argument(metavar="MODEL", help="A name for the new model.")],
    names: options.SlideNames = None,
    *,
    asked: dict[str, Any],
    prototypes: options.PrototypeCount = None,
    sample: Annotated[
        int | None,
        Option(min=20, max=100_000, help="Patches to learn from. Default: about a minute's work."),
    ] = None,
    seed: options.Seed = 0,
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
    with working(study, models_folder) as (engine, progress):
        recipe = recipes.chosen_recipe(engine, **asked, progress=progress)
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
