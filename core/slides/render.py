"""Pictures for the browser. These run in a decoder process, on behalf of `Display`."""

import io
import math
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

from core.geometry import Box, Raster
from core.slides.colour import srgb_transform
from core.slides.handles import source_for
from core.slides.info import Level, SlideInfo
from core.slides.pyramid import tile_box
from core.slides.regions import Regions, as_image

TABLE_STEPS = 33

# A JPEG, and whether every tile under it could be read.
Rendered = tuple[bytes, bool]


def tile(info: SlideInfo, level: Level, column: int, row: int) -> Rendered:
    # A computed tile spans many stored ones, and one of them should not blank the rest.
    regions = Regions(info, rough=level.stored is None)
    pixels = regions.read_level(level, tile_box(level, column, row))
    return _jpeg(as_image(pixels)), not regions.damaged_tiles


def picture(info: SlideInfo, raster: Raster, size: tuple[int, int]) -> Rendered:
    regions = Regions(info, rough=True)
    image = as_image(regions.read(raster, *size)).convert("RGB")
    return _jpeg(_in_srgb(info, image)), not regions.damaged_tiles


def mosaic(
    info: SlideInfo,
    level: Level,
    tiles: dict[tuple[int, int], bytes],
    raster: Raster,
    size: tuple[int, int],
    to_srgb: bool,
) -> bytes:
    """What `picture` or `tile` would give, put together from a finer level's finished tiles."""
    x, y, scale = (n / level.downsample for n in (raster.left, raster.top, raster.downsample))
    right, bottom = x + size[0] * scale, y + size[1] * scale
    cover = Box(math.floor(x), math.floor(y), math.ceil(right), math.ceil(bottom))
    canvas = Image.new("RGB", (cover.width, cover.height), info.background)
    for (column, row), jpeg in tiles.items():
        box = tile_box(level, column, row)
        canvas.paste(Image.open(io.BytesIO(jpeg)), (box.left - cover.left, box.top - cover.top))
    window = x - cover.left, y - cover.top, right - cover.left, bottom - cover.top
    image = canvas.resize(size, Image.Resampling.HAMMING, window)
    return _jpeg(_in_srgb(info, image) if to_srgb else image)


def colour_table(info: SlideInfo) -> bytes:
    steps = np.linspace(0, 255, TABLE_STEPS).round().astype(np.uint8)
    grid = np.stack(np.meshgrid(steps, steps, steps, indexing="ij"), axis=-1)
    return _in_srgb(info, Image.fromarray(grid.reshape(TABLE_STEPS, -1, 3))).tobytes()


def _in_srgb(info: SlideInfo, image: Image.Image) -> Image.Image:
    return _transform(info).apply(image) if info.has_icc else image


@lru_cache(maxsize=4)
def _transform(info: SlideInfo) -> ImageCms.ImageCmsTransform:
    return srgb_transform(source_for(info).icc_profile() or b"")


def _jpeg(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=90, subsampling="4:4:4")
    return file.getvalue()
