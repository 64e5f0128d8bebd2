"""Readers, through large-image, for what OpenSlide refuses or reads only in part."""

import math
import threading
import weakref
from collections.abc import Iterator
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import large_image.config
import numpy as np
import zarr
from cachetools import LRUCache, cached
from large_image_source_pil import PILFileTileSource
from large_image_source_tifffile import TifffileFileTileSource
from numpy.typing import NDArray
from PIL import Image
from tifffile import COMPRESSION

from core.geometry import Box
from core.slides.info import Level
from core.slides.lighting import DARK, GLASS
from core.slides.pyramid import TILE_PX, overlap, tile_box, tiles_under, true_downsample, within
from core.slides.sources import DECODE_CACHE_BYTES, Pixels, viewable_tile
from core.slides.stored import is_garbled
from core.slides.tiff import is_colour

# Left alone, large-image looks for memcached and redis, and sizes its cache by the machine's RAM.
large_image.config.setConfig("cache_backend", "python")
large_image.config.setConfig("cache_tileCache_maximum", 1)
large_image.config.setConfig("icc_correction", False)

# The usual order of fluorescence channels starts with the nuclear stain, shown in blue.
CHANNEL_COLOURS = np.array([(0, 0, 1), (0, 1, 0), (1, 0, 0), (1, 0, 1), (1, 1, 0), (0, 1, 1)], "f4")

_serials = count()


class ImageSource:
    """PNG and JPEG, decoded whole."""

    channels_are_rgb = False

    def __init__(self, path: Path) -> None:
        with Image.open(path) as header:
            self._icc_profile = header.info.get("icc_profile")
            side = max(header.size)
        source = PILFileTileSource(str(path), maxSize=side, noCache=True)
        image = source.getTile(0, 0, 0, pilImageAllowed=True)
        self._rgba = np.asarray(image.convert("RGBA"))
        image.close()
        self.sizes = [(source.sizeX, source.sizeY)]
        self.tile_sizes = [(TILE_PX, TILE_PX)]
        self.held_pixels = source.sizeX * source.sizeY

    def read(self, level: int, box: Box) -> Pixels:
        return self._rgba[box.top : box.bottom, box.left : box.right]

    def icc_profile(self) -> bytes | None:
        return self._icc_profile


class _TileSource(TifffileFileTileSource):
    """Mends what large-image 1.35 gets wrong for our use."""

    cacheName = "tilesource"

    @property
    def frames(self) -> int:
        """The original decodes the first tile to count them, and that tile may be damaged."""
        return self._framecount

    def _getZarrArray(self, series: Any, index: int) -> tuple[list[Any], bool]:
        """The original cannot open a pyramid under zarr 3, and loads flat images whole."""
        with self._zarrlock:
            if index not in self._zarrcache:
                stores = (series.aszarr(level=level) for level in range(len(series.levels)))
                self._zarrcache[index] = [zarr.open(store, mode="r") for store in stores]
            return self._zarrcache[index], True

    def getPixel(self, **_: Any) -> None:
        """The constructor reads the last pixel, and would refuse a slide for one damaged tile."""


