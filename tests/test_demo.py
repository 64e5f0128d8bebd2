import numpy as np

from core.demo.cohort import MPP, case_layout, cohort
from core.demo.layout import CELL_PX, GLASS
from core.demo.section import to_section
from core.evaluation.cohort import Question, gather
from core.ihc.transform import read_registration
from core.pipeline import demo
from core.study.pairs import sections_of

SMALL = [
    case for side in (True, False) for case in [c for c in cohort()[1:] if c.positive == side][:6]
]


def test_the_demo_is_built_once_by_the_real_pipeline(run, study, encoder, monkeypatch):
    monkeypatch.setattr(demo, "cohort", lambda: SMALL)
    mirrored = demo.sectioned(SMALL)[-1]
    monkeypatch.setattr(demo, "sectioned", lambda cases: [mirrored])
    arguments = ("demo", "--prepare", "--encoder", encoder, "--study", study.folder)
    run(*arguments)
    stored = {path: path.stat().st_mtime_ns for path in study.folder.glob("*/**/*.*")}
    assert len([path for path in stored if path.suffix == ".safetensors"]) == 3 * 12 + 1

    run(*arguments)
    assert {path: path.stat().st_mtime_ns for path in study.folder.glob("*/**/*.*")} == stored
    assert study.setting("model") == "synthetic-demo@2"
    predicted = run("predict", "synthetic-demo", "--json").json
    assert {slide["call"] for slide in predicted} >= {"Positive", "Negative"}

    he = study.slides.find(mirrored.name)
    [section] = sections_of(study, he)
    assert (section.name, section.stain) == (f"{he.name}-marker", "Synthetic marker")
    xy = CELL_PX * (np.argwhere(case_layout(mirrored) != GLASS)[:, ::-1] + 0.5)
    missed = read_registration(study, he, section).to_ihc(xy) - to_section(mirrored, xy)
    assert MPP * np.hypot(*missed.T).max() < 50

    names = sorted(case.name for case in SMALL)
    members = gather(study, Question(demo.TARGET, "Positive")).members
    assert sorted(slide.name for member in members for slide in member.slides) == names
    assert sorted(slide["name"] for slide in predicted) == names
    assert "of 12 slides" in run("discover", "again", "--encoder", encoder, "--sample", 300).err


def test_the_resection_and_a_biopsy_of_each_class_get_sections():
    chosen = demo.sectioned(cohort())
    assert [(case.shares is None, case.positive) for case in chosen] == [
        (True, True),
        (False, True),
        (False, False),
    ]


def test_the_demo_keeps_out_of_a_real_study(run, study, add, banded_slide):
    add(banded_slide)
    assert "holds a real study" in run("demo", "--prepare", "--study", study.folder, status=1).err
