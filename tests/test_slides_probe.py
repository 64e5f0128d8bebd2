import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tifffile
from PIL import Image

from core.errors import SlideError
from core.geometry import Box
from core.slides import probe as probing
from core.slides.info import Level, SlideInfo, check_mpp
from core.slides.pixels import read_overview, read_patches
from core.slides.probe import probe
from core.slides.pyramid import complete, true_downsample
from core.slides.scan import find_slides
from tests import slide_files as files

RGB = files.texture(600, 520)


def test_info_survives_json(tmp_path):
    info = probe(files.write_aperio(tmp_path / "a.svs", RGB, mpp=400))
    assert info.jpeg_tiles and info.warnings
    assert SlideInfo.from_json(json.loads(json.dumps(info.to_json()))) == info


def test_the_web_process_imports_no_codec():
    heavy = "{'numpy', 'PIL', 'cv2', 'openslide', 'tifffile', 'pydicom', 'large_image'}"
    check = (
        f"import sys, core.slides.display, core.slides.scan; assert not {heavy} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", check], check=True)


@pytest.mark.parametrize(
    ("file", "name"),
    [("007.svs", "007"), ("a.b.TIF", "a.b"), ("x.1.ome.tiff", "x.1"), ("標本 1.tif", "標本 1")],
)
def test_name_loses_only_its_extension(tmp_path, file, name):
    assert probe(files.write_tiff(tmp_path / file, RGB)).name == name


def test_fingerprint_follows_content_not_path_or_date(tmp_path):
    path = files.write_tiff(tmp_path / "a.tif", RGB, compression=None)
    moved = shutil.copy(path, tmp_path / "b.tif")
    os.utime(moved, (1, 1))
    before = probe(path).fingerprint
    assert probe(moved).fingerprint == before
    files.write_tiff(path, RGB[::-1], compression=None)
    assert path.stat().st_size == moved.stat().st_size
    assert probe(path).fingerprint != before


@pytest.mark.parametrize("mpp", [0.234, 0.263, 0.5, None])
def test_pixel_size_owes_nothing_to_the_objective(tmp_path, mpp):
    assert probe(files.write_aperio(tmp_path / "20x.svs", RGB, mpp=mpp)).mpp == mpp


@pytest.mark.parametrize("tile", [(256, 256), None])
@pytest.mark.parametrize(
    ("resolution", "unit", "mpp"),
    [
        ((20_000, 20_000), "CENTIMETER", 0.5),
        ((101_600, 101_600), "INCH", 0.25),
        ((72, 72), "INCH", None),
        ((1200, 1200), "INCH", None),
        ((2e6, 2e6), "CENTIMETER", None),
        ((20_000, 40_000), "CENTIMETER", None),
    ],
)
def test_resolution_tags_count_only_when_plausible(tmp_path, tile, resolution, unit, mpp):
    tags = {"resolution": resolution, "resolutionunit": unit}
    info = probe(files.write_tiff(tmp_path / "a.tif", RGB, tile=tile, **tags))
    assert info.mpp == mpp
    assert bool(info.warnings) == (mpp is None)


def test_pixel_size_from_ome_and_imagej(tmp_path):
    sizes = {f"PhysicalSize{a}{k}": v for a in "XY" for k, v in (("", 263), ("Unit", "nm"))}
    assert probe(files.write_ome(tmp_path / "a.ome.tif", RGB, **sizes)).mpp == 0.263
    tifffile.imwrite(
        tmp_path / "j.tif", RGB, imagej=True, resolution=(4, 4), metadata={"unit": "um"}
    )
    assert probe(tmp_path / "j.tif").mpp == 0.25


@pytest.mark.parametrize("typed", [0, -1, 353, "nan", "inf", "", "half", None, True])
def test_typed_pixel_size_is_checked(typed):
    assert check_mpp(" 32 ") == 32
    with pytest.raises(SlideError, match="microns per pixel"):
        check_mpp(typed)


