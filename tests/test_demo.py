from core.demo.cohort import cohort
from core.pipeline import demo

SMALL = [
    case for side in (True, False) for case in [c for c in cohort()[1:] if c.positive == side][:6]
]


def test_the_demo_is_built_once_by_the_real_pipeline(run, study, encoder, monkeypatch):
    monkeypatch.setattr(demo, "cohort", lambda: SMALL)
    arguments = ("demo", "--prepare", "--encoder", encoder, "--study", study.folder)
    run(*arguments)
    stored = {path: path.stat().st_mtime_ns for path in study.folder.glob("*/**/*.*")}
    assert len([path for path in stored if path.suffix == ".safetensors"]) == 3 * 12

    run(*arguments)
    assert {path: path.stat().st_mtime_ns for path in study.folder.glob("*/**/*.*")} == stored
    assert study.setting("model") == "synthetic-demo@2"
    calls = [slide["call"] for slide in run("predict", "synthetic-demo", "--json").json]
    assert set(calls) >= {"Positive", "Negative"}


def test_the_demo_keeps_out_of_a_real_study(run, study, add, banded_slide):
    add(banded_slide)
    assert "holds a real study" in run("demo", "--prepare", "--study", study.folder, status=1).err
