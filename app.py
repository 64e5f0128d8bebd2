"""Morphoscope's command line: `python app.py …` and `morphoscope …` are the same thing."""

import io
import os
import sys

import typer

from cli import (
    analysis,
    annotations,
    backup,
    compare,
    evaluate,
    importing,
    labels,
    predicting,
    prototypes,
    register,
    results,
    serving,
    slides,
    training,
    users,
)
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
    slides.remove,
    labels.labels,
    analysis.encoders,
    analysis.extract,
    importing.import_features,
    analysis.discover,
    training.train,
    evaluate.evaluate,
    compare.compare,
    predicting.predict,
    results.export,
    prototypes.prototypes,
    register.register,
    annotations.import_annotations,
    backup.backup,
):
    app.command()(command)
app.add_typer(users.commands, name="users")


def main() -> None:
    # Apple's GPUs lack some operations in older torch, which reads this as it is imported.
    os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")
    # Threads that spin gain little on an idle machine, and are 3 times slower on a busy one.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A pipe on Windows cannot spell every slide's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except (MorphoscopeError, OSError) as error:
        complain(str(error))
        sys.exit(1)


if __name__ == "__main__":
    main()
