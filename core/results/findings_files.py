"""Findings as files: a CSV for each table, the JSON document, or one HTML page."""

import re
from pathlib import Path

from core.errors import MorphoscopeError
from core.files import publishing
from core.results.findings import Findings, Table, cell_text, findings_json
from core.results.tables import spreadsheet

TEMPLATE = Path(__file__).parents[2] / "assets" / "templates" / "findings.html"
SUFFIXES = (".csv", ".json", ".html")
# By default, plotly offers a button that sends the figure's data to its makers.
PLOT_CONFIG = {"displayModeBar": False, "showSendToCloud": False, "responsive": True}


def all_tables(findings: Findings) -> list[Table]:
    """Its own, and then one of its cases if it has any."""
    headings = ["Name", "Slide ids", "Label", "Call", "Probability", "Correct", "Unfamiliar"]
    rows = [
        [c.name, " ".join(c.slides), c.label, c.call, c.probability, c.correct, c.unfamiliar]
        for c in findings.cases
    ]
    return [*findings.tables, *([Table("Cases", headings, rows)] if rows else [])]


def table_csv(table: Table) -> bytes:
    return spreadsheet(table.headings, table.rows)


def findings_html(findings: Findings) -> bytes:
    """It carries plotly's script and loads nothing. It is made to be sent on, so lists no case."""
    from jinja2 import Environment, StrictUndefined
    from plotly.offline import get_plotlyjs

    environment = Environment(autoescape=True, undefined=StrictUndefined)
    environment.filters["cell"] = cell_text
    template = environment.from_string(TEMPLATE.read_text("utf-8"))
    return template.render(findings=findings, plotly=get_plotlyjs(), config=PLOT_CONFIG).encode()


def check_output(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES or path.is_dir():
        raise MorphoscopeError(f"{path} must be a file that ends in {', '.join(SUFFIXES)}.")


def write_findings(findings: Findings, path: Path) -> list[Path]:
    """By its extension. `a.csv` gets the main table, and each other one goes in `a-TITLE.csv`."""
    check_output(path)
    if path.suffix.lower() == ".csv":
        main, *others = all_tables(findings)
        files = {path: table_csv(main)}
        for table in others:
            stem = "-".join([path.stem, *re.findall(r"\w+", table.title.lower()[:60])])
            while path.with_stem(stem) in files:
                stem += "+"
            files[path.with_stem(stem)] = table_csv(table)
    else:
        files = {
            path: (findings_json if path.suffix.lower() == ".json" else findings_html)(findings)
        }
    for file, content in files.items():
        with publishing(file) as draft:
            draft.write_bytes(content)
    return list(files)
