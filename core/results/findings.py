"""The stored result of an experiment: `STUDY/findings/ID.json`.

Build a `Findings` and `save_findings` it; the Models page then lists it. `findings_files` turns it
into CSV, JSON or HTML, and `cli.findings.present` does all that a command needs.

It holds slide ids and never names, so that whoever shows it decides what a reader may see.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from core.errors import MorphoscopeError
from core.files import publishing, require_format, timestamp
from core.study.study import Study

FORMAT = 1
_ID = re.compile(r"[0-9a-f]{20}")


@dataclass(frozen=True, slots=True)
class Table:
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[Any]]
    """Text, numbers, booleans or None. Leave numbers unrounded: `cell_text` rounds for the eye."""
    note: str = ""


@dataclass(frozen=True, slots=True)
class Plot:
    title: str
    figure: dict[str, Any]
    """As `core.results.figures.figure` makes it. Pass people's words through `figures.plain`."""
    height: int = 300


@dataclass(frozen=True, slots=True)
class Case:
    """One scored patient, or one slide in a task per slide."""

    slides: Sequence[str]
    """Their ids."""
    label: str
    call: str
    probability: float
    correct: bool
    unfamiliar: bool = False
    name: str | None = None
    """Set by `with_names`, and never stored."""


@dataclass(frozen=True, slots=True)
class Patch:
    slide: str
    """Its id."""
    x: int
    y: int
    side_px: int
    caption: str
    jpeg: str
    """In base64."""


@dataclass(frozen=True, slots=True)
class Gallery:
    title: str
    patches: Sequence[Patch]


@dataclass(frozen=True, slots=True)
class Findings:
    id: str
    """`core.files.digest` of what was asked, so that asking again replaces the earlier answer."""
    kind: str
    """“evaluation” or “comparison”."""
    title: str
    summary: Any
    """What the command prints with `--json`."""
    tables: Sequence[Table]
    """The main one first."""
    plots: Sequence[Plot] = ()
    notes: Sequence[str] = ()
    """Caveats, shown above the tables. No names of patients or slides, and no paths."""
    facts: dict[str, str] = field(default_factory=dict)
    """What was run on what, such as {"Cohort": "331 patients"}. No names and no paths."""
    model: str | None = None
    """NAME@REVISION of the model that `cases` and `galleries` open in the viewer."""
    cases: Sequence[Case] = ()
    galleries: Sequence[Gallery] = ()
    created: str = field(default_factory=timestamp)
    format: int = FORMAT


_READER = TypeAdapter(Findings)


def findings_json(findings: Findings) -> bytes:
    """NumPy's values become plain ones, and NaN becomes null."""
    return to_json(findings, indent=1, inf_nan_mode="null", fallback=lambda value: value.tolist())


def save_findings(study: Study, findings: Findings) -> Findings:
    """Returns them as they will be read back."""
    with publishing(_path(study, findings.id)) as draft:
        draft.write_bytes(findings_json(findings))
    return read_findings(study, findings.id)


def read_findings(study: Study, findings_id: str) -> Findings:
    path = _path(study, findings_id)
    try:
        stored = from_json(path.read_bytes())
        require_format(path, found=stored["format"], known=FORMAT)
        return _READER.validate_python(stored)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise MorphoscopeError(f"{path} is missing or damaged. Run it again.") from error


def stored_findings(study: Study) -> dict[str, int]:
    """The id of each and when it was written, the newest first."""
    paths = (path for path in (study.folder / "findings").glob("*.json"))
    written = {path.stem: path.stat().st_mtime_ns for path in paths if _ID.fullmatch(path.stem)}
    return dict(sorted(written.items(), key=lambda item: -item[1]))


def remove_findings(study: Study, names: Sequence[str]) -> dict[str, str]:
    """By id or title, and all or none. Returns their titles by id."""
    titles, chosen = {one: _title(study, one) for one in stored_findings(study)}, {}
    for name in names:
        if len(found := [one for one in titles if name in (one, titles[one])]) != 1:
            known = "; ".join(f"{one} ({titles[one]})" for one in found or titles)
            problem = "several results" if found else "no result"
            remedy = f"Give one of these ids: {known}." if known else "It has none."
            raise MorphoscopeError(f"This study has {problem} called “{name}”. {remedy}")
        chosen[found[0]] = titles[found[0]]
    for one in chosen:
        _path(study, one).unlink(missing_ok=True)
    return chosen


def _title(study: Study, findings_id: str) -> str:
    try:
        return read_findings(study, findings_id).title
    except MorphoscopeError:
        return "Cannot be read"


def with_names(study: Study, findings: Findings) -> Findings:
    """Names the cases as `study` does, which is by pseudonym while it is presented."""
    names = {slide.id: slide.patient or slide.name for slide in study.slides.all()}
    cases = [replace(case, name=names.get(case.slides[0])) for case in findings.cases]
    return replace(findings, cases=cases)


def without_cases(findings: Findings) -> Findings:
    """For blind mode: nothing that tells one slide's label or call."""
    return replace(findings, cases=(), galleries=())


def cell_text(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.1e}" if 0 < abs(value) < 0.0005 else f"{value:.3f}"
    if isinstance(value, int):
        return f"{value:,}"
    return "–" if value is None else str(value)


def _path(study: Study, findings_id: str) -> Path:
    if not _ID.fullmatch(findings_id):
        raise MorphoscopeError("This study has no such result. Choose one on the Models page.")
    return study.folder / "findings" / f"{findings_id}.json"
