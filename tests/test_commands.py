import csv
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from core.study.stains import stain_in_name, tidy_stain
from tests import planted

ROOT = Path(__file__).parents[1]


def test_from_a_folder_to_a_table_of_patches(run, tmp_path, encoder, banded_slide):
    [added] = run("add", banded_slide.parent, "--patient", "007", "--json").json
    assert run("slides", "--json").json == [added]
    assert {key: added[key] for key in ("name", "width", "height", "mpp", "patient", "stain")} == {
        "name": "banded",
        "width": 11 * 224,
        "height": 8 * 224,
        "mpp": 0.5,
        "patient": "007",
        "stain": None,
    }
    [extracted] = run("extract", "--encoder", encoder, "--json").json
    with h5py.File(extracted["path"]) as file:
        assert len(file["features"]) == len(file["coords"]) == extracted["encoded"] == 54
    assert run("extract", added["id"], "--json").json[0]["encoded"] == 0

    found = run("discover", "mine", "--prototypes", 3, "--json").json
    assert (found["prototypes"], found["shares"]) == (3, pytest.approx([1 / 3] * 3))
    [predicted] = run("predict", "mine", "--json").json
    assert [part["share"] for part in predicted["prototypes"]] == pytest.approx([1 / 3] * 3)

    run("export", "mine", "banded", "--format", "csv", "-o", tmp_path / "out.csv")
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    truth = planted.kind_at(planted.bands(), np.array([(int(r["x"]), int(r["y"])) for r in rows]))
    assert adjusted_rand_score(truth, [row["prototype"] for row in rows]) == 1


def test_bad_files_fail_alone_and_a_pixel_size_is_asked_for(run, tmp_path, models, banded_slide):
    folder = tmp_path / "my slides" / "標本"
    folder.mkdir(parents=True)
    shutil.copy(banded_slide, folder / "[red]good.svs")
    (folder / "cut.svs").write_bytes(banded_slide.read_bytes()[:3000])
    unscaled = planted.write_slide(folder / "unscaled.svs", planted.bands(2, 3), mpp=None)
    planted.write_slide(folder / "blank.svs", np.full((4, 4), planted.GLASS))

    added = run("add", folder.parent, "--json", status=1)
    assert [slide["name"] for slide in added.json] == ["[red]good", "blank", "unscaled"]
    assert "cut.svs" in added.err
    assert "[red]good" in run("slides").out
    predicted = run("predict", "bands", "--json", status=1)
    assert [slide["name"] for slide in predicted.json] == ["[red]good"]
    assert "No tissue was found on blank" in predicted.err
    assert "unscaled has no believable pixel size" in predicted.err

    [typed] = run("add", unscaled, "--mpp", 0.5, "--json").json
    assert (typed["mpp"], typed["mpp_origin"]) == (0.5, "typed")
    assert run("predict", "bands", "unscaled", "nobody", "--json", status=1).json[0]["patches"] == 6


def test_copies_are_separate_slides_and_a_shared_name_asks_for_an_id(
    run, tmp_path, models, banded_slide
):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        shutil.copy(banded_slide, tmp_path / folder)
    one, other = run("add", tmp_path / "a", tmp_path / "b", "--json").json
    assert one["id"] != other["id"]
    assert other["id"] in run("predict", "bands", "banded", status=1).err


def test_other_stains_are_left_out(run, tmp_path, models, banded_slide):
    run("add", banded_slide, "--stain", "h & e")
    run("add", planted.write_slide(tmp_path / "ihc.svs", planted.bands(2, 3)), "--stain", "GFAP")
    assert [slide["name"] for slide in run("predict", "bands", "--json").json] == ["banded"]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["add", "x.svs", "--mpp", "353"], 2, "usable"),
        (["add", "nowhere.svs"], 1, "nowhere.svs"),
        (["predict", "nothing"], 1, "no model named nothing"),
        (["extract"], 1, "no H&E slides"),
        (["discover", "m", "--prototypes", "1"], 2, "--prototypes"),
        (["serve", "--host", "0.0.0.0"], 1, "has no accounts"),
    ],
)
def test_mistakes_are_explained(run, arguments, status, message):
    assert message in run(*arguments, status=status).err


def test_the_demo_keeps_out_of_a_real_study(run, tmp_path, banded_slide):
    run("add", banded_slide)
    assert "real study" in run("demo", "--prepare", "--study", tmp_path / "study", status=1).err


@pytest.mark.parametrize("text", ["HE", "h&e", "H & E", "H+E", "H/E", "Haematoxylin and Eosin"])
def test_he_has_one_spelling(text):
    assert tidy_stain(text) == "H&E"


@pytest.mark.parametrize(
    ("name", "stain"),
    [
        ("case7_Ki-67", "Ki-67"),
        ("A1 ER", "ER"),
        ("liver_HE", None),
        ("pancreas", None),
        ("ER12_HE", None),
    ],
)
def test_a_name_may_hint_at_a_stain(name, stain):
    assert stain_in_name(name) == stain


@pytest.mark.parametrize(
    ("modules", "absent"),
    [
        ("app", "numpy"),
        ("viewer.server, core.pipeline.supervisor", "torch"),
        ("core.pipeline.worker", "dash"),
    ],
)
def test_processes_import_only_what_they_need(modules, absent):
    check = f"import sys, {modules}; assert {absent!r} not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True, cwd=ROOT)
