import json

import numpy as np
import pytest

from core.errors import MorphoscopeError
from core.files import digest
from core.results.findings import Findings, Table, read_findings, save_findings, stored_findings
from core.results.findings_files import write_findings
from core.study.people import Role
from tests.clinic import NAME, call_back, opened
from tests.serving import BEARER


def test_numbers_survive_and_words_stay_inert(study, tmp_path):
    rows = [["=1+1", np.int64(3), np.float32(0.5)], ["<i>", None, float("nan")]]
    tables = [Table("Same", ["a", "b", "c"], rows)] * 3
    saved = save_findings(study, Findings(digest(1), "comparison", "<u>", [], tables))
    assert saved.tables[0].rows == [["=1+1", 3, 0.5], ["<i>", None, None]]
    assert len(write_findings(saved, tmp_path / "out.csv")) == 3
    assert "'=1+1,3,0.5" in (tmp_path / "out.csv").read_text("utf-8")
    [page] = write_findings(saved, tmp_path / "out.HTML")
    body = page.read_text("utf-8").partition("<script>")[0]
    assert "&lt;i&gt;" in body
    assert "<u>" not in body


def test_damaged_and_newer_files_are_refused(study):
    save_findings(study, Findings(digest(1), "comparison", "Title", [], []))
    [path] = (study.folder / "findings").iterdir()
    stored = json.loads(path.read_text())
    cases = {"{": "damaged", "[]": "damaged", json.dumps(stored | {"format": 2}): "newer"}
    for text, complaint in cases.items():
        path.write_text(text)
        with pytest.raises(MorphoscopeError, match=complaint):
            read_findings(study, digest(1))
    with pytest.raises(MorphoscopeError, match="no such result"):
        read_findings(study, "../study")


def shown(clinic, client):
    [findings] = stored_findings(clinic.study)
    request = {"evaluation-request.data": {"findings": findings}}
    files = (f"/api/findings/{findings}{end}" for end in (".json", "/tables/2.csv"))
    page = call_back(clinic, client, "evaluation-request.data", request)
    return [page, *(client.get(file).text for file in files)]


def test_blind_mode_and_presenting_keep_cases_back(tmp_path, tmp_path_factory, encoder):
    with opened(tmp_path / "own", tmp_path_factory, encoder) as clinic:
        editor, mislabelled = clinic.client(Role.editor), clinic.study.slides.find(f"{NAME}-3").id
        assert all(NAME in text and mislabelled in text for text in shown(clinic, editor))
        editor.post("/api/blind", json={"blind": True})
        assert not any(NAME in text or mislabelled in text for text in shown(clinic, editor))
    with opened(tmp_path / "shown", tmp_path_factory, encoder, presenting=True) as clinic:
        texts = shown(clinic, clinic.client(**BEARER))
        assert all(mislabelled in text and NAME not in text for text in texts)
