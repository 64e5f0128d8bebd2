"""Files that are turned away before any pixel is read: incomplete ones, and oversized ones."""

import math
import re
from pathlib import Path

from tifffile import PHOTOMETRIC, TiffFile

from core.errors import SlideError
from core.slides import dicom
from core.slides.tiff import is_colour, is_truncated, main_series

# An image without tiles has to be decoded whole.
MAX_UNTILED_PIXELS = 80_000_000
MAX_UNTILED_BYTES = 8 * MAX_UNTILED_PIXELS
# The coarsest level is read in full for a thumbnail.
MAX_COARSEST_PIXELS = 50_000_000_000
MAX_SIDE_PX = 2_000_000
MAX_PLANES = 100_000

COPY_AGAIN = "Copy or download it again."
VIPS = "`vips tiffsave IN OUT.tif --tile --pyramid --compression jpeg --Q 90`"


def unfinished(path: Path, problem: str) -> SlideError:
    return SlideError(
        f"{path.name} {problem}. If it is still being copied, add it when that is done. "
        f"If not: {COPY_AGAIN.lower()}"
    )


def check_parts(path: Path, magic: bytes, vendor: str | None, series: list[dicom.Instance]) -> None:
    if not magic and not vendor:
        raise unfinished(path, "is empty")
    if magic == bytes(4) and not vendor and not dicom.read_instance(path):
        raise unfinished(path, "starts with zeros, where a slide's header should be")
    # On its own, an MRXS file is a JPEG preview that would pass for the slide.
    if path.suffix.lower() == ".mrxs" and not vendor:
        raise SlideError(
            f"{path.name} has no complete data folder. Put the folder {path.stem}, with its "
            "Slidedat.ini, beside it."
        )
    if any(member.is_split for member in series):
        raise SlideError(
            f"{path.name} belongs to a DICOM slide that splits a level over several files, which "
            "OpenSlide cannot read. Export it with one file for each level."
        )
    for member in series:
        if member.is_cut:
            raise unfinished(member.path, "is cut short: part of the image is missing")


def check_tiff(path: Path, tiff: TiffFile) -> None:
    # tifffile makes a list with a place for each plane that the description declares.
    described = tiff.ome_metadata if tiff.pages else None
    for pixels in re.findall(r"<(?:\w+:)?Pixels\s[^>]*", described or ""):
        if math.prod(map(int, re.findall(r"\bSize[ZCT]=.([0-9]{1,20})", pixels))) > MAX_PLANES:
            raise SlideError(
                f"{path.name} declares over {MAX_PLANES:,} planes. Export one focal plane of it."
            )
    if not tiff.pages or is_truncated(tiff):
        raise unfinished(path, "is cut short: part of the image is missing")
    series = main_series(tiff)
    page = series.keyframe
    if not is_colour(page) and page.photometric > PHOTOMETRIC.MINISBLACK:
        raise SlideError(f"{path.name} is neither RGB nor greyscale. Save it as RGB.")
    size = (
        (page.tilewidth, page.tilelength) if page.is_tiled else (page.imagewidth, page.imagelength)
    )
    check_untiled(path, *size)
    if math.prod(size) * page.samplesperpixel * page.bitspersample > 8 * MAX_UNTILED_BYTES:
        raise too_large(path, f"{MAX_UNTILED_BYTES // 10**6} MB of pixels")


def check_untiled(path: Path, width: int, height: int) -> None:
    if width * height > MAX_UNTILED_PIXELS:
        raise too_large(path)


def check_levels(path: Path, sizes: list[tuple[int, int]]) -> None:
    width, height = sizes[0]
    if max(width, height) > MAX_SIDE_PX:
        raise SlideError(
            f"{path.name} claims to be {width} × {height} px, over the limit of {MAX_SIDE_PX} a "
            f"side, so its header is probably damaged. {COPY_AGAIN}"
        )
    if math.prod(sizes[-1]) > MAX_COARSEST_PIXELS:
        raise SlideError(
            f"{path.name} has no level under {MAX_COARSEST_PIXELS // 10**9} gigapixels to make an "
            f"overview from. Give it a pyramid, for example with {VIPS}."
        )


def too_large(path: Path, limit: str = f"{MAX_UNTILED_PIXELS // 10**6} megapixels") -> SlideError:
    return SlideError(
        f"{path.name} has no tiles and over {limit}, so it cannot be read piece by piece. "
        f"Convert it, for example with {VIPS}."
    )
