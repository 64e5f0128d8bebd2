"""Finer heatmaps, against one plain pass, the slide's own patches, and planted markers."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import shapely
import timm
import torch
from safetensors.torch import save_file
from scipy.special import logit
from torchvision.transforms.functional import gaussian_blur

from core.demo.svs import write_svs
from core.encoders.dense import dense_encoder
from core.encoders.weights import fetch
from core.errors import MorphoscopeError
from core.evaluation.cohort import Question
from core.geometry import Box
from core.heads.blend import Blend
from core.heads.dense import CellScorer
from core.heads.fitting import fit_classifier
from core.heads.screen import Screen
from core.heads.settings import TrainingSettings
from core.labels.join import join_table
from core.patches.macenko import normalise
from core.pipeline.analyse import analyse
from core.pipeline.engine import Engine
from core.pipeline.fine import STAGE, refine
from core.pipeline.fine_reading import read_mosaic
from core.pipeline.loading import load
from core.pipeline.train import train
from core.pipeline.worker import Worker
from core.progress import Progress
from core.prototypes.discovery import find_prototypes
from core.prototypes.settings import DiscoverySettings
from core.recipe import MACENKO
from core.results import fine, overview
from core.results.fine import DENSE, OVERLAPPING, FineFile
from core.results.maps import MapFiles
from core.results.models import Models
from core.slides.pixels import read_patches
from core.study.intake import add_paths
from core.study.people import Role
from core.study.study import Study
from tests import planted
from tests.clinic import opened
from tests.cohorts import bags_of, patients
from tests.test_annotations import draw

EVERYWHERE = Box(0, 0, 10**6, 10**6)
SLIM = {"channels": (4, 4, 4, 4), "stem_type": "deep", "stem_width": 2, "zero_init_last": False}


def write_network(folder, architecture="resnet50", **arguments):
    """Random weights, with kernels made symmetric so that a response is centred on its cause."""
    torch.manual_seed(0)
    network = timm.create_model(architecture, num_classes=0, **arguments)
    for weight in (one.data for one in network.parameters() if one.ndim == 4):
        weight.copy_((weight + weight.flip(2) + weight.flip(3) + weight.flip(2, 3)) / 2)
    config = {"architecture": architecture, "model_args": arguments, "num_classes": 0}
    config["pretrained_cfg"] = {"mean": [0.5] * 3, "std": [0.25] * 3}
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    save_file(network.state_dict(), folder / "model.safetensors")
    return network.eval()


@pytest.fixture(scope="module")
def trained(tmp_path_factory, encoder):
    """By method, a model for which the third kind of tissue is positive; and the CNN."""
    root = tmp_path_factory.mktemp("fine")
    network, table = write_network(root / "cnn", **SLIM), ["slide_id,marker"]
    (root / "scans").mkdir()
    for number in range(12):
        kinds = np.pad([[0, 0], [0, 2 * (number % 2)]], 1, constant_values=planted.GLASS)
        planted.write_slide(root / "scans" / f"s{number}.svs", kinds, seed=number)
        table.append(f"s{number},{'Pos' if number % 2 else 'Neg'}")
    with Engine(Study(root / "study"), download=False, readers=0) as engine:
        add_paths(engine.study, engine.decoders, [root / "scans"])
        join_table(engine.study, "labels.csv", "\n".join(table).encode())
        found = {"network": network}
        for method, name in (DENSE, str(root / "cnn")), (OVERLAPPING, encoder):
            settings = TrainingSettings("linear", folds=3, prototypes=2)
            how = (Question("marker", "Pos"), engine.recipe(name), settings)
            found[method] = train(engine, Models(root / "models"), method.name, *how).model
    return found


def as_grid(found, name, side):
    """[rows, columns] of cells from the slide's corner; NaN where there is none."""
    cells, places = found.method.cells, found.arrays["xy"] // side
    columns, rows = places.max(axis=0) + 1
    grid = np.full((rows, cells, columns, cells), np.nan)
    grid[places[:, 1], :, places[:, 0]] = found.arrays[name]
    return grid.reshape(rows * cells, columns * cells)


