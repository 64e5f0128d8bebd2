"""What is known about a slide without reading its pixels. Imports nothing heavy."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from core.errors import SlideError
from core.geometry import Box

# µm/px. A file's own value outside this range is a printer's dpi or a slip of units.
MPP_RANGE = (0.05, 10.0)
# People also type in the scale of an overview image, which is coarser than any scan.
TYPED_MPP_RANGE = (0.05, 50.0)

Reader = Literal["openslide", "tiff", "image"]


@dataclass(frozen=True, slots=True)
class Level:
    """Pixel (x, y) of a level has its corner at (x, y) * downsample on level 0."""

    width: int
    height: int
    tile_width: int
    tile_height: int
    downsample: float
    stored: int | None = None
    """The reader's number for this level; None for one that is computed from a finer level."""


@dataclass(frozen=True, slots=True)
class JpegTiles:
    """Where a TIFF lists one level's JPEG tiles, so that serving them needs no TIFF parser."""

    level: int
    offsets_at: int
    offset_format: str
    lengths_at: int
    length_format: str
    header_hex: str


@dataclass(frozen=True, slots=True)
class SlideInfo:
    path: str
    name: str
    fingerprint: str
    width: int
    height: int
    bounds: Box
    """The scanned area, clipped to the canvas."""
    mpp: float | None
    levels: tuple[Level, ...]
    """Full resolution first."""
    has_icc: bool = False
    brightfield: bool = True
    warnings: tuple[str, ...] = ()
    reader: Reader = "openslide"
    background: tuple[int, int, int] = (255, 255, 255)
    jpeg_tiles: tuple[JpegTiles, ...] = ()
    scan: str | None = None
    """Outlasts an edited header or a removed label, for the formats in which that can be told."""

    def jpeg_tiles_of(self, level: int) -> JpegTiles | None:
        return next((tiles for tiles in self.jpeg_tiles if tiles.level == level), None)

    def to_json(self) -> dict[str, Any]:
        fields = asdict(self).items()
        return {key: list(value) if isinstance(value, tuple) else value for key, value in fields}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "SlideInfo":
        nested: dict[str, Any] = {
            "bounds": Box(**fields["bounds"]),
            "levels": tuple(Level(**level) for level in fields["levels"]),
            "warnings": tuple(fields["warnings"]),
            "background": tuple(fields["background"]),
            "jpeg_tiles": tuple(JpegTiles(**tiles) for tiles in fields["jpeg_tiles"]),
        }
        return cls(**(fields | nested))


def check_mpp(value: object) -> float:
    """A pixel size that somebody typed, as a number."""
    low, high = TYPED_MPP_RANGE
    try:
        mpp = float(str(value))
    except ValueError:
        mpp = 0.0
    if not low <= mpp <= high:
        raise SlideError(
            f"{value!r} is not a usable pixel size. Enter microns per pixel, from {low:g} to "
            f"{high:g}: about 0.5 for a 20× scan and 0.25 for a 40× scan."
        )
    return mpp
