"""Opening a file for the first time: which reader, what geometry, and what is wrong with it."""

import warnings
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import openslide
from PIL import Image, ImageCms, ImageColor
from tifffile import PHOTOMETRIC, TiffFile

from core.errors import SlideError
from core.files import digest
from core.geometry import Box
from core.slides import dicom, identity, pyramid, refusals
from core.slides.colour import srgb_transform
from core.slides.info import MPP_RANGE, Level, Reader, SlideInfo
from core.slides.lighting import looks_fluorescent
from core.slides.refusals import COPY_AGAIN, VIPS
from core.slides.scan import absolute, entry_file
from core.slides.sources import OpenSlideSource, Source, open_source
from core.slides.tiff import (
    declared_mpp,
    find_jpeg_tiles,
    has_other_scenes,
    is_colour,
    main_series,
    scan_digest,
)

SLOW_OVERVIEW_PIXELS = 1_000_000_000
MAX_ANISOTROPY = 1.02

TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
IMAGE_MAGIC = (b"\x89PNG", b"\xff\xd8\xff")
# Other vendors overlap or pad their tiles, so a stored tile is not a tile of the level.
PLAIN_VENDORS = (None, "aperio", "generic-tiff")

CONVERT = "Export it from the scanner's software as SVS or as a tiled, pyramidal TIFF or OME-TIFF."


def probe(path: Path) -> SlideInfo:
    path = absolute(path)
    try:
        path.stat()
        before = identity.stamp([path])
        if not path.is_file():
            raise SlideError(f"{path} is not a file. Name a slide file, or add the folder.")
        with ExitStack() as stack:
            info = _probe(entry_file(path), stack)
        if identity.stamp([path]) != before:
            raise refusals.unfinished(path, "changed while it was being opened")
        return info
    except SlideError:
        raise
    except (FileNotFoundError, PermissionError) as error:
        raise SlideError(
            f"{path} cannot be read ({error.strerror}). Check that it is there and that you may "
            "read it."
        ) from error
    except Exception as error:  # Every parser and codec has its own errors for a bad file.
        raise SlideError(
            f"{path.name} is damaged or has an unsupported layout ({error}). {COPY_AGAIN} "
            "If that does not help, export it as SVS or as a tiled TIFF."
        ) from error


def _probe(path: Path, stack: ExitStack) -> SlideInfo:
    with path.open("rb") as file:
        magic = file.read(4)
    vendor = openslide.OpenSlide.detect_format(path)
    series = dicom.series_of(path)
    refusals.check_parts(path, magic, vendor, series)
    tiff = None
    if magic in TIFF_MAGIC and vendor in PLAIN_VENDORS:
        tiff = stack.enter_context(TiffFile(path))
        refusals.check_tiff(path, tiff)
    notes: list[str] = []
    mpp_xy, brightfield = None, True
    if tiff:
        mpp_xy, brightfield = declared_mpp(tiff), is_colour(main_series(tiff).keyframe)
        if has_other_scenes(tiff):
            notes.append("The file holds several scanned regions. Only the largest is read.")
    elif not vendor:
        mpp_xy, brightfield = _image_facts(path, magic)

    reader, source = _open(path, vendor, tiff)
    properties = dict(source.properties) if isinstance(source, OpenSlideSource) else {}
    if (vendor != "generic-tiff" or not mpp_xy) and "openslide.mpp-x" in properties:
        mpp_x = properties["openslide.mpp-x"]
        mpp_xy = float(mpp_x), float(properties.get("openslide.mpp-y", mpp_x))
    width, height = source.sizes[0]
    refusals.check_levels(path, source.sizes)
    if series:
        # OpenSlide looks at a DICOM file's frames only when it first reads one.
        source.read(0, Box(width - 1, height - 1, width, height))
    stored, bounds = (
        _stored_levels(source, series, notes),
        _bounds(properties, Box(0, 0, width, height)),
    )
    brightfield = (brightfield or source.channels_are_rgb) and not looks_fluorescent(
        source, stored[-1], bounds
    )
    red, green, blue, *_ = ImageColor.getrgb(
        "#" + properties.get("openslide.background-color", "ffffff" if brightfield else "000000")
    )
    # A scanner that fills unscanned glass with black was scanning fluorescence.
    brightfield = brightfield and max(red, green, blue) > 64
    if stored[-1].width * stored[-1].height > SLOW_OVERVIEW_PIXELS:
        notes.append(f"It has no pyramid, so its first overview is slow. {VIPS} gives it one.")
    if not brightfield:
        notes.append("This is a greyscale or fluorescence image: it can be viewed, not analysed.")
    if any(member.hides_ycbcr and member.is_level for member in series):
        notes.append("The DICOM header says RGB, but its tiles are YCbCr. They are read as YCbCr.")
    levels = pyramid.complete(stored)
    info = SlideInfo(
        path=str(path),
        name=identity.slide_name(path),
        fingerprint=identity.fingerprint(identity.member_files(path)),
        width=width,
        height=height,
        bounds=bounds,
        mpp=_plausible_mpp(mpp_xy, notes),
        levels=levels,
        has_icc=brightfield and _has_icc(source, notes),
        brightfield=brightfield,
        reader=reader,
        background=(red, green, blue),
        jpeg_tiles=find_jpeg_tiles(tiff, source, levels) if tiff else (),
        scan=digest(series[0].series, width, height)
        if series
        else scan_digest(tiff)
        if tiff
        else None,
    )
    return replace(info, warnings=tuple(notes))