def test_blocks_equal_one_pass_that_projects_and_then_blurs(engine, add, trained, tmp_path):
    kinds = np.random.default_rng(0).integers(3, size=(3, 7))
    slide = add(planted.write_slide(tmp_path / "a.svs", np.pad(kinds, 2, constant_values=-1)))
    model = trained[DENSE]
    refine(engine, slide, model, Box(900, 700, 901, 701))
    found = refine(engine, slide, model, EVERYWHERE)
    assert (found.method, len(found.arrays["xy"])) == (DENSE, kinds.size)

    xy = 224 * np.stack(np.meshgrid(range(11), range(7)), -1).reshape(-1, 2)
    patches = read_patches(slide.info, xy, 224, 224)[0].reshape(7, 11, 224, 224, 3)
    image = torch.tensor(np.hstack(np.hstack(patches))[16:, 16:]).permute(2, 0, 1)[None]
    classifier = load(model, "cpu")[1]
    with torch.no_grad():
        features = trained["network"].forward_features((image / 255 - 0.5) / 0.25)[0]
    projected = classifier.linear.patch_logits(features.permute(1, 2, 0))
    blurred = gaussian_blur(projected[None], [15, 15])[0].numpy()
    whole = classifier.blend.logit({"linear": blurred}) - classifier.blend.baseline
    blockwise = kinds.size * as_grid(found, "evidence", 224)[14:, 14:]
    # The tissue's mask has rounded corners.
    assert np.isnan(blockwise).sum() <= 4
    assert np.nanmax(np.abs(blockwise - whole[14:35, 14:63])) < 1e-5 * np.ptp(whole)


@pytest.mark.parametrize("method", [DENSE, OVERLAPPING], ids=["dense", "overlapping"])
@pytest.mark.parametrize(("mpp", "side"), [(0.5, 224), (0.37, 303)])
def test_a_marker_lands_in_its_cell(engine, add, trained, tmp_path, method, mpp, side):
    cell, grids = side / method.cells, []
    column, row = 2 * method.cells + 2, 2 * method.cells
    left, top = (round((at + 0.5) * cell - side / 2) for at in (column, row))
    rgb = planted.picture(np.pad(np.zeros((3, 3), int), 1, constant_values=-1), side=side)
    marked = rgb.copy()
    marked[top : top + side, left : left + side] = planted.picture(np.array([[2]]), side=side)
    for name, pixels in ("plain", rgb), ("marked", marked):
        write_svs(tmp_path / f"{name}.svs", pixels, mpp=mpp)
        found = refine(engine, add(tmp_path / f"{name}.svs"), trained[method], EVERYWHERE)
        grids.append(as_grid(found, "evidence", side))
    gain = np.nan_to_num(grids[1] - grids[0])
    peak = (gain - gain.max() / 2).clip(0)
    centre = (np.indices(peak.shape) * peak).sum((1, 2)) / peak.sum()
    assert found.method == method
    assert centre == pytest.approx((row, column), abs=0.25)


def test_the_middle_of_overlapping_cells_is_the_patch_itself(engine, add, trained, banded_slide):
    slide, model = add(banded_slide), trained[OVERLAPPING]
    coarse = analyse(engine, slide, model).arrays
    found = refine(engine, slide, model, Box(1300, 300, 1800, 400)).arrays
    assert sorted(found["xy"].tolist()) == [[x, 224] for x in (1120, 1344, 1568, 1792)]
    rows = [coarse["xy"].tolist().index(corner) for corner in found["xy"].tolist()]
    for name in ("evidence", "prediction"):
        assert found[name][:, 1, 1] == pytest.approx(coarse[name][rows], abs=1e-4)


def test_every_head_scores_a_cell_as_it_does_the_same_patch():
    features, positive = patients(12, shift=1.5)
    settings = DiscoverySettings(prototypes=3)
    prototypes = find_prototypes(np.concatenate(features[:4]), settings).prototypes
    groups, heads = [np.arange(len(positive))], {"linear": 0.5, "attention": 0.7, "prototype": 0.3}
    fitted = fit_classifier(bags_of(features), positive, groups, prototypes, TrainingSettings())
    centres, rows = dict.fromkeys(heads, 0.2), features[0]
    for weights in [heads, *({head: share} for head, share in heads.items())]:
        for screen in (None, Screen(prototypes, np.array([1]))):
            classifier = replace(fitted, blend=Blend(weights, centres, 0.4, 0.5), screen=screen)
            patches = classifier.patches(rows)
            explained, values = classifier.explain(patches), CellScorer(classifier, patches).values
            counts = ~np.isnan(explained.prediction)
            assert counts.all() == (screen is None)
            for name in ("attention", "evidence", "prediction"):
                expected = np.where(counts, getattr(explained, name), np.nan)
                np.testing.assert_allclose(values(rows[::3])[name], expected[::3], 1e-3, 1e-7)


def test_cells_keep_to_tissue_and_out_of_excluded_regions(engine, study, add, trained, tmp_path):
    rgb = planted.picture(planted.bands(2, 2))
    rgb[:, 224 : 224 + 96] = 243
    write_svs(tmp_path / "a.svs", rgb, mpp=0.5)
    slide = add(tmp_path / "a.svs")
    draw(study, slide, shapely.box(448, 384, 700, 700), effect="exclude")
    found = refine(engine, study.slides.get(slide.id), trained[DENSE], EVERYWHERE)
    expected = np.zeros((21, 21), bool)
    expected[7:, 10:], expected[12:, 14:] = True, False
    wrong = np.argwhere(np.isfinite(as_grid(found, "prediction", 224)) != expected)
    assert set(map(tuple, wrong.tolist())) <= {(7, 10), (7, 20), (20, 10)}, (
        "Only corners are rounded"
    )


