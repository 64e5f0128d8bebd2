"""Every file here is generated to its tool's documented layout, but for the real bare tensors."""

import os
import subprocess
import sys

import h5py
import numpy as np
import pytest
import torch

from core.errors import MorphoscopeError, NoImage
from core.features.store import CHUNK_ROWS, find_features
from core.pipeline.extract import extract, plan, sample
from core.pipeline.importing import import_features
from core.results.marks import marks
from core.study.study import Study
from tests import planted

# A square slide whose tissue lies along the top, so that swapped axes fit it but miss the tissue.
KINDS = np.full((8, 8), planted.GLASS)
KINDS[1:3, 1:7] = 0
SIDE, MPP = 256, 1.0
XY = np.argwhere(KINDS >= 0)[:, ::-1] * SIDE


def marked(xy=XY, dtype=np.float32):
    """Each row says where its patch is."""
    return np.column_stack([xy / SIDE, np.ones((len(xy), 2))]).astype(dtype)


def write(path, attrs=None, on_coords=None, **datasets):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(datasets)
        file.attrs.update(attrs or {})
        if on_coords:
            file["coords"].attrs.update(on_coords)


def clam(folder):
    write(folder / "h5_files/s.h5", features=marked(), coords=XY.astype(np.int32))
    tiles = {"patch_size": SIDE // 4, "patch_level": 1, "downsample": (4.0002, 4.0001)}
    write(folder / "patches/s.h5", on_coords=tiles, coords=XY)
    (folder / "pt_files").mkdir()
    torch.save(torch.tensor(marked()), folder / "pt_files/s.pt")


def clam_alone(folder):
    write(folder / "s.h5", features=marked(), coords=XY)


def trident(folder):
    sizes = {"patch_size": 512, "patch_size_level0": SIDE, "target_magnification": 20}
    write(folder / "features_uni/s.h5", on_coords=sizes, features=marked(), coords=XY)
    write(folder / "patches/s_patches.h5", on_coords=sizes, coords=XY)
    write(folder / "slide_features_titan/s.h5", features=np.ones(9), coords=XY)


def stamp_2_1(folder, size="tile_size_um"):
    attrs = {"unit": np.bytes_("um"), size: SIDE * MPP, "feat_type": "tile"}
    write(folder / "uni-1a2b/s.h5", attrs, feats=marked(dtype=np.float16), coords=XY * MPP)


def stamp_2_0(folder):
    stamp_2_1(folder, "tile_size")


def marugoto(folder, coords=XY):
    write(
        folder / "s.h5",
        {"extractor": "resnet"},
        feats=np.concatenate([marked(), -marked()]).astype(np.float16),
        coords=np.concatenate([coords, coords]),
        augmented=np.arange(2 * len(XY)) >= len(XY),
    )


def stamp_1(folder):
    marugoto(folder, XY // SIDE * 224)


def stamp_1_from_its_cache(folder):
    marugoto(folder, XY[:, ::-1] // SIDE * 224)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "given").mkdir()
    return tmp_path / "given"


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return planted.write_slide(
        tmp_path_factory.mktemp("image") / "s.svs", KINDS, mpp=MPP, side=SIDE
    )


@pytest.fixture
def mapped(engine, folder):
    def mapped(**options):
        done = import_features(engine.study, folder, "x", **options)
        assert done.failures == []
        features = find_features(engine.study, engine.study.slides.find("s"), done.recipe)
        return features.first(10_000), features.layout(engine.decoders)

    return mapped


@pytest.mark.parametrize(
    ("tool", "patch_um"),
    [
        *((tool, None) for tool in (clam, clam_alone, marugoto)),
        *((tool, 256) for tool in (trident, stamp_2_1, stamp_2_0, stamp_1, stamp_1_from_its_cache)),
    ],
)
def test_an_image_added_later_gets_each_row_on_its_own_patch(
    engine, study, add, folder, image, tool, patch_um
):
    tool(folder)
    done = import_features(study, folder, "x")
    assert (done.patches, done.failures, done.recipe.patch_um) == ({"s": 12}, [], patch_um)
    before = find_features(study, study.slides.find("s"), done.recipe).layout()
    assert (before.side_px, before.xy.any()) == (0, False)
    assert "no image" in before.warnings[0]

    features = find_features(study, add(image), done.recipe)
    layout = features.layout(engine.decoders)
    assert layout.side_px == SIDE
    assert sorted(layout.xy.tolist()) == sorted(XY.tolist())
    assert np.array_equal(features.first(99), marked(layout.xy))
    assert bool(layout.warnings) == (tool in (clam_alone, marugoto, stamp_1_from_its_cache))


def test_microns_wait_for_a_pixel_size_and_follow_it(study, add, folder, tmp_path, mapped):
    slide = add(planted.write_slide(tmp_path / "s.svs", KINDS, mpp=None, side=SIDE // 2))
    stamp_2_1(folder)
    assert "no pixel size" in mapped()[1].warnings[0]
    study.slides.describe([slide.id], mpp=2 * MPP)
    rows, layout = mapped()
    assert layout.side_px == SIDE // 2
    assert np.array_equal(rows, marked(2 * layout.xy))


def test_marugoto_at_stamps_stride_is_told_by_the_slide(add, folder, tmp_path, mapped):
    add(planted.write_slide(tmp_path / "s.svs", KINDS))
    stamp_1(folder)
    rows, layout = mapped()
    assert layout.side_px == 224
    assert np.array_equal(rows[:, :2] * 224, layout.xy)


@pytest.mark.parametrize(
    ("coords", "side_px", "warning"),
    [
        (XY[:, ::-1], 0, "swapped"),
        (XY * 4, 0, "outside"),
        (XY - 2 * SIDE, 0, "outside"),
        (XY[XY[:, 0] > 3 * SIDE] + np.array([0, 4 * SIDE]), SIDE, "0% of the imported patches"),
    ],
)
def test_misplaced_coordinates_are_never_drawn_silently(
    add, folder, image, mapped, coords, side_px, warning
):
    add(image)
    sizes = {"patch_size_level0": SIDE}
    write(folder / "s.h5", on_coords=sizes, features=marked(coords), coords=coords)
    layout = mapped()[1]
    assert layout.side_px == side_px
    assert warning in layout.warnings[0]


def test_scattered_coordinates_need_a_patch_size(study, engine, add, folder, image, mapped):
    add(image)
    coords = XY + np.random.default_rng(0).integers(-60, 60, XY.shape)
    write(folder / "s.h5", features=marked(coords), coords=coords)
    np.save(folder / "t.npy", marked())
    [failure] = import_features(study, folder, "x").failures
    assert "`patch_size_level0` is missing" in failure
    rows, layout = mapped(patch_um=300)
    assert layout.side_px == 300
    assert np.array_equal(rows, marked(layout.xy))
    assert engine.recipe().title == "x at 300 µm, imported, 4 features"


@pytest.mark.parametrize("with_coords", [True, False])
@pytest.mark.parametrize("held_bytes", [0, 2**20], ids=["on disk", "in memory"])
def test_a_big_file_keeps_every_row_and_starts_with_a_fair_sample(
    study, folder, monkeypatch, with_coords, held_bytes
):
    monkeypatch.setattr("core.features.imported.MAX_HELD_BYTES", held_bytes)
    cells = np.argwhere(np.ones((96, 96)))
    assert len(cells) > 2 * CHUNK_ROWS
    overlapping = {"coords": cells * 64, "on_coords": {"patch_size_level0": 256}}
    write(folder / "s.h5", features=cells.astype(np.float16), **overlapping if with_coords else {})
    recipe = import_features(study, folder, "x").recipe
    features = find_features(study, study.slides.find("s"), recipe)
    rows = features.first(features.count)
    assert sorted(rows.tolist()) == cells.tolist()
    with h5py.File(features.path) as file:
        assert file["features"].dtype == np.float16
        assert np.array_equal(features.rows(5000, 99_999), file["features"][5000:])
    assert (rows.dtype, features.dimensions, features.rows(9, 9).shape) == (np.float32, 2, (0, 2))
    quarters = np.bincount((rows[:256] // 48 @ (2, 1)).astype(int))
    assert quarters == pytest.approx([64] * 4, abs=2 if with_coords else 20)


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_each_bad_file_fails_alone_and_leaves_nothing(run, study, folder, tmp_path):
    for name in ("good", "good2"):
        np.save(folder / f"{name}.npy", marked())
    np.save(folder / "0wide.npy", np.ones((3, 9)))
    np.save(folder / "nan.npy", marked() * np.nan)
    np.save(folder / "huge.npy", marked(dtype=float) * 1e60)
    np.save(folder / "objects.npy", np.array([Payload(tmp_path / "ran")]))
    torch.save(Payload(tmp_path / "ran"), folder / "pickled.pt")
    torch.save({"weight": torch.ones(2, 4)}, folder / "weights.pt")
    torch.save(torch.ones(4), folder / "vector.pt")
    (folder / "cut.h5").write_bytes(b"\x89HDF")
    (folder / "nothing.pt").touch()
    write(folder / "empty.h5", features=np.ones((0, 4)), coords=XY[:0])
    write(folder / "pooled.h5", {"feat_type": "slide"}, feats=np.ones((1, 4)))
    write(folder / "short.h5", features=marked(), coords=XY[1:])
    write(tmp_path / "other.h5", features=marked())
    write(folder / "linked.h5", features=h5py.ExternalLink(tmp_path / "other.h5", "features"))
    with h5py.File(folder / "virtual.h5", "w") as file:
        layout = h5py.VirtualLayout((12, 4), np.float32)
        layout[:] = h5py.VirtualSource(tmp_path / "other.h5", "features", (12, 4))
        file.create_virtual_dataset("features", layout)

    done = run("import-features", folder, "--encoder", "x", "--json", status=1)
    assert done.json == [{"name": "good", "patches": 12}, {"name": "good2", "patches": 12}]
    for expected in (
        *("0wide.npy has 9 features", "nan.npy holds values that are not finite"),
        *("huge.npy holds values", "objects.npy cannot be read", "pickled.pt is damaged, or holds"),
        *("weights.pt holds a dict", "vector.pt holds slide-level", "cut.h5 cannot be read"),
        *("nothing.pt cannot be read", "empty.h5 is empty", "pooled.h5 holds slide-level"),
        *("short.h5 has `coords` of shape", "linked.h5 does not hold", "virtual.h5 does not hold"),
    ):
        assert expected in done.err
    assert [slide.name for slide in study.slides.all()] == ["good", "good2"]
    assert not (tmp_path / "ran").exists()


def test_names_stay_distinct_and_lose_only_known_extensions(study, add, folder, tmp_path):
    names = ["007", "7", "1e5", "NA", "a.b", "a.c", "標本"]
    for name in (*names, "scan.svs", "twice", "twice.tif", "twin"):
        np.save(folder / f"{name}.npy", marked())
    for seed in (0, 1):
        (tmp_path / str(seed)).mkdir()
        add(planted.write_slide(tmp_path / f"{seed}/twin.svs", planted.bands(1, 1), seed=seed))
    done = import_features(study, folder, "x")
    assert set(done.patches) == {*names, "scan"}
    assert "Several files hold features of twice" in done.failures[0]
    assert "matches several slides named twin" in done.failures[1]


def test_an_accent_matches_however_it_is_composed(study, add, folder, tmp_path):
    typed, on_macos = "caf\u00e9", "cafe\u0301"
    np.save(folder / f"{typed}.npy", marked())
    import_features(study, folder, "uni")
    slide = add(planted.write_slide(tmp_path / f"{on_macos}.svs", planted.bands(2, 3)))
    import_features(study, folder, "uni")
    assert slide.imported
    assert [study.slides.find(typed).id] == [one.id for one in study.slides.all()] == [slide.id]


def test_results_go_stale_exactly_when_the_content_changes(study, folder):
    def imported(name="x"):
        recipe, slide = import_features(study, folder, name).recipe, study.slides.find("s")
        return slide.result_key, find_features(study, slide, recipe).path.stat().st_mtime_ns

    clam_alone(folder)
    first = imported()
    assert imported() == first
    clam_alone(folder)
    assert imported()[0] == first[0]
    write(folder / "s.h5", features=marked(), coords=XY + 1)
    moved = imported()[0]
    write(folder / "s.h5", features=marked() + 1, coords=XY + 1)
    assert len({first[0], moved, imported()[0]}) == 3
    assert imported("y")[0] == imported("x")[0]


def test_two_studies_agree_on_the_recipe_and_recognise_the_same_data(study, folder, tmp_path):
    clam(folder)
    other = Study(tmp_path / "other")
    (folder / "pt_files/s.pt").rename(folder / "pt_files/renamed.pt")
    np.save(folder / "pt_files/different.npy", marked() + 1)
    recipe = import_features(study, folder / "h5_files", "x").recipe
    assert import_features(other, folder / "pt_files", "x").recipe == recipe
    digests = [marks(other, [slide], recipe) for slide in other.slides.all()]
    assert digests[0] != digests[1] == marks(study, [study.slides.find("s")], recipe)


def test_missing_features_name_what_is_wanted_and_what_is_there(engine, study, folder, model):
    np.save(folder / "s.npy", marked())
    held = import_features(study, folder, "hipt").recipe
    (folder / "s.npy").rename(folder / "t.npy")
    wanted = import_features(study, folder, "uni").recipe
    slide = study.slides.find("s")
    assert extract(engine, slide, held).encoded == 0
    assert sample(engine, slide, held, 5)[0].shape == (5, 4)
    for step in (extract, plan, lambda *given: sample(*given, 5)):
        with pytest.raises(MorphoscopeError, match=r"uni, imported.*hipt, imported, 4 features"):
            step(engine, slide, wanted)
        with pytest.raises(NoImage, match=r"at 112 µm.*hipt, imported"):
            step(engine, slide, model.recipe)
    assert engine.recipe("uni") == wanted
    with pytest.raises(MorphoscopeError, match="hipt and uni"):
        engine.recipe()
    with pytest.raises(MorphoscopeError, match="cannot be cut or filtered again"):
        engine.recipe("uni", macenko=True)


def test_an_imported_recipe_is_chosen_without_torch(study, folder):
    torch.save(torch.ones(3, 4, dtype=torch.bfloat16), folder / "s.pt")
    import_features(study, folder, "hipt")
    check = """if True:
        import pathlib, sys
        from core.pipeline.engine import Engine, Study
        from core.pipeline.importing import import_features
        study, folder = Study(pathlib.Path(sys.argv[1])), pathlib.Path(sys.argv[2])
        recipe = Engine(study, download=False, readers=0).recipe()
        assert import_features(study, folder, "hipt").recipe == recipe
        assert "torch" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", check, study.folder, folder], check=True, timeout=60)


def test_real_tensors_come_through_unchanged(study, folder, real_data):
    paths = sorted((real_data / "tcga-brca/features").iterdir())[:20]
    for path in paths:
        (folder / path.name).write_bytes(path.read_bytes())
    recipe = import_features(study, folder, "hipt").recipe
    assert recipe.title == "hipt, imported, 192 features"
    for path in paths:
        rows = find_features(study, study.slides.find(path.stem), recipe).first(999)
        assert sorted(rows.tolist()) == sorted(torch.load(path, weights_only=True).tolist())
