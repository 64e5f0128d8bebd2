import json

import numpy as np
import pytest
import safetensors.numpy
import shapely
from shapely.geometry import shape

from core.encoders.runtime import Encoder
from core.errors import MorphoscopeError, NoTissue
from core.features.store import find_features
from core.pipeline import regions
from core.pipeline.analyse import analyse, analyse_patient
from core.pipeline.loading import load
from core.pipeline.regions import patches_in_use
from core.pipeline.worker import Worker
from core.results.maps import MapFiles
from tests import planted, slide_files
from tests.cohorts import patients, write_cohort
from tests.planted import SIDE
from tests.test_annotations import amend, draw

TRIANGLE = shapely.Polygon([(0, 0), (1900, 0), (0, 1900)])


def in_triangle(xy):
    return xy.sum(axis=1) + SIDE < 1900


def cells(left, top, right, bottom):
    return shapely.box(*(SIDE * edge for edge in (left, top, right, bottom)))


def places(slide_map):
    return sorted(map(tuple, (slide_map.arrays["xy"] // SIDE).tolist()))


@pytest.fixture
def encoded(monkeypatch):
    """Gives the number of patches encoded since it was last asked."""
    batches, start = [], Encoder.start

    def counting(self, patches):
        batches.append(len(patches))
        return start(self, patches)

    monkeypatch.setattr(Encoder, "start", counting)
    return lambda: sum(batches.pop() for _ in range(len(batches)))


@pytest.fixture
def result(engine, model):
    return lambda slide: analyse(engine, engine.study.slides.get(slide.id), model)


def test_excluding_filters_the_features_and_restoring_gives_the_first_result(
    engine, study, model, slide, result, encoded
):
    first = result(slide)
    assert encoded() == 54
    region = draw(study, slide, TRIANGLE, effect="exclude")
    less, kept = result(slide), ~in_triangle(first.arrays["xy"])
    assert 0 < kept.sum() == less.summary["patches"] < 54
    for name, rows in first.arrays.items():
        assert less.arrays[name] == pytest.approx(rows[kept], abs=1e-5)
    bag = patches_in_use(engine, study.slides.get(slide.id), model.recipe).bag
    assert (bag.first(99) == find_features(study, slide, model.recipe).first(99)[kept]).all()
    assert less.summary["regions"] == {"exclude": [region.geometry], "add": []}

    amend(study, slide, region, effect="none")
    MapFiles(study, model, slide).finished.unlink()
    assert result(slide).summary == first.summary
    assert encoded() == 0


def test_adding_encodes_only_the_new_patches_and_counts_each_once(study, slide, result, encoded):
    tissue = places(result(slide))
    encoded()
    draw(study, slide, cells(-5, 1, 3, 3), effect="add")
    assert places(result(slide)) == sorted([*tissue, (0, 1), (0, 2)])
    assert encoded() == 2
    draw(study, slide, cells(10, 7, 40, 40), effect="add")
    assert result(slide).summary["patches"] == 57
    assert encoded() == 1

    draw(study, slide, cells(0, 2, 1, 4), effect="add")
    draw(study, slide, cells(0, 1, 2, 2), effect="exclude")
    draw(study, slide, cells(90, 90, 99, 99), effect="add")
    assert places(result(slide)) == sorted({*tissue, (0, 2), (0, 3), (10, 7)} - {(1, 1)})


def test_a_slide_with_no_tissue_found_can_be_given_some(study, add, result, encoded, tmp_path):
    blank = add(planted.write_slide(tmp_path / "pale.svs", np.full((4, 4), planted.GLASS)))
    with pytest.raises(NoTissue, match="No tissue"):
        result(blank)
    region = draw(study, blank, shapely.box(230, 230, 260, 260), effect="add")
    with pytest.raises(NoTissue, match="drawn regions"):
        result(blank)
    amend(study, blank, region, geometry=cells(1, 1, 3, 2).__geo_interface__)
    assert places(result(blank)) == [(1, 1), (2, 1)]
    assert encoded() == 2


def test_excluding_everything_or_adding_too_much_is_explained(study, slide, result, monkeypatch):
    region = draw(study, slide, cells(0, 0, 11, 8), effect="exclude")
    with pytest.raises(NoTissue, match="Change its drawn regions"):
        result(slide)
    monkeypatch.setattr(regions, "MAX_ADDED", 33)
    amend(study, slide, region, effect="add")
    with pytest.raises(MorphoscopeError, match="Over 33 patches"):
        result(slide)


def test_excluding_a_damaged_area_ends_its_warning(study, add, result, tmp_path):
    path = planted.write_slide(tmp_path / "damaged.svs")
    slide_files.damage(path, page=0, column=2, row=2)
    damaged = add(path)
    assert result(damaged).summary["unreadable"] > 0
    draw(study, damaged, cells(0, 0, 5, 8), effect="exclude")
    summary = result(damaged).summary
    assert (summary["patches"], summary["unreadable"], summary["warnings"]) == (30, 0, [])


def test_the_page_predict_and_export_agree(client, engine, study, slide, run, tmp_path):
    draw(study, slide, TRIANGLE, effect="exclude")
    draw(study, slide, cells(10, 1, 11, 4), effect="add")
    path = f"/api/slides/{slide.id}"
    client.post(f"{path}/watch?model=bands")
    assert client.get(f"{path}/annotations.geojson?model=bands").status_code == 409
    assert Worker(engine).run_next()
    page = safetensors.numpy.load(client.get(f"{path}/map?model=bands").content)
    counts = np.bincount(page["prototype"])
    assert not in_triangle(page["xy"]).any()
    assert (page["xy"][:, 0] == 10 * SIDE).sum() == 3
    exported = client.get(f"{path}/annotations.geojson?model=bands").json()["features"]
    assert [shape(one["geometry"]).area / SIDE**2 for one in exported[:3]] == counts.tolist()

    for finished in (study.folder / "results").rglob("*.safetensors"):
        finished.unlink()
    [row] = run("predict", "bands", "--json").json
    assert [one["share"] for one in row["prototypes"]] == pytest.approx(counts / counts.sum())
    run("export", "bands", "banded", "-o", tmp_path / "out.csv")
    table = np.genfromtxt(tmp_path / "out.csv", delimiter=",", skip_header=1)
    assert (table[:, :3] == np.c_[page["xy"], page["prototype"]]).all()


def test_training_and_a_patients_call_leave_out_what_was_excluded(
    engine, study, add, models, encoder, run, tmp_path
):
    slides, lines = [], ["slide,patient,marker"]
    for number in range(13):
        positive = number % 2
        # The left half tells the classes apart, and every slide has it excluded.
        kinds = np.pad([[2 * positive, 2 * positive, 1, 1]] * 2, 1, constant_values=planted.GLASS)
        slides.append(add(planted.write_slide(tmp_path / f"s{number}.svs", kinds, seed=number)))
        draw(study, slides[-1], cells(0, 0, 3, 4), effect="exclude")
        lines.append(f"s{number},p{number % 12},{'Pos' if positive else 'Neg'}")
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    run("labels", tmp_path / "labels.csv")
    question = ("--target", "marker", "--positive", "Pos", "--encoder", encoder)
    trained = run("train", "m", *question, "--head", "linear", "--prototypes", 2, "--json").json
    assert trained["auc"] < 0.9

    model, pair = models.find("m"), study.slides.with_siblings(study.slides.get(slides[0].id))
    files = [find_features(study, one, model.recipe) for one in pair]
    naive = [file.first(8)[file.layout().xy[:, 0] >= 3 * SIDE] for file in files]
    classifier = load(model, "cpu")[1]
    expected = classifier.explain(classifier.patches_of(naive)).logit
    assert len(pair) == 2
    assert analyse_patient(engine, pair, model)["logit"] == pytest.approx(expected, abs=1e-5)


def test_regions_on_features_without_places_are_said_to_be_ignored(study, run, tmp_path):
    table = write_cohort(tmp_path / "in", *patients(2))
    run("import-features", table.parent / "features", "--encoder", "made-up")
    run("discover", "m", "--prototypes", 3)
    draw(study, study.slides.find("secret-0-0"), TRIANGLE, effect="exclude")
    [row] = run("predict", "m", "secret-0-0", "--json").json
    assert row["patches"] == 60
    assert "Drawn regions are ignored" in json.dumps(row["warnings"])
