import io
from contextlib import closing
from types import SimpleNamespace

import diskcache
import numpy as np
import openslide
import pytest
from PIL import Image, ImageCms
from scipy.interpolate import RegularGridInterpolator

from core.errors import SlideError
from core.geometry import Box
from core.slides import stored
from core.slides.cache import ByteCache
from core.slides.decoders import Decoders
from core.slides.display import Display
from core.slides.probe import probe
from tests import slide_files as files

RGB = files.texture(1300, 1100)


class CountingDecoders(Decoders):
    calls = 0

    def submit(self, fn, *args):
        self.calls += 1
        return super().submit(fn, *args)


@pytest.fixture
def decoders():
    return CountingDecoders(0)


@pytest.fixture
def display(decoders, tmp_path):
    with closing(Display(decoders, tmp_path / "cache")) as display:
        yield display


def whole_level(display, info, index):
    level = info.levels[index]
    columns, rows = -(-level.width // level.tile_width), -(-level.height // level.tile_height)
    tiles = [
        [files.decode(display.tile(info, index, column, row)) for column in range(columns)]
        for row in range(rows)
    ]
    return np.vstack([np.hstack(row) for row in tiles])


def assert_stored_tile_is_openslides(display, path, column, row):
    info = probe(path)
    side = info.levels[0].tile_width
    region = openslide.OpenSlide(path).read_region((column * side, row * side), 0, (side, side))
    shown = files.decode(display.stored_tile(info, 0, column, row))
    assert files.difference(shown, np.asarray(region.convert("RGB"))).max() <= 1


@pytest.mark.parametrize(
    "options",
    [{}, {"compressionargs": {"outcolorspace": "rgb"}}, {"bigtiff": True, "byteorder": ">"}],
)
def test_stored_tiles_equal_read_region(display, decoders, tmp_path, options):
    assert_stored_tile_is_openslides(
        display, files.write_tiff(tmp_path / "a.tif", RGB, **options), 3, 2
    )
    assert decoders.calls == 0


@pytest.mark.parametrize(
    ("name", "column", "row"),
    [
        ("formats/CMU-1-Small-Region.svs", 4, 4),
        ("formats/CMU-1-Small-Region.jpeg.tiff", 4, 4),
        ("formats/generic-tiff-named.ndpi", 9, 9),
        ("slides/brain_HE.svs", 47, 60),
    ],
)
def test_real_stored_tiles_equal_read_region(display, real_data, name, column, row):
    assert_stored_tile_is_openslides(display, real_data / name, column, row)


def test_a_slow_drive_is_kept_off_the_event_loop(display, tmp_path, monkeypatch):
    info = probe(files.write_tiff(tmp_path / "a.tif", RGB))
    clock, read_tile = SimpleNamespace(now=0, read_s=0), stored.read_tile

    def timed_read(*arguments):
        clock.now += clock.read_s
        return read_tile(*arguments)

    monkeypatch.setattr(stored, "monotonic", lambda: clock.now)
    monkeypatch.setattr(stored, "read_tile", timed_read)
    assert display.quick_tile(info, 0, 1, 1) is None
    jpeg = display.tile(info, 0, 1, 1)
    assert display.quick_tile(info, 0, 1, 1) == jpeg
    clock.read_s = 0.03
    for _ in range(50):
        assert display.tile(info, 0, 1, 1) == jpeg
        assert display.quick_tile(info, 0, 1, 1) is None
    clock.now += 1
    assert display.quick_tile(info, 0, 1, 1) == jpeg


@pytest.mark.parametrize("compression", ["jpeg", "zlib", "webp"])
def test_tiles_are_clipped_and_make_up_each_level(display, tmp_path, compression):
    info = probe(files.write_tiff(tmp_path / "a.tif", RGB, compression=compression))
    assert bool(display.stored_tile(info, 0, 0, 0)) == (compression == "jpeg")
    assert display.stored_tile(info, 0, 5, 0) is None
    for index, level in enumerate(info.levels):
        expected = files.shrunk(RGB, (level.width, level.height))
        assert files.difference(whole_level(display, info, index), expected).mean() < 3


@pytest.mark.parametrize("address", [(-1, 0, 0), (2, 0, 0), (0, 6, 0), (0, 0, 5), (0, -1, 1)])
def test_bad_tile_address(display, tmp_path, address):
    info = probe(files.write_tiff(tmp_path / "a.tif", RGB))
    assert display.stored_tile(info, *address) is None
    with pytest.raises(IndexError):
        display.tile(info, *address)


@pytest.mark.parametrize(
    ("box", "size"),
    [((0, 0, 9, 9), 0), ((0, 0, 9, 9), 10**5), ((5, 5, 5, 9), 8), ((0, 0, 10**9, 9), 8)],
)
def test_absurd_pictures_are_refused(display, tmp_path, box, size):
    with pytest.raises(SlideError, match="no picture"):
        display.patch(probe(files.write_tiff(tmp_path / "a.tif", RGB)), Box(*box), size)


def test_marker_stays_put_on_computed_levels_of_a_bounded_slide(display, tmp_path):
    rgb = files.marked(1024, 1024, (700, 600), side=256)
    info = probe(files.write_mrxs(tmp_path / "m.mrxs", rgb, corner=(21, 26), across=34))
    centre = np.array([21 * 256 + 700, 26 * 256 + 600])
    assert [level.downsample for level in info.levels] == [1, 4, 16, 64]
    for index in (2, 3):
        expected = centre / info.levels[index].downsample
        found = files.marker_centre(whole_level(display, info, index))
        assert found == pytest.approx(expected, abs=0.25)
    for size in (32, 128):
        thumbnail = files.decode(display.thumbnail(info, size))
        expected = np.array([700, 600]) * size / 1024
        assert files.marker_centre(thumbnail) == pytest.approx(expected, abs=0.25)


def test_flat_slide_is_decoded_once_for_all_coarse_views(display, decoders, tmp_path):
    pink = files.plain_jpeg(files.PINK)
    info = probe(files.write_flat(tmp_path / "a.tif", 12_000, lambda *_: pink))
    assert files.difference(files.decode(display.tile(info, 3, 0, 0)), files.PINK).max() < 4
    decoders.calls = 0
    whole_level(display, info, 2)
    assert decoders.calls == 0
    assert files.difference(files.decode(display.thumbnail(info, 300)), files.PINK).mean() < 3
    assert decoders.calls == 1


@pytest.mark.parametrize("seed", [None, 1])
def test_bad_tile_fails_alone_and_is_never_cached(display, decoders, tmp_path, seed):
    path = files.write_aperio(tmp_path / "case.svs", RGB)
    files.damage(path, page=0, column=1, row=1, seed=seed)
    info = probe(path)
    for attempt in (1, 2):
        with pytest.raises(SlideError, match="Part of case cannot be read"):
            display.tile(info, 0, 1, 1)
        assert decoders.calls == attempt
    assert (
        files.difference(files.decode(display.tile(info, 0, 5, 1)), RGB[256:512, 1280:]).mean() < 3
    )
    for attempt in (4, 5):
        assert files.decode(display.tile(info, 1, 0, 0))[96, 96].tolist() == [128, 128, 128]
        assert decoders.calls == attempt


def test_replaced_file_gives_no_tile_of_the_newcomer(display, tmp_path):
    path = files.write_aperio(tmp_path / "a.svs", RGB)
    info = probe(path)
    old = display.tile(info, 0, 1, 1), display.tile(info, 1, 0, 0)
    files.write_aperio(path, RGB[::-1])
    assert display.stored_tile(info, 0, 1, 1) is None
    with pytest.raises(SlideError, match="has changed"):
        display.tile(info, 0, 1, 1)
    assert display.tile(probe(path), 0, 1, 1) != old[0]
    assert display.tile(probe(path), 1, 0, 0) != old[1]


def test_label_appears_on_no_level(display, tmp_path):
    pink = np.full((600, 600, 3), files.PINK, np.uint8)
    info = probe(files.write_aperio(tmp_path / "a.svs", pink, label=np.zeros((150, 150, 3), "u1")))
    pictures = [whole_level(display, info, index) for index in range(len(info.levels))]
    for picture in *pictures, files.decode(display.thumbnail(info, 150)):
        assert picture.min() > 100


def through_table(table, rgb):
    steps = [np.linspace(0, 255, 33)] * 3
    values = np.frombuffer(table, np.uint8).reshape(33, 33, 33, 3).astype(float)
    return RegularGridInterpolator(steps, values)(rgb).round()


@pytest.mark.parametrize("name", ["a.svs", "a.tif", "a.png"])
def test_profile_is_applied_once_to_tiles_thumbnails_and_patches(display, tmp_path, name):
    path, profile = tmp_path / name, files.swapped_profile()
    pink = np.full((600, 600, 3), files.PINK, np.uint8)
    if name == "a.svs":
        files.write_aperio(path, pink, iccprofile=profile)
    else:
        Image.fromarray(pink).save(path, icc_profile=profile)
    info, expected = probe(path), files.PINK[::-1]
    table = display.colour_table(info)
    for address in (0, 0, 0), (0, 2, 2), (1, 0, 0):
        tile = files.decode(display.tile(info, *address))[:8, :8]
        assert files.difference(through_table(table, tile), expected).max() <= 3
    box = Box(10, 10, 210, 110)
    for jpeg in (
        display.thumbnail(info, 25),
        display.thumbnail(info, 200),
        display.patch(info, box, 64),
    ):
        assert files.difference(files.decode(jpeg)[:12, :12], expected).max() <= 3


def test_real_profile_table_matches_a_direct_conversion(display, real_data):
    path = real_data / "formats/tcga-cr-7395-01a-01-ts1.svs"
    region = openslide.OpenSlide(path).read_region((2000, 1700), 0, (128, 128))
    profile, stored = io.BytesIO(region.info["icc_profile"]), region.convert("RGB")
    expected = np.asarray(
        ImageCms.profileToProfile(stored, profile, ImageCms.createProfile("sRGB"))
    )
    shown = through_table(display.colour_table(probe(path)), np.asarray(stored))
    assert files.difference(shown, expected).max() <= 3


def test_broken_profile_is_reported_and_ignored(display, tmp_path):
    info = probe(files.write_aperio(tmp_path / "a.svs", RGB, iccprofile=b"junk" * 50))
    assert display.colour_table(info) is None
    assert "colour profile" in info.warnings[0]


def test_cache_is_capped_and_loads_no_pickle(tmp_path):
    with closing(ByteCache(tmp_path, max_bytes=1 << 20)) as cache:
        for number in range(100):
            cache.put(str(number), bytes(50_000))
        assert cache.get("0") is None and cache.get("99") == bytes(50_000)
        assert sum(file.stat().st_size for file in tmp_path.rglob("*.val")) < 1.1 * (1 << 20)
        with diskcache.Cache(tmp_path) as plain:
            plain["pickled"] = ["a list"]
        assert cache.get("pickled") is None
