import io
import shutil
from dataclasses import replace

import cv2
import h5py
import numpy as np
import openslide
import pytest
from PIL import Image

from cli.recipes import Tiling, chosen_recipe
from core.demo.svs import write_svs
from core.errors import MissingScale, MorphoscopeError, NoTissue, SlideError
from core.features.store import find_features
from core.geometry import Box
from core.patches.edges import is_blank
from core.patches.macenko import normalise
from core.patches.prepare import prepare_patches
from core.pipeline.ahead import Ahead
from core.pipeline.extract import ENCODING, extract, plan, sample
from core.progress import Progress
from core.recipe import TissueSettings
from core.slides.display import Display
from tests import planted, slide_files


class Stop(Exception):
    pass


class StopAfter(Progress):
    def __init__(self, patches, visible=None):
        self.patches, self.box = patches, visible

    def update(self, stage, done=0, total=0):
        if stage == ENCODING and done >= self.patches:
            raise Stop

    def visible(self):
        return self.box


def stored(extraction):
    with h5py.File(extraction.features.path) as file:
        return file["coords"][:], file["features"][:]


def naive_features(engine, recipe, path, xy, prepare=np.asarray):
    with openslide.OpenSlide(path) as slide:
        patches = [
            slide.read_region(corner, 0, (224, 224)).convert("RGB") for corner in xy.tolist()
        ]
    return engine.encoder(recipe).encode(np.stack([prepare(np.array(one)) for one in patches]))


