"""What a reader offers, and the reader for OpenSlide's formats."""

import threading
from pathlib import Path
from typing import Protocol

import numpy as np
import openslide
from numpy.typing import NDArray
from PIL import Image

from core.geometry import Box
from core.slides.dicom import series_of
from core.slides.info import Reader
from core.slides.pyramid import TILE_PX

DECODE_CACHE_BYTES = 64 << 20

Pixels = NDArray[np.uint8]


class Source(Protocol):
    sizes: list[tuple[int, int]]
    """(width, height) of each stored level."""
    tile_sizes: list[tuple[int, int]]
    held_pixels: int
    """How much of the image stays in memory while it is open."""
    channels_are_rgb: bool
    """The file calls them separate grey channels, but they are a brightfield image's colours."""

    def read(self, level: int, box: Box) -> Pixels:
        """RGBA of a box that lies inside a stored level, in that level's pixels."""

    def icc_profile(self) -> bytes | None: ...


def open_source(path: Path, reader: Reader) -> Source:
    if reader == "openslide":
        return OpenSlideSource(path)
    from core.slides import fallback  # Importing large-image takes about a second.

    return fallback.TiffSource(path) if reader == "tiff" else fallback.ImageSource(path)


_decode_cache = openslide.OpenSlideCache(DECODE_CACHE_BYTES)


class OpenSlideSource:
    held_pixels = 0
    channels_are_rgb = False

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._slide: openslide.OpenSlide | None = None
        slide = self._opened()
        self.properties = slide.properties
        self.sizes = list(slide.level_dimensions)
        self.tile_sizes = [self._tile_size(level) for level in range(slide.level_count)]
        self._downsamples = slide.level_downsamples
        # OpenSlide believes the header, and would show such a level's glass as salmon pink.
        self._ycbcr_sizes = {member.size for member in series_of(path) if member.hides_ycbcr}

    def read(self, level: int, box: Box) -> Pixels:
        downsample = self._downsamples[level]
        corner = round(box.left * downsample), round(box.top * downsample)
        # One error spoils an OpenSlide handle for good, and for every thread that shares it.
        with self._lock:
            try:
                region = self._opened().read_region(corner, level, (box.width, box.height))
            except openslide.OpenSlideError:
                self._slide = None
                raise
        if self.sizes[level] in self._ycbcr_sizes:
            *samples, alpha = region.split()
            region = Image.merge("YCbCr", samples).convert("RGB")
            region.putalpha(alpha)
        return np.asarray(region)

    def icc_profile(self) -> bytes | None:
        with self._lock:
            return self._opened().read_region((0, 0), 0, (0, 0)).info.get("icc_profile")

    def _opened(self) -> openslide.OpenSlide:
        if self._slide is None:
            self._slide = openslide.OpenSlide(self._path)
            self._slide.set_cache(_decode_cache)
        return self._slide

    def _tile_size(self, level: int) -> tuple[int, int]:
        width, height = (
            int(self.properties.get(f"openslide.level[{level}].tile-{side}", 0))
            for side in ("width", "height")
        )
        return viewable_tile(width, height)


def viewable_tile(width: int, height: int) -> tuple[int, int]:
    """Some files have no tiles, or ones like NDPI's, 8 px high, that do not suit a browser."""
    return (
        (width, height)
        if 128 <= min(width, height) <= max(width, height) <= 1024
        else (TILE_PX, TILE_PX)
    )
