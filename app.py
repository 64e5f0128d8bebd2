"""Morphoscope's command line: `python app.py …` and `morphoscope …` are the same thing."""

import sys

import typer

from cli import analysis, importing, labels, serving, slides
from cli.output import complain
from core.errors import MorphoscopeError

app = typer.Typer(
    help="View whole-slide images and map the tissue patterns that they are made of. "
    "For research use, not diagnosis.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

for command in (
    serving.demo,
    serving.serve,
    slides.add,
    slides.slides,
    labels.labels,
    analysis.encoders,
    analysis.extract,
    importing.import_features,
    analysis.discover,
    analysis.predict,
    analysis.export,
):
    app.command()(command)


def main() -> None:
    try:
        app()
    except (MorphoscopeError, OSError) as error:
        complain(str(error))
        sys.exit(1)


if __name__ == "__main__":
    main()
