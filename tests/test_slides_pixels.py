import gc
import io
import multiprocessing
import shutil
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing

import numpy as np
import psutil
import pytest
from PIL import Image

from core.errors import SlideError
from core.geometry import Box, side_px
from core.patches.tissue import TISSUE, detect_tissue
from core.recipe import TissueSettings
from core.slides.decoders import Decoders
from core.slides.display import Display
from core.slides.handles import MAX_HANDLES
from core.slides.info import Level
from core.slides.pixels import read_overview, read_patches
from core.slides.probe import probe
from core.slides.pyramid import best_level
from core.slides.stored import MAX_OPEN_FILES, is_garbled
from tests import slide_files as files

RGB = files.texture(1300, 1100)
GRID = np.array([(x, y) for y in range(0, 1000, 200) for x in range(0, 1200, 200)])


def test_patches_are_the_stored_pixels_and_overhang_is_background(tmp_path):
    info = probe(files.write_tiff(tmp_path / "a.tif", RGB, compression="zlib"))
    xy = np.random.default_rng(0).integers(-250, 1350, (60, 2))
    patches, readable = read_patches(info, xy, 100, 100)
    padded = np.pad(RGB, ((400, 400), (400, 400), (0, 0)), constant_values=255)
    assert readable.all()
    assert (patches == [padded[y : y + 100, x : x + 100] for x, y in xy + 400]).all()
    assert read_patches(info, xy[:0], 100, 50)[0].shape == (0, 50, 50, 3)


