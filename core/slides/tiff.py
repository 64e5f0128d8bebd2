"""Facts from a TIFF's own directory that the readers do not report."""

import hashlib
import io
import math
import re
import struct
from typing import Any
from xml.etree import ElementTree

import numpy as np
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC, RESUNIT, TIFF, TiffFile

from core.files import digest
from core.slides.info import JpegTiles, Level
from core.slides.pyramid import tile_box
from core.slides.sources import Source
from core.slides.stored import jpeg_header, read_tile

MIN_TILE_LENGTHS = 16
SIDE_IMAGES = "label|macro|overview|preview|thumb"
MICRONS_PER = {"nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6} | dict.fromkeys(
    ("\N{MICRO SIGN}m", "\N{GREEK SMALL LETTER MU}m", "um", "micron", "microns", r"\u00B5m"), 1.0
)


def main_series(tiff: TiffFile) -> Any:
    """The largest image: never the label or the macro photograph."""
    return max(tiff.series, key=lambda series: math.prod(series.shape))


def has_other_scenes(tiff: TiffFile) -> bool:
    scenes = [s for s in tiff.series if not re.search(SIDE_IMAGES, s.name, re.IGNORECASE)]
    return tiff.is_ome and len(scenes) > 1


def is_colour(page: Any) -> bool:
    return page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR, PHOTOMETRIC.PALETTE)


def is_truncated(tiff: TiffFile) -> bool:
    """Also where the file has its full length, as Windows gives it first, but ends in zeros."""
    file, width = tiff.filehandle, tiff.tiff.offsetsize

    def is_unwritten(start: int, length: int) -> bool:
        file.seek(start)
        return not any(file.read(length))

    file.seek(tiff.pages.next_page_offset or 0)
    [following] = struct.unpack(tiff.tiff.offsetformat, file.read(width).ljust(width, b"\xff"))
    if following and is_unwritten(following, 8):
        return True
    last = tiff.pages[-1]
    if np.add(last.dataoffsets, last.databytecounts).max(initial=0) > file.size:
        return True
    for page in (level.keyframe for level in main_series(tiff).levels):
        ends = np.add(page.dataoffsets, page.databytecounts)
        if ends.max() > file.size or len(ends) < math.prod(page.chunked):
            return True
        tail = min(64, page.databytecounts[ends.argmax()])
        is_packed = page.compression != COMPRESSION.NONE and tail >= 16
        if is_packed and is_unwritten(ends.max() - tail, tail) and is_unwritten(file.size - 64, 64):
            return True
    return False


def scan_digest(tiff: TiffFile) -> str | None:
    """From the lengths of the compressed tiles, where they vary enough to be this scan's alone."""
    page = main_series(tiff).keyframe
    lengths = np.array(page.databytecounts, "<i8")
    if len(np.unique(lengths)) < MIN_TILE_LENGTHS:
        return None
    return digest(page.imagewidth, page.imagelength, hashlib.sha256(lengths.tobytes()).hexdigest())


def declared_mpp(tiff: TiffFile) -> tuple[float, float] | None:
    """(x, y) from the description, else from the resolution tags; not checked for sense."""
    page = main_series(tiff).keyframe
    if tiff.is_ome and (mpp := _ome_mpp(tiff.ome_metadata or "", page.imagewidth)):
        return mpp
    if aperio := re.search(r"^Aperio.*\|MPP = ([0-9]+[.,][0-9]+)", page.description, re.DOTALL):
        return (mpp_x := float(aperio[1].replace(",", "."))), mpp_x
    tags = [page.tags.valueof(name) for name in ("XResolution", "YResolution")]
    unit_um = {RESUNIT.INCH: 25_400.0, RESUNIT.CENTIMETER: 10_000.0}.get(page.resolutionunit)
    if tiff.is_imagej:
        unit_um = MICRONS_PER.get((tiff.imagej_metadata or {}).get("unit", ""), unit_um)
    if not (unit_um and all(tag and tag[0] for tag in tags)):
        return None
    x, y = (unit_um * length / pixels for pixels, length in tags)
    return x, y


def _ome_mpp(description: str, width: int) -> tuple[float, float] | None:
    try:
        pixels = ElementTree.fromstring(description).find(f".//{{*}}Pixels[@SizeX='{width}']")
        fields = {} if pixels is None else pixels.attrib
        x, y = (
            float(fields[size]) * MICRONS_PER[fields.get(f"{size}Unit", "um")]
            for size in (
                "PhysicalSizeX",
                "PhysicalSizeY" if "PhysicalSizeY" in fields else "PhysicalSizeX",
            )
        )
    except (ElementTree.ParseError, KeyError, ValueError):
        return None
    return x, y


def find_jpeg_tiles(
    tiff: TiffFile, source: Source, levels: tuple[Level, ...]
) -> tuple[JpegTiles, ...]:
    """The levels whose stored tiles a browser can show as they are."""
    candidates = [level.keyframe for series in tiff.series for level in series.levels]
    pages = {
        (page.imagewidth, page.imagelength, page.tilewidth, page.tilelength): page
        for page in reversed(candidates)
        if page.compression == COMPRESSION.JPEG and page.axes == "YXS" and page.shape[2] == 3
    }
    found = []
    for index, level in enumerate(levels):
        page = pages.get((level.width, level.height, level.tile_width, level.tile_height))
        if page and (tiles := _confirmed_tiles(tiff, page, source, index, level)):
            found.append(tiles)
    return tuple(found)


def _confirmed_tiles(
    tiff: TiffFile, page: Any, source: Source, index: int, level: Level
) -> JpegTiles | None:
    """Writers mislabel RGB and YCbCr, so a tile has to match what the reader makes of it."""
    offsets, lengths = page.tags["TileOffsets"], page.tags["TileByteCounts"]
    offset_format, length_format = (
        tiff.byteorder + TIFF.DATA_FORMATS[tag.dtype][-1] for tag in (offsets, lengths)
    )
    grid = np.reshape(page.databytecounts, (-1, math.ceil(level.width / level.tile_width)))
    whole = grid[: level.height // level.tile_height, : level.width // level.tile_width]
    if level.stored is None:
        return None
    for busiest in np.argsort(whole, axis=None)[:-4:-1]:
        row, column = divmod(int(busiest), whole.shape[1])
        for is_rgb in (False, True):
            header = jpeg_header(page.jpegtables or b"", is_rgb=is_rgb).hex()
            tiles = JpegTiles(
                index,
                offsets.valueoffset,
                offset_format,
                lengths.valueoffset,
                length_format,
                header,
            )
            try:
                jpeg = read_tile(tiff.filehandle, tiles, level, column, row) or b""
                shown = np.asarray(Image.open(io.BytesIO(jpeg)), np.int16)
                read = source.read(level.stored, tile_box(level, column, row))[..., :3]
            except Exception:  # Each codec has its own error for a damaged tile.
                break
            # Means, because OpenSlide shifts a level by a fraction of a pixel when it reads.
            if np.abs((shown - read).mean(axis=(0, 1))).max() < 2:
                return tiles
    return None
