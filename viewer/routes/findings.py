"""The study's stored evaluations and comparisons, and their downloads."""

from functools import lru_cache

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from core.errors import MorphoscopeError
from core.results.findings import (
    Findings,
    findings_json,
    read_findings,
    stored_findings,
    with_names,
    without_cases,
)
from core.results.findings_files import all_tables, findings_html, table_csv
from core.results.presented import presented_findings
from core.study.people import Person, Role
from core.study.pseudonyms import PseudonymousSlides
from core.study.reviews import is_blind
from core.study.study import Study
from viewer.routes.guarded import Guarded, person_of
from viewer.routes.lookup import context_of, download, fresh_json


def _read(study: Study, findings_id: str) -> Findings:
    findings = read_findings(study, findings_id)
    presenting = isinstance(study.slides, PseudonymousSlides)
    return presented_findings(study, findings) if presenting else findings


def findings_for(study: Study, person: Person, findings_id: str) -> Findings:
    """With only what this person may see."""
    findings = _read(study, findings_id)
    return without_cases(findings) if is_blind(study, person) else with_names(study, findings)


def _asked(request: Request) -> Findings:
    study = context_of(request).study
    return findings_for(study, person_of(request), request.path_params["findings"])


@lru_cache(maxsize=1024)
def _entry(study: Study, findings_id: str, written_ns: int) -> dict[str, str]:
    """Remembered, since the page polls the list."""
    entry = {"id": findings_id, "version": str(written_ns)}
    try:
        findings = _read(study, findings_id)
    except MorphoscopeError:
        return entry | {"kind": "result", "title": "Cannot be read"}
    return entry | {"kind": findings.kind, "title": findings.title}


def listing(request: Request) -> Response:
    study = context_of(request).study
    return fresh_json([_entry(study, *stored) for stored in stored_findings(study).items()])


def as_json(request: Request) -> Response:
    findings = _asked(request)
    return download(findings_json(findings), f"{findings.title}.json", "application/json")


def as_html(request: Request) -> Response:
    findings = _asked(request)
    return download(findings_html(findings), f"{findings.title}.html", "text/html")


def as_csv(request: Request) -> Response:
    findings, index = _asked(request), request.path_params["index"]
    for table in all_tables(findings)[index : index + 1]:
        return download(table_csv(table), f"{findings.title}, {table.title}.csv", "text/csv")
    raise HTTPException(404, "This result has no such table.")


ROUTES = [
    Guarded("/api/findings", listing, Role.viewer),
    Guarded("/api/findings/{findings}.json", as_json, Role.viewer),
    Guarded("/api/findings/{findings}.html", as_html, Role.viewer),
    Guarded("/api/findings/{findings}/tables/{index:int}.csv", as_csv, Role.viewer),
]
