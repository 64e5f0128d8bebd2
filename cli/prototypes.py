"""The command that lists and exports a model's prototypes."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Option

from cli import options
from cli.output import say, show
from core.files import publishing
from core.study.study import Study

if TYPE_CHECKING:
    from core.results.models import Model


def prototypes(
    name: options.ModelName,
    output: Annotated[
        Path | None,
        Option("--output", "-o", dir_okay=False, help="A table (.csv) or an atlas (.html)."),
    ] = None,
    examples: Annotated[
        bool | None,
        Option(help="Put pictures of typical patches into the model's folder, or take them out."),
    ] = None,
    study_folder: options.StudyFolder = options.STUDY,
    models_folder: options.ModelsFolder = options.MODELS,
    as_json: options.AsJson = False,
) -> None:
    """List a model's prototypes with their names and descriptions, or export them."""
    suffix = output.suffix.lower() if output else None
    if suffix not in (None, ".csv", ".html"):
        raise BadParameter("Name a file that ends in .csv or .html.", param_hint="--output")
    from core.results import travelling
    from core.results.atlas import atlas, prototype_rows, table
    from core.results.models import Models
    from core.results.naming import one_line

    model, study = Models(models_folder).find(name), Study(study_folder)
    if travelling.is_unusable(model):
        copy = model.folder / travelling.DESCRIPTIONS
        say(f"{copy} is damaged, not of these prototypes, or from a newer Morphoscope.")
    rows = prototype_rows(study, model)
    pictures = _pictures(study, model) if examples or suffix == ".html" else []
    if examples:
        travelling.write_examples(model, pictures)
        say(f"{model.folder} now holds {sum(map(len, pictures))} pictures of patches.")
    elif examples is False:
        travelling.remove_examples(model)
    if output:
        with publishing(output) as draft:
            draft.write_bytes(
                table(model, rows)
                if suffix == ".csv"
                else atlas(model, rows, pictures, travelling.read_examples(model))
            )
        say(f"Wrote {output}.")
    cells = (
        [
            *(row["number"], row["name"], f"{row['share']:.0%}"),
            None if row["share_d"] is None else f"{row['share_d']:+.2f}",
            *(row["artefact"], one_line(row["description"])),
        ]
        for row in rows
    )
    show(rows, as_json, ["", "Name", "Share", "Cohen's d", "Artefact", "Description"], cells)


def _pictures(study: Study, model: "Model") -> list[list[bytes]]:
    from core.results.atlas import typical_pictures
    from core.results.gallery import sample_of
    from core.slides.cache import usual_folder
    from core.slides.decoders import Decoders
    from core.slides.display import Display

    with Decoders(2) as decoders, closing(Display(decoders, usual_folder())) as display:
        return typical_pictures(display, model, sample_of(study, model))
