"""Showing and writing the result of an experiment."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Option

from cli.output import say, show
from core.errors import MorphoscopeError
from core.study.study import Study

if TYPE_CHECKING:
    from core.results.findings import Findings


def _checked(paths: list[Path] | None) -> list[Path] | None:
    from core.results.findings_files import check_output

    try:
        for path in paths or ():
            check_output(path)
    except MorphoscopeError as error:
        raise BadParameter(str(error)) from None
    return paths


Outputs = Annotated[
    list[Path] | None,
    Option(
        "-o",
        "--output",
        metavar="FILE",
        callback=_checked,
        help="Also write the result to a .csv, .json or .html file. May be repeated.",
    ),
]
"""A wrong extension is refused before any work is done."""


def present(
    study: Study, findings: "Findings", outputs: Sequence[Path] | None, as_json: bool
) -> None:
    """Prints saved findings (with `--json`, their summary), and writes them to each file."""
    from core.results.findings import cell_text, with_names
    from core.results.findings_files import write_findings

    for line in (
        findings.title,
        *(f"{k}: {v}" for k, v in findings.facts.items()),
        *findings.notes,
    ):
        say(line)
    if as_json:
        show(findings.summary, True, (), ())
    for table in () if as_json else findings.tables:
        say(f"\n{table.title}. {table.note}".rstrip())
        show(None, False, table.headings, (list(map(cell_text, row)) for row in table.rows))
    for path in outputs or ():
        for written in write_findings(with_names(study, findings), path):
            say(f"Wrote {written}.")