def test_stopping_keeps_blocks_and_the_call_never_changes(engine, study, add, trained, tmp_path):
    slide = add(planted.write_slide(tmp_path / "a.svs", planted.bands(1, 6)))
    model = trained[DENSE]
    analyse(engine, slide, model)
    file, files = FineFile(study, model, slide), MapFiles(study, model, slide)

    def stored():
        return files.read_bytes(), list(map(tuple, study.database.run("SELECT * FROM results")))

    class Impatient(Progress):
        def update(self, stage, done=0, total=0):
            if stage == STAGE and done > 0.7 * total:
                raise InterruptedError

    before = stored()
    with pytest.raises(InterruptedError):
        refine(engine, slide, model, EVERYWHERE, progress=Impatient())
    assert len(file.read().arrays["xy"]) == 3
    whole = refine(engine, slide, model, EVERYWHERE).arrays
    assert len(np.unique(whole["xy"], axis=0)) == len(whole["xy"]) == 6
    assert stored() == before

    [path] = study.folder.rglob("*.fine")
    path.write_bytes(path.read_bytes()[:200])
    again = refine(engine, slide, model, EVERYWHERE).arrays
    np.testing.assert_allclose(logit(again["prediction"]), logit(whole["prediction"]), atol=1e-3)


def test_a_macenko_recipe_has_each_patch_normalised_as_in_training(add, banded_slide, trained):
    info, recipe = add(banded_slide).info, replace(trained[DENSE].recipe, colour=MACENKO)
    mosaic = read_mosaic(info, np.array([224, 224]), np.array([3, 2]), 224, recipe)
    [plain] = read_patches(info, np.array([[672, 448]]), 224, 224)[0]
    assert (mosaic[224:, 448:] == normalise(plain)).all()
    assert (mosaic[224:, 448:] != plain).any()


@pytest.mark.parametrize("architecture", ["resnet101", "seresnet50"])
def test_a_network_that_sees_past_the_halo_is_not_run_densely(tmp_path, architecture):
    write_network(tmp_path / "cnn", architecture, **SLIM)
    assert dense_encoder(fetch(str(tmp_path / "cnn"), download=False), "cpu") is None


def test_a_model_without_heatmaps_is_refused(engine, add, banded_slide, model):
    with pytest.raises(MorphoscopeError, match="Train it first"):
        refine(engine, add(banded_slide), model, EVERYWHERE)


def test_a_viewer_has_cells_made_and_a_blind_reader_has_not(
    tmp_path, tmp_path_factory, encoder, monkeypatch
):
    with (
        opened(tmp_path, tmp_path_factory, encoder) as clinic,
        Engine(clinic.study, download=False, readers=0) as engine,
    ):
        path = f"/api/slides/{clinic.study.slides.all()[3].id}/fine"
        view = f"{path}/view?model=marker&region=0,0,600,400"
        viewer, editor, worker = *map(clinic.client, (Role.viewer, Role.editor)), Worker(engine)
        assert viewer.get(view).json()["missing"] == 2
        viewer.post(f"/api/jobs/{viewer.post(view).json()['job']['id']}/leave")
        assert not worker.run_next()

        viewer.post(view)
        with monkeypatch.context() as patch:
            patch.setattr(fine, "MAX_PATCHES", 1)
            assert worker.run_next()
            assert "Zoom in" in viewer.post(view).json()["error"]
        assert viewer.post(view).json()["job"]["state"] == "failed"
        assert viewer.post(view).json()["job"]["state"] == "queued"
        assert worker.run_next()
        assert viewer.post(view).json()["job"] is None
        offer = viewer.get(f"{path}/view?model=marker").json()
        assert (offer["patches"], offer["missing"], offer["seconds"] > 0) == (6, 4, True)

        assert editor.post("/api/blind", json={"blind": True}).status_code == 200
        answers = editor.get(f"{path}?model=marker"), editor.get(view), editor.post(view)
        assert [answer.status_code for answer in answers] == [403] * 3


def test_reports_and_the_viewer_share_their_colours():
    script = (Path(__file__).parents[1] / "assets/app/viewer/heat.mjs").read_text("utf-8")
    for layer, stops in ("evidence", overview.EVIDENCE_STOPS), ("ihc", overview.STAIN_STOPS):
        ramp = re.search(rf"  {layer}: {{.*?ramp\((.*?)\)", script, re.DOTALL)[1]
        assert json.loads(f"[{ramp}]") == list(stops)