def test_features_are_those_of_a_plain_loop_over_the_planted_patches(
    engine, add, model, banded_slide
):
    xy, features = stored(extract(engine, add(banded_slide), model.recipe))
    assert sorted(map(tuple, xy[:, ::-1] // 224)) == list(
        map(tuple, np.argwhere(planted.bands() >= 0))
    )
    assert features == pytest.approx(
        naive_features(engine, model.recipe, banded_slide, xy), abs=1e-4
    )


@pytest.mark.parametrize("cut_bytes", [0, 1, 500])
def test_stopped_work_resumes_and_never_counts_as_finished(
    engine, add, model, banded_slide, cut_bytes
):
    slide = add(banded_slide)
    with pytest.raises(Stop):
        extract(engine, slide, model.recipe, progress=StopAfter(24))
    assert find_features(engine.study, slide, model.recipe) is None
    [journal] = engine.study.folder.glob("features/*.journal")
    journal.write_bytes(journal.read_bytes()[: journal.stat().st_size - cut_bytes])

    done = extract(engine, slide, model.recipe)
    assert done.encoded == (54 - 16 if cut_bytes else 54 - 24)
    xy, features = stored(done)
    assert features == pytest.approx(
        naive_features(engine, model.recipe, banded_slide, xy), abs=1e-4
    )
    assert not journal.exists()
    assert extract(engine, slide, model.recipe).encoded == 0


def test_a_sample_is_the_start_of_the_finished_file_and_is_not_encoded_twice(
    engine, add, model, banded_slide
):
    slide = add(banded_slide)
    first, _ = sample(engine, slide, model.recipe, 20)
    done = extract(engine, slide, model.recipe)
    assert done.encoded == 34
    assert (stored(done)[1][:20] == first).all()


def test_two_jobs_on_one_slide_both_end_well(engine, add, model, banded_slide):
    slide = add(banded_slide)

    class Interloper(Progress):
        def update(self, stage, done=0, total=0):
            if done == 16:
                assert extract(engine, slide, model.recipe).encoded == 38

    assert extract(engine, slide, model.recipe, progress=Interloper()).features.count == 54


def test_the_visible_region_is_encoded_first(engine, add, model, banded_slide):
    seen = []
    with pytest.raises(Stop):
        extract(
            *(engine, add(banded_slide), model.recipe),
            progress=StopAfter(8, Box(224, 224, 3 * 224, 5 * 224)),
            listener=lambda layout, indices, _: seen.extend(layout.xy[indices].tolist()),
        )
    assert sorted(seen) == [[224 * x, 224 * y] for x in (1, 2) for y in (1, 2, 3, 4)]


def test_unwatched_work_reads_neighbours_together_and_gives_the_same_file(
    engine, add, model, banded_slide, monkeypatch
):
    slide, read, submit = add(banded_slide), [], engine.decoders.submit
    watched = extract(engine, slide, model.recipe, listener=lambda *_: None)
    xy, features = stored(watched)
    watched.features.path.unlink()

    def noting(function, *arguments):
        read.extend([arguments[1]] * (function is prepare_patches))
        return submit(function, *arguments)

    monkeypatch.setattr(engine.decoders, "submit", noting)
    again = stored(extract(engine, slide, model.recipe))
    assert (again[0] == xy).all() and again[1] == pytest.approx(features, abs=1e-4)
    run = np.concatenate(read)
    assert np.median(np.abs(np.diff(run, axis=0)).sum(axis=1)) == 224


def test_the_first_batch_is_shown_at_once_and_then_one_is_always_in_flight(
    engine, add, model, banded_slide, monkeypatch
):
    encoder, started, in_flight = engine.encoder(model.recipe), [], []
    start = encoder.start
    monkeypatch.setattr(encoder, "batch_size", 10)
    monkeypatch.setattr(encoder, "start", lambda patches: started.append(1) or start(patches))

    def listener(*_):
        in_flight.append(len(started) - len(in_flight) - 1)

    extract(engine, add(banded_slide), model.recipe, listener=listener)
    assert in_flight == [0, 1, 1, 1, 1, 0]


def test_one_tissue_at_two_resolutions_gives_the_same_patches(engine, add, model, tmp_path):
    kinds = planted.bands(2, 3)
    coarse = add(planted.write_slide(tmp_path / "20x.svs", kinds))
    fine = add(planted.write_slide(tmp_path / "40x.svs", kinds, mpp=0.25, side=448))
    (coarse_xy, coarse_features), (fine_xy, fine_features) = (
        stored(extract(engine, slide, model.recipe)) for slide in (coarse, fine)
    )
    assert (fine_xy * 0.25 == coarse_xy * 0.5).all()
    assert np.abs(fine_features - coarse_features).mean() < 0.1 * coarse_features.std(axis=0).mean()

    display = Display(engine.decoders, tmp_path / "cache")
    x, y = fine_xy[0].tolist()
    shown = Image.open(io.BytesIO(display.patch(fine.info, Box(x, y, x + 448, y + 448), 224)))
    display.close()
    truth = planted.picture(kinds)[y // 2 : y // 2 + 224, x // 2 : x // 2 + 224]
    assert np.abs(np.asarray(shown, float) - truth).mean() < 4


@pytest.mark.parametrize("mpp", [0.234, 0.263, 0.5])
def test_patches_are_112_microns_whatever_the_pixel_size(engine, add, model, tmp_path, mpp):
    slide = add(planted.write_slide(tmp_path / "s.svs", planted.bands(4, 4), mpp=mpp))
    assert plan(engine, slide, model.recipe).side_px * mpp == pytest.approx(112, rel=0.01)


def test_whatever_changes_the_features_misses_the_cache(engine, add, model, tmp_path):
    path, recipe, slides = tmp_path / "s.svs", model.recipe, engine.study.slides
    slide = add(planted.write_slide(path, planted.bands(2, 3)))
    extract(engine, slide, recipe)
    assert find_features(engine.study, slide, recipe)
    for other in (
        replace(recipe, patch_um=128.0),
        replace(recipe, encoder="resnet50"),
        replace(recipe, revision="0" * 20),
        replace(recipe, colour="macenko"),
        replace(recipe, reject_blank=True),
        replace(recipe, tissue=TissueSettings(drop_pen=False)),
    ):
        assert not find_features(engine.study, slide, other)
    slides.describe([slide.id], mpp=0.45)
    assert not find_features(engine.study, slides.find("s"), recipe)
    replaced = add(planted.write_slide(path, planted.bands(2, 3), seed=1))
    assert replaced.id != slide.id and replaced.mpp == 0.5
    assert not find_features(engine.study, replaced, recipe)


def test_a_moved_slide_keeps_its_id_and_features(engine, add, model, tmp_path):
    path = planted.write_slide(tmp_path / "s.svs", planted.bands(2, 3))
    slide = add(path)
    extract(engine, slide, model.recipe)
    moved = add(path.rename(tmp_path / "elsewhere.svs"))
    assert moved.id == slide.id
    assert extract(engine, moved, model.recipe).encoded == 0


def test_only_the_patches_on_a_damaged_tile_are_dropped_and_counted(engine, add, model, tmp_path):
    path = planted.write_slide(tmp_path / "s.svs")
    slide_files.damage(path, page=0, column=3, row=3)
    layout = extract(engine, add(path), model.recipe).features.layout()
    assert sorted(layout.unreadable_xy.tolist()) == [[x, y] for x in (672, 896) for y in (672, 896)]
    assert len(layout.xy) == 50


def test_slides_that_cannot_be_analysed_say_why(engine, add, model, tmp_path):
    blank = add(planted.write_slide(tmp_path / "blank.svs", np.full((5, 5), planted.GLASS)))
    with pytest.raises(NoTissue, match="blank"):
        extract(engine, blank, model.recipe)
    unscaled = add(planted.write_slide(tmp_path / "unscaled.svs", planted.bands(2, 3), mpp=None))
    with pytest.raises(MissingScale, match=r"unscaled.*--mpp"):
        extract(engine, unscaled, model.recipe)
    with pytest.raises(MorphoscopeError, match="recorded as Ki-67"):
        extract(engine, replace(unscaled, stain="Ki-67"), model.recipe)
    assert not list(engine.study.folder.glob("features/*.*"))


def blurred_slide(path, sharp):
    """Stained all over, but with edges only in the cells that `sharp` marks."""
    kinds = np.pad(np.zeros(sharp.shape, int), 1, constant_values=planted.GLASS)
    rgb = planted.picture(kinds)
    for row, column in np.ndindex(sharp.shape):
        cell = rgb[224 * (row + 1) : 224 * (row + 2), 224 * (column + 1) : 224 * (column + 2)]
        cell[:] = cv2.blur(cell, (15, 15))
        if sharp[row, column]:
            cell[20:200:16, 20:200] = cell[21:200:16, 20:200] = (60, 30, 110)
    write_svs(path, rgb, mpp=0.5)
    return path


@pytest.mark.parametrize(("steps", "blank"), [(4, True), (5, False)])
def test_a_patch_is_kept_from_two_percent_of_edges(steps, blank):
    # Each step in brightness is one edge of 224 pixels, and 2% of a patch is 4.48 of those.
    grey = 100 + 60 * (np.minimum(np.arange(224) // 30, steps) % 2)
    assert is_blank(np.broadcast_to(grey[:, None], (224, 224, 3)).astype(np.uint8, "C")) == blank


@pytest.mark.parametrize("mostly_blank", [True, False])
def test_blank_patches_are_absent_and_not_called_unreadable(
    engine, add, model, tmp_path, mostly_blank
):
    sharp = (np.arange(36).reshape(6, 6) % 7 % 3 == 1) == mostly_blank
    slide = add(blurred_slide(tmp_path / "s.svs", sharp))
    recipe, seen = replace(model.recipe, reject_blank=True), []
    first, _ = sample(engine, slide, recipe, 7)
    done = extract(engine, slide, recipe, listener=lambda *batch: seen.append(batch))

    layout, live = done.features.layout(), seen[0][0]
    assert sorted((layout.xy[:, ::-1] // 224 - 1).tolist()) == np.argwhere(sharp).tolist()
    assert (live.rejected == ~planted.kind_at(sharp, live.xy - 224)).all()
    assert sorted(np.concatenate([batch[1] for batch in seen])) == [*np.flatnonzero(~live.rejected)]
    assert len(layout.unreadable_xy) == 0
    assert np.array_equal(first, done.features.first(7))
    assert done.encoded == sharp.sum() - 7
    warned = f"(--reject-blank) rejected {(~sharp).sum()} of 36" in " ".join(layout.warnings)
    assert warned == mostly_blank


def test_a_slide_that_is_all_blur_has_no_tissue(engine, add, model, tmp_path):
    slide = add(blurred_slide(tmp_path / "s.svs", np.zeros((3, 3), bool)))
    recipe = replace(model.recipe, reject_blank=True)
    with pytest.raises(NoTissue, match="--reject-blank"):
        extract(engine, slide, recipe)
    with pytest.raises(NoTissue, match="--reject-blank"):
        sample(engine, slide, recipe, 2)
    assert find_features(engine.study, slide, recipe) is None


def test_with_macenko_the_encoder_sees_each_patch_normalised_alone(engine, add, model, tmp_path):
    path, recipe = tmp_path / "s.svs", replace(model.recipe, colour="macenko")
    rgb = planted.picture(planted.bands(2, 3))
    rgb[224:-224:8, 224:-224] = (70, 50, 150)
    rgb[228:-224:8, 224:-224] = 240
    write_svs(path, rgb, mpp=0.5)
    xy, features = stored(extract(engine, add(path), recipe))
    assert features == pytest.approx(naive_features(engine, recipe, path, xy, normalise), abs=1e-4)
    assert features != pytest.approx(naive_features(engine, recipe, path, xy), abs=1e-2)


def test_a_tiling_sets_defaults_and_the_study_remembers_them(engine, encoder):
    recipe = chosen_recipe(engine, encoder, tiling=Tiling.paper_b, macenko=True)
    assert recipe == chosen_recipe(engine, encoder, patch_um=256, reject_blank=True, macenko=True)
    assert recipe.title.endswith(" at 256 µm, blank patches rejected, Macenko")
    plain = chosen_recipe(engine, encoder)
    engine.study.note_recipe(recipe)
    assert chosen_recipe(engine, None) == recipe
    assert chosen_recipe(engine, None, tiling=Tiling.standard, macenko=False) == plain
    assert chosen_recipe(engine, None, tiling=Tiling.paper_b, patch_um=128).patch_um == 128


def test_the_next_slides_tissue_is_found_ahead_and_a_bad_one_fails_in_its_turn(
    engine, add, encoder, tmp_path
):
    slides = [add(planted.write_slide(tmp_path / f"{n}.svs", seed=n)) for n in range(4)]
    (tmp_path / "1.svs").unlink()
    recipe, masks = engine.recipe(encoder), engine.study.folder / "tissue"
    engine.ahead = Ahead(engine.study, engine.decoders, depth=2)
    engine.ahead.expect(slides)
    plan(engine, slides[0], recipe)
    assert len(list(masks.glob("*.png"))) == 2
    with pytest.raises(SlideError, match=r"1\.svs"):
        plan(engine, slides[1], recipe)
    early = plan(engine, slides[2], recipe).xy
    shutil.rmtree(masks)
    assert np.array_equal(plan(engine, slides[2], recipe).xy, early)