def test_rounded_level_sizes_give_the_ratio_that_made_them():
    random = np.random.default_rng(0)
    for _ in range(500):
        full = tuple(int(n) for n in random.integers(2000, 200_000, 2))
        ratio = int(random.choice([2, 3, 4, 16, 32]))
        size = tuple(int(random.choice([n // ratio, -(-n // ratio)])) for n in full)
        assert true_downsample(full, size) == ratio
    assert true_downsample((10_000, 8000), (5120, 4352)) is None


def test_display_levels_have_no_wide_gap_and_end_small():
    random = np.random.default_rng(0)
    for _ in range(200):
        width, height = (int(n) for n in random.integers(300, 200_000, 2))
        ratios = [1, *sorted(random.choice([2, 4, 8, 32, 256], random.integers(3), replace=False))]
        stored = [Level(width // r, height // r, 240, 240, r, i) for i, r in enumerate(ratios)]
        levels = complete(stored)
        steps = np.diff(np.log2([level.downsample for level in levels]))
        assert ((steps > 0) & (steps <= 2)).all()
        assert [level for level in levels if level.stored is not None] == stored
        assert max(levels[-1].width, levels[-1].height) <= 512


def test_level_that_contradicts_its_spacing_is_reported_and_unused(tmp_path):
    paths = files.write_dicom(tmp_path / "s", RGB, stem="a", levels=[(1, 1), (1.945, 2), (4, 4)])
    info = probe(paths[0])
    assert [level.downsample for level in info.levels] == [1, 4]
    assert "level 1 contradicts its pixel spacing" in info.warnings[0]


def test_two_dicom_series_are_two_slides(tmp_path):
    first = files.write_dicom(tmp_path / "case", RGB, stem="a")
    assert probe(first[1]).name == "case"
    second = files.write_dicom(tmp_path / "case", RGB[::-1], stem="b")
    second = [path.rename(path.with_suffix("")) for path in second]
    files.write_dicom(tmp_path / "ct", RGB, stem="c", SOPClassUID="1.2.840.10008.5.1.4.1.1.2")
    assert find_slides(tmp_path) == [first[0], second[0]]
    assert find_slides(first[1]) == [first[0]]
    assert probe(first[1]) == probe(first[0])
    one, other = probe(first[0]), probe(second[1])
    assert one.name != other.name and one.fingerprint != other.fingerprint
    assert (one.width, one.height, one.mpp) == (600, 520, 0.5)


def test_dicom_level_split_over_files_is_a_named_error(tmp_path):
    paths = files.write_dicom(tmp_path / "s", RGB, stem="a", InConcatenationNumber=2)
    with pytest.raises(SlideError, match=r"a-9\.dcm.*several files"):
        probe(paths[0])


def test_ycbcr_tiles_labelled_rgb_keep_their_colours(tmp_path):
    dicom = files.write_dicom(tmp_path / "s", RGB, stem="a", mislabelled=True)[0]
    tiff = files.write_flat(tmp_path / "a.tif", 512, lambda *_: files.encode(RGB[:512, :512]))
    with tifffile.TiffFile(tiff, mode="r+") as opened:
        opened.pages[0].tags["PhotometricInterpretation"].overwrite(2)
    for info in probe(dicom), probe(tiff):
        assert files.difference(read_overview(info, 1).rgb[:512, :512], RGB[:512, :512]).mean() < 2
        assert (
            files.difference(read_overview(info, 2).rgb[:256, :256], RGB[:512:2, :512:2]).mean() < 4
        )


def test_scan_skips_what_is_not_a_slide_and_survives_loops(tmp_path):
    root = tmp_path / "root"
    slides = ["a.SVS", "deep/er/b.ome.tif", "m.mrxs", "v.vms", "z.png"]
    others = ["._a.SVS", ".hidden/c.svs", "notes.txt", "m/Slidedat.ini", "m/p.jpg", "v-map.jpg"]
    for name in [*slides, *others, "../beside.svs"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("MapFile=v-map.jpg")
    (root / "deep/up").symlink_to(tmp_path)
    (root / "deep/er/again").symlink_to(root / "deep")
    (root / "self").symlink_to(root / "self")
    assert find_slides(root) == [root / name for name in slides]
    with pytest.raises(SlideError, match="nowhere"):
        find_slides(root / "nowhere")


def test_mrxs_is_its_data_folder(tmp_path):
    path = files.write_mrxs(tmp_path / "m.mrxs", RGB, corner=(128, 426), across=440)
    info = probe(path)
    assert (info.width, info.height) == (112_640, 112_640)
    assert info.bounds == Box(32_768, 109_056, 33_280, 109_568)
    with (tmp_path / "m/Data0000.dat").open("ab") as data:
        data.write(b"more")
    assert probe(path).fingerprint != info.fingerprint
    shutil.rmtree(tmp_path / "m")
    with pytest.raises(SlideError, match="data folder"):
        probe(path)


def test_negative_bounds_are_clipped_to_the_canvas():
    fields = {"x": -40, "y": -8, "width": 100, "height": 500}
    properties = {f"openslide.bounds-{key}": str(value) for key, value in fields.items()}
    assert probing._bounds(properties, Box(0, 0, 300, 300)) == Box(0, 0, 60, 300)


WRITERS = {
    "a.svs": lambda path: files.write_aperio(path, RGB),
    "a.tif": lambda path: files.write_tiff(path, RGB, tile=None, compression="lzw"),
    "a.ome.tif": lambda path: files.write_ome(path, RGB, shrinks=[2]),
    "a.png": lambda path: Image.fromarray(RGB).save(path),
    "a.jpg": lambda path: Image.fromarray(RGB).save(path, quality=95),
    "a.dcm": lambda path: files.write_dicom(path.parent, RGB, stem="a", levels=[(1, 1)])[0].rename(
        path
    ),
    "planar.tif": lambda path: files.write_tiff(
        path, np.moveaxis(RGB, 2, 0), compression="zlib", photometric="rgb", tile=None
    ),
    "12bit.tif": lambda path: files.write_tiff(path, RGB.astype("u2") * 16, compression=None),
    "float.tif": lambda path: files.write_tiff(
        path, RGB / np.float32(255), compression=None, photometric="rgb"
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_its_pixels_and_fails_by_name_when_cut(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path)
    info = probe(path)
    assert info.brightfield
    assert files.difference(read_overview(info, 1).rgb, RGB).mean() < 2
    whole = path.read_bytes()
    for kept in (len(whole) // 2, 200, 6, 0):
        path.write_bytes(whole[:kept])
        with pytest.raises(SlideError, match=name):
            probe(path)


@pytest.mark.parametrize("name", ["a.svs", "a.ome.tif", "a.png"])
def test_scrambled_headers_raise_only_slide_errors(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path)
    whole, random, refused = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(25):
        scrambled = np.frombuffer(whole, np.uint8).copy()
        scrambled[random.integers(4, 300, 3)] = random.integers(0, 256, 3)
        path.write_bytes(scrambled.tobytes())
        try:
            read_patches(probe(path), np.array([[10, 10]]), 64, 64)
        except SlideError:
            refused += 1
    assert refused


def test_files_that_cannot_be_used_say_what_to_do(tmp_path):
    (tmp_path / "text.vsi").write_text("not an image")
    tifffile.imwrite(tmp_path / "strips.tif", shape=(10_000, 10_000), dtype="u1")
    Image.new("1", (10_000, 10_000)).save(tmp_path / "big.png")
    remedies = {"text.vsi": "Export", "strips.tif": "vips", "big.png": "vips", "gone.svs": "Check"}
    for name, remedy in remedies.items():
        with pytest.raises(SlideError, match=f"{name}.*{remedy}"):
            probe(tmp_path / name)


def test_fluorescence_and_greyscale_are_viewable_but_not_brightfield(tmp_path):
    channels = np.zeros((4, 300, 300), np.uint16)
    channels[0, :100], channels[1, 100:200] = 3000, 3000
    options = {"compression": None, "photometric": "minisblack", "metadata": {"axes": "CYX"}}
    info = probe(files.write_tiff(tmp_path / "if.ome.tif", channels, **options))
    assert not info.brightfield
    assert read_overview(info, 100).rgb[:, 0].tolist() == [[0, 0, 255], [0, 255, 0], [0, 0, 0]]

    grey = RGB[..., 0]
    Image.fromarray(grey).save(tmp_path / "grey.png")
    for path in tmp_path / "grey.png", files.write_tiff(tmp_path / "g.tif", grey, compression=None):
        assert not probe(path).brightfield
        assert (read_overview(probe(path), 1).rgb == grey[..., None]).all()
    dark = files.write_mrxs(tmp_path / "m.mrxs", RGB, corner=(0, 0), across=4, fill=(0, 0, 0))
    assert not probe(dark).brightfield


@pytest.mark.parametrize(("name", "warned"), [("label", False), ("region 2", True)])
def test_a_smaller_image_ahead_of_the_scan_is_never_shown(tmp_path, name, warned):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as tiff:
        tiff.write(np.zeros((300, 300, 3), np.uint8), tile=(256, 256), metadata={"Name": name})
        tiff.write(RGB, tile=(256, 256))
    info = probe(tmp_path / "a.ome.tif")
    assert (read_overview(info, 1).rgb == RGB).all()
    assert bool(info.warnings) == warned


CMU = 2220, 2967


@pytest.mark.parametrize(
    ("name", "size", "mpp"),
    [
        ("CMU-1-Small-Region.svs", CMU, 0.499),
        ("CMU-1-Small-Region.jpeg.tiff", CMU, None),
        ("CMU-1-Small-Region.webp.tiff", CMU, None),
        ("dicom", CMU, 0.499),
        ("tcga-cr-7395-01a-01-ts1.svs", (4443, 3567), None),
        ("OS-1-detail.ome.tif", (1101, 1101), 0.2271),
        ("generic-tiff-named.ndpi", (5120, 5013), None),
    ],
)
def test_real_formats(real_data, name, size, mpp):
    (path,) = find_slides(real_data / "formats" / name)
    info = probe(path)
    assert (info.width, info.height, info.mpp, info.brightfield) == (*size, mpp, True)
    overview = read_overview(info, 16).rgb
    assert overview.std() > 4 and np.ptp(np.median(overview, axis=(0, 1))) < 90
    if size == CMU:
        # From full resolution, because the DICOM's own coarse levels are aliased.
        original = probe(real_data / "formats/CMU-1-Small-Region.svs")
        one, other = (files.shrunk(read_overview(i, 1).rgb, (139, 186)) for i in (info, original))
        assert files.difference(one, other).mean() < 3
        assert np.abs(np.mean(overview, (0, 1)) - np.mean(other, (0, 1))).max() < 3
