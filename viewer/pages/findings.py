"""A stored evaluation or comparison, as the Models page shows it."""

from dash import html

from core.results.findings import Findings, Gallery, Table, cell_text
from core.study.reviews import is_blind
from core.study.study import Study
from viewer.pages.cards import BLIND, card, error_lists, fact_list, plot_card, viewer_link
from viewer.pages.dialog import asking
from viewer.routes.findings import findings_for

PATCH_ON_SCREEN_PX = 260


def findings_view(study: Study, findings_id: str) -> list[object]:
    findings = findings_for(study, asking(), findings_id)
    address = f"api/findings/{findings_id}"
    tables = [_table(one, f"{address}/tables/{n}.csv") for n, one in enumerate(findings.tables)]
    cards = [card("What was done", fact_list(findings.facts))] if findings.facts else []
    if findings.cases:
        everyone = _download("All cases, CSV", f"{address}/tables/{len(tables)}.csv")
        errors = error_lists(findings.cases, findings.summary["positive"], findings.model)
        cards.append(card(["Errors", everyone], errors))
    elif findings.model and is_blind(study, asking()):
        cards.append(card("Errors", html.P(BLIND, className="quiet")))
    plots = [plot_card(plot) for plot in findings.plots]
    galleries = [_gallery(findings, gallery) for gallery in findings.galleries]
    files = [_download(kind.upper(), f"{address}.{kind}", "button") for kind in ("html", "json")]
    date = html.Span(f" {findings.created[:10]}", className="quiet")
    return [
        html.Div([html.H1([findings.title, date]), *files], className="findings-title"),
        *(html.P(note, className="note") for note in findings.notes),
        html.Div([*tables[:1], *cards, *plots, *galleries, *tables[1:]], className="cards"),
    ]


def _download(label: str, address: str, kind: str = "") -> html.A:
    # Dash leaves out an empty attribute, and the server's name for the file comes first anyway.
    return html.A(label, href=address, download="result", className=kind)


def _table(table: Table, address: str) -> html.Section:
    head = html.Thead(html.Tr([html.Th(heading) for heading in table.headings]))
    rows = [html.Tr([html.Td(cell_text(value)) for value in row]) for row in table.rows]
    return card(
        [table.title, _download("CSV", address)],
        html.Div(html.Table([head, html.Tbody(rows)]), className="figures", tabIndex=0),
        table.note and html.P(table.note, className="quiet"),
        wide=True,
    )


def _gallery(findings: Findings, gallery: Gallery) -> html.Section:
    links = []
    for number, patch in enumerate(gallery.patches, start=1):
        x, y, side = patch.x, patch.y, patch.side_px
        view = f"{x + side / 2}_{y + side / 2}_{PATCH_ON_SCREEN_PX / side:.4g}_0"
        picture = html.Img(src=f"data:image/jpeg;base64,{patch.jpeg}", alt=f"Patch {number}")
        address = viewer_link(patch.slide, findings.model, view=view, mark=f"{x}_{y}")
        links.append(html.A([picture, html.Small(patch.caption)], href=address))
    return card(gallery.title, html.Div(links, className="top-patches"), wide=True)
