"""Any part of a slide at any scale, in memory that is bounded by the result.

Arrays here are [row, column, 4]: the colour on the slide's background, then how much of the
pixel was scanned, from 0 to 255.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from core.errors import SlideError
from core.geometry import Box, Raster
from core.slides.handles import source_for
from core.slides.info import JpegTiles, Level, SlideInfo
from core.slides.pyramid import best_level, overlap, stored_levels, tile_box, tiles_under, within
from core.slides.sources import Pixels
from core.slides.stored import read_tile

BLOCK_PX = 2048
MAX_SHRINK = 256
# Enlarging a level this much is better than reading 16 times the pixels from the next one.
ROUGH_ZOOM = 1.25
# JPEG can be decoded straight to these fractions of its size, several times faster than in full.
JPEG_SHRINKS = {
    8: cv2.IMREAD_REDUCED_COLOR_8,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    2: cv2.IMREAD_REDUCED_COLOR_2,
}
MAX_DAMAGED_TILES = 1000
# Not the background colour: what cannot be read must not look like glass.
UNREADABLE = (128, 128, 128, 0)


class DamagedTile(SlideError):
    """Part of a slide cannot be decoded; the rest may be fine."""


class Regions:
    """Reads one slide, for one request.

    `rough` is for overviews. A damaged tile is then filled in from another level and counted,
    instead of raising, and speed may cost a little sharpness, though never position.
    """

    def __init__(self, info: SlideInfo, *, rough: bool) -> None:
        self._info = info
        self._source = source_for(info)
        self._stored = stored_levels(info.levels)
        self._rough = rough
        self.damaged_tiles = 0

    def read(self, raster: Raster, width: int, height: int) -> Pixels:
        level = best_level(self._stored, raster.downsample * (ROUGH_ZOOM if self._rough else 1))
        corner = raster.left, raster.top
        return self._resample(level, corner, raster.downsample, width, height, self._spares(level))

    def read_level(self, level: Level, box: Box) -> Pixels:
        """A box of a display level, in that level's pixels."""
        stored = best_level(self._stored, level.downsample)
        return self._stand_in(stored, level, box, self._spares(stored))

    def read_stored(self, level: Level, box: Box) -> Pixels:
        """A box of a stored level, as it is."""
        return self._block(level, box, self._spares(level))

    def _spares(self, level: Level) -> list[Level]:
        """Coarser levels are the cheapest to fill in from."""
        index = self._stored.index(level)
        return self._stored[index + 1 :] + self._stored[:index][::-1]

    def _stand_in(self, source: Level, level: Level, box: Box, spares: Sequence[Level]) -> Pixels:
        corner = box.left * level.downsample, box.top * level.downsample
        return self._resample(source, corner, level.downsample, box.width, box.height, spares)

    def _resample(
        self,
        level: Level,
        corner: tuple[float, float],
        downsample: float,
        width: int,
        height: int,
        spares: Sequence[Level],
    ) -> Pixels:
        """Shrinks by a whole factor block by block, then by the remaining fraction at once."""
        x, y, scale = (round(value / level.downsample, 9) for value in (*corner, downsample))
        shrink = min(MAX_SHRINK, max(1, math.floor(scale)))
        jpegs = self._info.jpeg_tiles_of(self._info.levels.index(level)) if self._rough else None
        # TIFF's tile sides are multiples of 16, so each of these divides them.
        early = max((n for n in JPEG_SHRINKS if jpegs and n <= shrink), default=1)
        shrink, left, top = (math.floor(value / early) * early for value in (shrink, x, y))
        x, y, scale = (x - left) / shrink, (y - top) / shrink, scale / shrink
        window = x, y, round(x + width * scale, 5), round(y + height * scale, 5)
        columns, rows = math.ceil(window[2]), math.ceil(window[3])
        shrunk = np.empty((rows, columns, 4), np.uint8)
        step = BLOCK_PX // shrink
        for row in range(0, rows, step):
            for column in range(0, columns, step):
                block = shrunk[row : row + step, column : column + step]
                box = Box(
                    left + column * shrink,
                    top + row * shrink,
                    left + (column + block.shape[1]) * shrink,
                    top + (row + block.shape[0]) * shrink,
                )
                if jpegs and early > 1:
                    pixels = self._jpeg_block(level, box, spares, jpegs, early)
                else:
                    pixels = self._block(level, box, spares)
                block[:] = _reduced(pixels, shrink // early)
        if window == (0, 0, width, height):
            return shrunk
        return np.asarray(
            as_image(shrunk).resize((width, height), Image.Resampling.BICUBIC, window)
        )

    def _jpeg_block(
        self, level: Level, box: Box, spares: Sequence[Level], jpegs: JpegTiles, shrink: int
    ) -> Pixels:
        """`_block`, already shrunk. Tiles that are not plain and sound take the long way."""
        frame = _divided(box, shrink)
        pixels = self._blank(frame)
        width, height = level.tile_width, level.tile_height
        with Path(self._info.path).open("rb", buffering=0) as file:
            for column, row in tiles_under(level, box):
                tile = Box(column * width, row * height, (column + 1) * width, (row + 1) * height)
                part = overlap(tile, box)
                small = _divided(part, shrink)
                jpeg = read_tile(file, jpegs, level, column, row)
                coded = np.frombuffer(jpeg or b"", np.uint8)
                bgr = cv2.imdecode(coded, JPEG_SHRINKS[shrink]) if jpeg else None
                pixels[within(frame, small)] = (
                    _reduced(self._block(level, part, spares), shrink)
                    if bgr is None
                    else cv2.cvtColor(bgr, cv2.COLOR_BGR2RGBA)[
                        within(_divided(tile, shrink), small)
                    ]
                )
        return pixels

    def _block(self, level: Level, box: Box, spares: Sequence[Level]) -> Pixels:
        try:
            return self._decode(level, box)
        except DamagedTile:
            if not self._rough:
                raise
        pixels = self._blank(box)
        for column, row in tiles_under(level, box):
            part = overlap(tile_box(level, column, row), box)
            try:
                pixels[within(box, part)] = self._decode(level, part)
            except DamagedTile:
                self.damaged_tiles += 1
                if self.damaged_tiles > MAX_DAMAGED_TILES:
                    raise
                pixels[within(box, part)] = (
                    self._stand_in(spares[0], level, part, spares[1:]) if spares else UNREADABLE
                )
        return pixels

    def _decode(self, level: Level, box: Box) -> Pixels:
        assert level.stored is not None
        inside = overlap(box, Box(0, 0, level.width, level.height))
        if not (inside.width and inside.height):
            return self._blank(box)
        try:
            rgba = self._source.read(level.stored, inside)
        except MemoryError:
            raise
        except Exception as error:  # Each codec has its own error for a damaged tile.
            raise DamagedTile(
                f"Part of {self._info.name} cannot be read ({error}). The file is damaged: copy "
                "or export it again."
            ) from error
        if rgba[..., 3].min() < 255:
            rgba = self._flatten(rgba)
        if inside == box:
            return rgba
        pixels = self._blank(box)
        pixels[within(box, inside)] = rgba
        return pixels

    def _flatten(self, rgba: Pixels) -> Pixels:
        """Unscanned pixels are transparent black."""
        image = Image.fromarray(rgba)
        flat = Image.new("RGBA", image.size, self._info.background)
        flat.alpha_composite(image)
        flat.putalpha(image.getchannel("A"))
        return np.asarray(flat)

    def _blank(self, box: Box) -> Pixels:
        pixel = np.array([*self._info.background, 0], np.uint8).view(np.uint32)[0]
        return np.full((box.height, box.width, 1), pixel).view(np.uint8)


def _divided(box: Box, by: int) -> Box:
    return Box(box.left // by, box.top // by, box.right // by, box.bottom // by)


def _reduced(pixels: Pixels, by: int) -> Pixels:
    return pixels if by == 1 else np.asarray(as_image(pixels).reduce(by))


def as_image(pixels: Pixels) -> Image.Image:
    """RGBX, because Pillow would weight the colours of RGBA by the fourth band."""
    height, width, _ = pixels.shape
    return Image.frombuffer(
        "RGBX", (width, height), np.ascontiguousarray(pixels), "raw", "RGBX", 0, 1
    )