@pytest.mark.parametrize("mpp", [0.125, 0.234, 0.263, 0.5, 1.0])
def test_a_patch_covers_the_same_tissue_at_any_pixel_size(tmp_path, mpp):
    tissue = files.texture(448, 448)
    side = round(224 / mpp)
    scan = np.asarray(Image.fromarray(tissue).resize((side, side), Image.Resampling.LANCZOS))
    info = probe(files.write_aperio(tmp_path / "a.svs", scan, mpp=mpp, sizes=[(side // 4,) * 2]))
    corner = np.full((1, 2), round(50 / mpp))
    patches, _ = read_patches(info, corner, side_px(112, um_per_px=info.mpp), 224)
    assert files.difference(patches[0], tissue[100:324, 100:324]).mean() < 2


def test_a_level_of_4_0001_serves_a_request_for_4():
    levels = [Level(1, 1, 1, 1, downsample) for downsample in (1, 4.0001, 16.002)]
    chosen = [levels.index(best_level(levels, wanted)) for wanted in (0.5, 3.5, 4, 16)]
    assert chosen == [0, 0, 1, 2]


@pytest.mark.parametrize("kind", ["aperio", "flat", "ome"])
def test_far_corner_marker_stays_put_at_any_scale(tmp_path, kind):
    """On so thin a slide, OpenSlide's own ratio for the coarsest level is 1% out."""
    rgb = files.marked(7999, 415, (7851, 301))
    info = probe(
        {
            "aperio": lambda p: files.write_aperio(p, rgb, sizes=[(2000, 104), (500, 25)]),
            "flat": lambda p: files.write_tiff(p, rgb),
            "ome": lambda p: files.write_ome(p, rgb, shrinks=[4, 16]),
        }[kind](tmp_path / "a.tif")
    )
    for downsample in (2.5, 4, 7.3, 12, 15.85, 16, 21.7):
        overview = read_overview(info, downsample)
        tolerance = 0.25 if kind == "flat" else 1
        expected = np.array([7851, 301]) / downsample
        assert files.marker_centre(overview.rgb) == pytest.approx(expected, abs=tolerance)


def test_overview_covers_the_bounds_in_the_canvas_frame(tmp_path):
    rgb = files.marked(1024, 768, (900, 600))
    info = probe(files.write_mrxs(tmp_path / "m.mrxs", rgb, corner=(128, 426), across=440))
    overview = read_overview(info, 6.4)
    assert overview.rgb.shape == (120, 160, 3) and overview.scanned.all()
    found = files.marker_centre(overview.rgb) * 6.4 + (overview.raster.left, overview.raster.top)
    assert found == pytest.approx((128 * 256 + 900, 426 * 256 + 600), abs=1)


def mostly_unscanned(folder, kind):
    """Pink in two opposite corners of 512 px, out of 1536, so that the bounds are the canvas."""
    if kind == "png":
        rgba = np.zeros((1536, 1536, 4), np.uint8)
        rgba[:512, :512] = rgba[1024:, 1024:] = (*files.PINK, 255)
        Image.fromarray(rgba).save(folder / "a.png")
        return folder / "a.png"
    if kind == "webp":
        corner = np.full((512, 512, 3), files.PINK, np.uint8)
        tiles = iter([corner, *[None] * 7, corner])
        layout = {"shape": (1536, 1536, 3), "dtype": "u1", "tile": (512, 512)}
        return files.write_tiff(folder / "a.tif", tiles, compression="webp", **layout)
    pink = files.plain_jpeg(files.PINK)
    return files.write_flat(folder / "a.tif", 1536, lambda *at: b"" if sum(at) % 4 else pink)


@pytest.mark.parametrize("kind", ["png", "webp", "jpeg"])
def test_unscanned_areas_are_background_everywhere(tmp_path, kind):
    info = probe(mostly_unscanned(tmp_path, kind))
    expected = np.full((192, 192, 3), 255)
    expected[:64, :64] = expected[128:, 128:] = files.PINK
    overview = read_overview(info, 8)
    assert files.difference(overview.rgb, expected).max() <= 2
    assert (overview.scanned == (expected[..., 1] < 255)).all()
    tissue = detect_tissue(overview.rgb, overview.scanned, um_per_px=4, settings=TissueSettings())
    assert not (tissue.labels == TISSUE)[~overview.scanned].any()
    patches, readable = read_patches(info, np.array([[0, 0]]), 1024, 128)
    assert readable.all() and files.difference(patches[0], expected[:128, :128]).max() <= 2
    with closing(Display(Decoders(0), tmp_path / "cache")) as display:
        last = 1535 // info.levels[0].tile_width
        assert (files.decode(display.tile(info, 0, last, 0)) == 255).all()
        assert files.difference(files.decode(display.thumbnail(info, 192)), expected).max() <= 3


def test_background_is_the_colour_that_the_slide_declares(tmp_path):
    path = files.write_mrxs(
        tmp_path / "m.mrxs", RGB, corner=(4, 4), across=12, fill=(240, 235, 220)
    )
    patches, _ = read_patches(probe(path), np.array([[0, 0], [-900, 0]]), 64, 32)
    assert (patches == (240, 235, 220)).all()


@pytest.mark.parametrize("write", [files.write_aperio, files.write_ome])
def test_one_bad_tile_costs_only_the_patches_that_touch_it(tmp_path, write):
    options = {"shrinks": [2]} if write is files.write_ome else {}
    path = write(tmp_path / "a.tif", RGB, **options)
    intact, _ = read_patches(probe(path), GRID, 200, 224)
    files.damage(path, page=0, column=1, row=1, seed=1)
    patches, readable = read_patches(probe(path), GRID, 200, 224)
    assert GRID[~readable].tolist() == [[200, 200], [400, 200], [200, 400], [400, 400]]
    assert (patches[readable] == intact[readable]).all()


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_sound_jpeg_is_never_taken_for_a_garbled_one(options):
    noise = np.random.default_rng(0).integers(0, 256, (128, 128, 3), np.uint8)
    for quality in range(1, 101, 3):
        for rgb in noise, np.zeros((512, 512, 3), np.uint8):
            file = io.BytesIO()
            Image.fromarray(rgb).save(file, "JPEG", quality=quality, optimize=True, **options)
            assert not is_garbled(file.getvalue() + bytes(300))
    jpeg = files.encode(noise)
    assert is_garbled(jpeg[:-1000] + bytes(1000))


@pytest.mark.parametrize(("page", "downsample"), [(0, 1), (0, 2), (2, 4), (2, 8)])
@pytest.mark.parametrize("seed", [None, 1])
def test_overview_fills_a_bad_tile_from_another_level(tmp_path, page, downsample, seed):
    path = files.write_aperio(tmp_path / "a.svs", RGB, sizes=[(325, 275)])
    intact = read_overview(probe(path), downsample)
    files.damage(path, page=page, column=0, row=0, seed=seed)
    mended = read_overview(probe(path), downsample)
    assert (mended.scanned == intact.scanned).all()
    assert np.quantile(files.difference(mended.rgb, intact.rgb), 0.999) < 20


def test_bad_tile_with_no_other_level_is_unscanned_not_glass(tmp_path):
    path = files.write_tiff(tmp_path / "a.tif", RGB[:1024, :1024])
    files.damage(path, page=0, column=1, row=2)
    overview = read_overview(probe(path), 16)
    assert not overview.scanned[32:48, 16:32].any()
    assert overview.scanned.sum() == 64 * 64 - 16 * 16
    assert overview.rgb[40, 24].tolist() == [128, 128, 128]


def test_replaced_or_missing_file_raises_instead_of_giving_other_pixels(tmp_path):
    path = files.write_aperio(tmp_path / "case.svs", RGB)
    info = probe(path)
    before, _ = read_patches(info, GRID[:2], 64, 64)
    path.touch()
    assert (read_patches(info, GRID[:2], 64, 64)[0] == before).all()
    files.write_aperio(path, RGB[::-1])
    with pytest.raises(SlideError, match="case has changed"):
        read_patches(info, GRID[:2], 64, 64)
    path.unlink()
    with pytest.raises(SlideError, match="case cannot be read"):
        read_overview(info, 8)


def test_large_flat_slide_is_read_in_bounded_memory(tmp_path):
    pink, black = files.plain_jpeg(files.PINK), files.plain_jpeg(files.MARKER)
    path = files.write_flat(
        tmp_path / "a.tif", 20_000, lambda *at: black if at == (37, 30) else pink
    )
    info, centre = probe(path), np.array([37.5, 30.5]) * 512
    tracemalloc.start()
    overview = read_overview(info, 50)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 << 20
    assert files.marker_centre(overview.rgb) == pytest.approx(centre / 50, abs=0.1)


def test_patches_are_identical_in_any_process_while_tiles_are_served(tmp_path):
    info = probe(files.write_ome(tmp_path / "a.ome.tif", RGB, shrinks=[2]))
    other = probe(files.write_aperio(tmp_path / "b.svs", RGB))
    batches = np.random.default_rng(0).integers(0, 1000, (10, 25, 2))
    jobs = [(slide, xy, 48, 32) for xy in batches for slide in (info, other)]
    expected = np.stack([read_patches(*job)[0] for job in jobs])

    def read_with(pool):
        futures = [pool.submit(read_patches, *job) for job in jobs]
        return np.stack([future.result()[0] for future in futures])

    if "fork" in multiprocessing.get_all_start_methods():
        with ProcessPoolExecutor(4, multiprocessing.get_context("fork")) as forked:
            assert (read_with(forked) == expected).all()
    for processes in (0, 1, 4):
        with (
            Decoders(processes) as decoders,
            closing(Display(decoders, tmp_path / f"cache{processes}")) as display,
            ThreadPoolExecutor(16) as threads,
        ):
            tiles = [threads.submit(display.tile, other, 0, *at) for at in np.ndindex(6, 5)]
            assert (read_with(decoders) == expected).all()
            assert all(tile.result() for tile in tiles)


def test_500_slides_leak_nothing_and_never_mix(tmp_path):
    process = psutil.Process()
    first = files.write_flat(tmp_path / "0.tif", 512, lambda *_: files.plain_jpeg(files.PINK))
    small = files.write_tiff(tmp_path / "0.tiff", RGB[:128, :128], tile=None)
    gc.collect()
    files_before = len(process.open_files())
    with closing(Display(Decoders(0), tmp_path / "cache")) as display:
        for number in range(500):
            if number == 100:
                memory_before = process.memory_info().rss
            colour = (number // 2, 255 - number // 2, 200 * (number % 2))
            jpeg = files.plain_jpeg(colour, 128)
            layout = {"shape": (128, 128, 3), "dtype": "u1", "tile": (128, 128)}
            info = probe(files.write_tiff(tmp_path / f"s{number}.tif", iter([jpeg]), **layout))
            assert (
                files.difference(files.decode(display.stored_tile(info, 0, 0, 0)), colour).max() < 3
            )
            assert (
                files.difference(
                    files.decode(display.patch(info, Box(0, 0, 8, 8), 8)), colour
                ).max()
                < 4
            )
            if number % 10 == 0:
                for path in first, small:
                    read_patches(
                        probe(shutil.copy(path, tmp_path / f"{number}-{path.name}")), GRID[:1], 8, 8
                    )
        assert len(process.open_files()) - files_before <= MAX_OPEN_FILES + MAX_HANDLES + 4
        assert process.memory_info().rss - memory_before < 100 << 20
