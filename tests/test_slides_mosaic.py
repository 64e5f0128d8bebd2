import io
from collections import Counter

import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

from core.patches.order import along_curve
from core.slides import mosaic
from core.slides.pixels import read_patches, resize
from core.slides.probe import probe
from tests import slide_files as files

NOISE = np.random.default_rng(0).integers(0, 20, (900, 1100, 3), np.uint8)
RGB = files.texture(1100, 900).clip(0, 235) + NOISE
GRID = 200 * np.argwhere(np.ones((5, 4)))


def by_openslide(path, xy, side):
    """None for a patch that it refuses."""
    for corner in xy.tolist():
        try:
            with openslide.OpenSlide(path) as slide:
                region = slide.read_region(corner, 0, (side, side))
        except openslide.OpenSlideError:
            yield None
        else:
            white = Image.new("RGBA", region.size, "white")
            yield np.asarray(Image.alpha_composite(white, region))[..., :3]


def with_shared_tables(path):
    """As Aperio writes them: RGB samples that nothing in a tile declares, and one set of tables."""
    tiles, tables = [], b""
    for row, column in np.ndindex(4, 5):
        tile = Image.fromarray(RGB).crop([240 * n for n in (column, row, column + 1, row + 1)])
        file = io.BytesIO()
        tile.save(file, "JPEG", keep_rgb=True)
        jpeg = file.getvalue()
        at = [jpeg.index(bytes([0xFF, marker])) for marker in (0xDB, 0xC0, 0xC4, 0xDA)]
        tables = b"\xff\xd8" + jpeg[at[0] : at[1]] + jpeg[at[2] : at[3]] + b"\xff\xd9"
        tiles.append(b"\xff\xd8" + jpeg[at[1] : at[2]] + jpeg[at[3] :])
    files.write_tiff(
        path,
        iter(tiles),
        shape=RGB.shape,
        dtype="u1",
        tile=(240, 240),
        compressionargs={"outcolorspace": "rgb"},
        subsampling=(1, 1),
        jpegtables=tables,
        description="Aperio Image Library|MPP = 0.5",
        metadata=None,
    )
    return path


def with_empty_tiles(path):
    def tile_at(column, row):
        return b"" if (column, row) == (1, 0) else files.encode(files.texture(512, 512, row))

    return files.write_flat(path, 1100, tile_at)


@pytest.mark.parametrize(
    "write", [lambda path: files.write_aperio(path, RGB), with_shared_tables, with_empty_tiles]
)
def test_patches_are_exactly_those_of_openslide(tmp_path, write):
    path = write(tmp_path / "a.tif")
    info, xy = probe(path), np.random.default_rng(0).integers(-300, 1150, (40, 2))
    patches, readable = read_patches(info, xy, 300, 300)
    assert info.jpeg_tiles and readable.all()
    assert (patches == list(by_openslide(path, xy, 300))).all()


@pytest.mark.parametrize("name", ["formats/CMU-1-Small-Region.svs", "slides/brain_HE.svs"])
def test_real_patches_are_exactly_those_of_openslide(real_data, name):
    info = probe(real_data / name)
    xy = np.random.default_rng(0).integers(0, (info.width, info.height), (30, 2))
    assert (read_patches(info, xy, 224, 224)[0] == list(by_openslide(info.path, xy, 224))).all()


def test_each_tile_is_decoded_once(tmp_path, monkeypatch):
    info, decoded = probe(files.write_aperio(tmp_path / "a.svs", RGB)), Counter()
    decode = mosaic.simplejpeg.decode_jpeg

    def counting(jpeg, **options):
        decoded[jpeg] += 1
        return decode(jpeg, **options)

    monkeypatch.setattr(mosaic.simplejpeg, "decode_jpeg", counting)
    for run in np.array_split(GRID[along_curve(GRID, 200)], 3):
        read_patches(info, run, 200, 224)
    assert list(decoded.values()) == [1] * 4 * 3


@pytest.mark.parametrize("side", [100, 222, 300, 443, 901])
def test_a_patch_is_the_same_alone_and_in_any_company(tmp_path, side):
    path = files.write_aperio(tmp_path / "a.svs", RGB, sizes=[(275, 225)])
    info, xy = probe(path), np.random.default_rng(side).integers(-50, 900, (12, 2))
    together = read_patches(info, xy, side, 224)[0]
    for corner, patch in zip(xy[::-1], together[::-1], strict=True):
        mosaic._decoded.cache_clear()
        assert (read_patches(info, corner[None], side, 224)[0][0] == patch).all()


def test_damage_that_libjpeg_only_warns_of_is_refused_as_openslide_does(tmp_path):
    path = files.write_aperio(tmp_path / "a.svs", RGB)
    with tifffile.TiffFile(path) as tiff:
        middle = tiff.pages[0].dataoffsets[6] + tiff.pages[0].databytecounts[6] // 2
    with path.open("r+b") as file:
        file.seek(middle)
        # A restart marker is well-formed, but here it ends the samples early.
        file.write(b"\x01\xff\xd0")
    refused = [patch is None for patch in by_openslide(path, GRID, 200)]
    assert sum(refused) == 4
    assert (~read_patches(probe(path), GRID, 200, 224)[1]).tolist() == refused


@pytest.mark.parametrize("side", [112, 222, 240, 300, 426, 443, 448, 479, 512, 896])
def test_resizing_stays_close_to_pillow_and_does_not_alias(side):
    patch = np.empty((224, 224, 3), np.uint8)
    resize(RGB[:side, :side], into=patch)
    bicubic = Image.fromarray(RGB[:side, :side]).resize((224, 224), Image.Resampling.BICUBIC)
    assert files.difference(patch, np.asarray(bicubic)).mean() < 2.5
    if side > 400:
        stripes = np.zeros((side, side, 3), np.uint8)
        stripes[::2] = 200
        resize(stripes, into=patch)
        assert patch.std() < 15