def _image_facts(path: Path, magic: bytes) -> tuple[tuple[float, float] | None, bool]:
    """The declared pixel size of a PNG or JPEG, and whether it is in colour."""
    if not magic.startswith(IMAGE_MAGIC):
        raise SlideError(f"{path.name} is not in a supported slide or image format. {CONVERT}")
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path) as image,
        ):
            refusals.check_untiled(path, *image.size)
            dpi_x, dpi_y = image.info.get("dpi", (0, 0))
            mpp_xy = (25_400 / float(dpi_x), 25_400 / float(dpi_y)) if dpi_x and dpi_y else None
            return mpp_xy, Image.getmodebase(image.mode) != "L"
    except Image.DecompressionBombError:
        raise refusals.too_large(path) from None


def _open(path: Path, vendor: str | None, tiff: TiffFile | None) -> tuple[Reader, Source]:
    if not tiff:
        reader: Reader = "openslide" if vendor else "image"
        return reader, open_source(path, reader)
    page = main_series(tiff).keyframe
    # OpenSlide would open some of the others too, but miss their channels, depth or pyramid, or
    # believe a tag that says RGB over JPEG tiles that say YCbCr.
    is_plain = is_colour(page) and page.bitspersample == 8 and not (page.subifds or page.index)
    hides_ycbcr = vendor == "generic-tiff" and page.photometric == PHOTOMETRIC.RGB and page.is_jfif
    if vendor and is_plain and not hides_ycbcr:
        # It knows fewer codecs than tifffile does.
        with suppress(openslide.OpenSlideError):
            return "openslide", OpenSlideSource(path)
    source = open_source(path, "tiff")
    if source.held_pixels:
        source.read(0, Box(0, 0, 1, 1))
    return "tiff", source


def _stored_levels(source: Source, series: list[dicom.Instance], notes: list[str]) -> list[Level]:
    spacing = {member.size: member.mpp for member in series if member.is_level}
    full = source.sizes[0]
    levels: list[Level] = []
    for index, size in enumerate(source.sizes):
        downsample = pyramid.true_downsample(full, size)
        full_mpp, level_mpp = spacing.get(full), spacing.get(size)
        if downsample and full_mpp and level_mpp:
            expected_px = max(full) * full_mpp / level_mpp
            if abs(expected_px - max(size)) > max(2, 0.005 * max(size)):
                downsample = None
        if downsample is None:
            notes.append(
                f"The size of level {index} contradicts its pixel spacing or the slide's shape. "
                "It is left out, so zooming out may be slower."
            )
        elif not levels or downsample > levels[-1].downsample:
            levels.append(Level(*size, *source.tile_sizes[index], downsample, stored=index))
    return levels


def _bounds(properties: Mapping[str, str], canvas: Box) -> Box:
    left, top, width, height = (
        int(properties.get(f"openslide.bounds-{key}", 0)) for key in ("x", "y", "width", "height")
    )
    bounds = pyramid.overlap(Box(left, top, left + width, top + height), canvas)
    return bounds if bounds.width and bounds.height else canvas


def _plausible_mpp(mpp_xy: tuple[float, float] | None, notes: list[str]) -> float | None:
    if mpp_xy is None:
        return None
    x, y = mpp_xy
    low, high = MPP_RANGE
    if not (low <= x <= high and low <= y <= high):
        notes.append(f"The file's pixel size, {x:.4g} µm, is not plausible and was ignored.")
        return None
    if max(x, y) > MAX_ANISOTROPY * min(x, y):
        notes.append(f"The file's pixels, {x:.3g} × {y:.3g} µm, are not square; size ignored.")
        return None
    return round((x + y) / 2, 6)


def _has_icc(source: Source, notes: list[str]) -> bool:
    if profile := source.icc_profile():
        try:
            srgb_transform(profile)
        except (OSError, ValueError, ImageCms.PyCMSError):
            notes.append("The colour profile cannot be used, so colours are shown as stored.")
            return False
    return bool(profile)
