import os
import shutil
import threading
from pathlib import Path

from core.study.people import Role
from core.study.study import DATABASE, Study
from tests.serving import PASSWORD, until


def test_a_backup_taken_during_writes_restores(run, study, tmp_path):
    study.users.add("Ann", Role.editor, PASSWORD)
    session, stop = study.users.sign_in("Ann", PASSWORD), threading.Event()

    def write():
        number = 0
        while not stop.wait(0.001):
            with study.database.transaction():
                study.database.run("INSERT INTO views (title, query) VALUES ('', ?)", "x" * 5000)
                study.set("count", number := number + 1)

    (writer := threading.Thread(target=write)).start()
    copies = []
    try:
        for turn in range(4):
            floor = 30 + (copies[-1][1] if copies else 0)
            saved = until(lambda n=floor: (count := study.setting("count") or 0) > n and count)
            copies.append((run("backup", tmp_path / f"out/{turn}.db", "--json").json, saved))
    finally:
        stop.set()
        writer.join()

    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        f"{n}.db" for n in range(4)
    ]
    for turn, (copy, saved) in enumerate(copies):
        assert os.name == "nt" or Path(copy["path"]).stat().st_mode & 0o077 == 0
        (folder := tmp_path / f"restored-{turn}").mkdir()
        shutil.copy(copy["path"], folder / DATABASE)
        restored = Study(folder)
        assert len(restored.database.run("SELECT id FROM views")) == restored.setting("count")
        assert restored.setting("count") >= saved
        assert restored.database.run("PRAGMA journal_mode")[0][0] == "wal"
    assert restored.users.signed_in(session) is None
    assert restored.users.sign_in("Ann", PASSWORD)


def test_a_backup_replaces_nothing_and_invents_nothing(run, study, tmp_path):
    dated = Path(run("backup", f"{tmp_path}/new/", "--json").json["path"])
    assert (dated.parent.name, dated.suffix) == ("new", ".sqlite")
    dated.write_text("precious")
    assert "replaces nothing" in run("backup", dated, status=1).err
    assert dated.read_text() == "precious"

    typo = tmp_path / "typo"
    assert "holds no study" in run("backup", dated.parent, "--study", typo, status=1).err
    typo.mkdir()
    (typo / DATABASE).write_text("This is no database. " * 100)
    assert "was not copied" in run("backup", dated.parent, "--study", typo, status=1).err
    assert list(dated.parent.iterdir()) == [dated]