class TiffSource:
    """OME-TIFF and other TIFFs. Only stored levels are read: large-image's own are aliased."""

    def __init__(self, path: Path) -> None:
        self._source = source = _TileSource(str(path), noCache=True)
        self._path, self._serial = path, next(_serials)
        # large-image has no public way to close a file or to learn which levels it stores.
        weakref.finalize(self, source._tf.close)
        series = source._baseSeries
        self._page = page = series.keyframe
        # Its frames run through every image of the same kind, a label among them.
        position = source._series.index(source._tf.series.index(series))
        self._first_frame = position * (source.frames // len(source._series))
        self._colour = is_colour(page)
        self._channels = min(series.sizes.get("channel", 1), len(CHANNEL_COLOURS))
        full = page.imagewidth, page.imagelength
        self.held_pixels = 0 if page.is_tiled else math.prod(full)
        if not page.is_tiled:
            # Strips span the image, so each tile would decode them all again.
            source.tileWidth, source.tileHeight, source.levels = *full, 1
        self._levels: list[Level] = []
        self._pages = []
        for stored in series.levels:
            size = stored.keyframe.imagewidth, stored.keyframe.imagelength
            downsample = true_downsample(full, size)
            if downsample and downsample in [2**step for step in range(source.levels)]:
                self._levels.append(Level(*size, source.tileWidth, source.tileHeight, downsample))
                self._pages.append(stored.keyframe)
        self.sizes = [(level.width, level.height) for level in self._levels]
        self.tile_sizes = [viewable_tile(each.tilewidth, each.tilelength) for each in self._pages]
        self.channels_are_rgb = not self._colour and self._channels == 3 and self._shows_glass()

    def read(self, level: int, box: Box) -> Pixels:
        if self.held_pixels:
            return self._whole[box.top : box.bottom, box.left : box.right]
        rgba = np.zeros((box.height, box.width, 4), np.uint8)
        for column, row in tiles_under(self._levels[level], box):
            tile = tile_box(self._levels[level], column, row)
            part = overlap(tile, box)
            rgba[within(box, part)] = self._tile(level, column, row)[within(tile, part)]
        for part, _, length in self._stored_under(level, box):
            # large-image fills the tiles that a file leaves out with black.
            if not length:
                rgba[within(box, part)] = 0
        return rgba

    def icc_profile(self) -> bytes | None:
        return self._page.iccprofile

    @cached_property
    def _whole(self) -> Pixels:
        return self._to_rgba(self._samples(0, 0, 0))

    @cached(
        LRUCache(DECODE_CACHE_BYTES, getsizeof=lambda tile: tile.nbytes),
        key=lambda self, *address: (self._serial, *address),
        lock=threading.Lock(),
    )
    def _tile(self, level: int, column: int, row: int) -> Pixels:
        if self._pages[level].compression == COMPRESSION.JPEG:
            self._check_jpegs(level, tile_box(self._levels[level], column, row))
        return self._to_rgba(self._samples(level, column, row))

    def _check_jpegs(self, level: int, box: Box) -> None:
        """Unlike OpenSlide, tifffile decodes a garbled JPEG without complaint."""
        with self._path.open("rb") as file:
            for _, offset, length in self._stored_under(level, box):
                file.seek(offset)
                if is_garbled(file.read(length)):
                    raise ValueError("corrupt JPEG data")

    def _samples(self, level: int, column: int, row: int) -> NDArray[Any]:
        """[row, column, sample or channel] of the first focal plane, in the file's own type."""
        zoom = self._source.levels - 1 - round(math.log2(self._levels[level].downsample))
        frames = [
            self._source.getTile(
                column, row, zoom, numpyAllowed="always", frame=self._first_frame + frame
            )
            for frame in range(1 if self._colour else self._channels)
        ]
        box = tile_box(self._levels[level], column, row)
        kept = (frame[: box.height, : box.width, : self._page.samplesperpixel] for frame in frames)
        return np.dstack(list(kept))[..., : len(CHANNEL_COLOURS)]

    def _to_rgba(self, samples: NDArray[Any]) -> Pixels:
        if self._page.colormap is not None:
            samples = (self._page.colormap.T >> 8).astype(np.uint8)[samples[..., 0]]
        rgba = np.full((*samples.shape[:2], 4), 255, np.uint8)
        # In bands, because an untiled image as floats would take several times its own size.
        for top in range(0, len(samples), TILE_PX):
            band = samples[top : top + TILE_PX]
            if band.dtype != np.uint8:
                band = np.nan_to_num(band.astype(np.float32) * (255 / self._white)).round()
            if not (self._colour or self.channels_are_rgb) and band.shape[2] > 1:
                band = band @ CHANNEL_COLOURS[: band.shape[2]]
            bands = 4 if self._colour and band.shape[2] > 3 and any(self._page.extrasamples) else 3
            rgba[top : top + TILE_PX, :, :bands] = band[..., :bands].clip(0, 255)
        return rgba

    @cached_property
    def _white(self) -> float:
        """One value for the whole slide. A 16-bit file often holds only 12 or 14 bits."""
        bright = float(np.nanquantile(self._some_samples().astype(np.float32), 0.999))
        if self._colour and bright > 1:
            return 2.0 ** math.ceil(math.log2(bright + 1)) - 1
        return 1.0 if self._colour or bright <= 0 else bright

    def _shows_glass(self) -> bool:
        """Bio-Formats writes RGB as three channels unless it is told otherwise."""
        if self._page.dtype != np.uint8 or self._page.samplesperpixel > 1:
            return False
        darkest = self._some_samples().min(axis=1)
        return bool((darkest > DARK).mean() > 0.75 and (darkest > GLASS).mean() > 0.05)

    def _some_samples(self) -> NDArray[Any]:
        """[n, up to 3], from all over the coarsest level."""
        coarsest = self._levels[-1]
        tiles = tiles_under(coarsest, Box(0, 0, coarsest.width, coarsest.height))
        chosen = tiles[:: math.ceil(len(tiles) / 25)]
        parts = (self._samples(len(self._levels) - 1, *tile)[::4, ::4, :3] for tile in chosen)
        return np.concatenate([part.reshape(-1, part.shape[2]) for part in parts])

    def _stored_under(self, level: int, box: Box) -> Iterator[tuple[Box, int, int]]:
        """For each of the file's tiles: its part of the box, its offset and its length."""
        page = self._pages[level]
        if page.is_tiled:
            grid = Level(*self.sizes[level], page.tilewidth, page.tilelength, 1)
            across = math.ceil(grid.width / grid.tile_width)
            for column, row in tiles_under(grid, box):
                part, index = overlap(tile_box(grid, column, row), box), row * across + column
                yield part, page.dataoffsets[index], page.databytecounts[index]
