"""The one frame: OpenSlide's level-0 pixels. Points are (x, y); arrays are [row, column]."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Box:
    """Level-0 pixels; right and bottom are excluded."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top


@dataclass(frozen=True, slots=True)
class Raster:
    """Where a coarse image lies: the corner of its pixel [0, 0], and the side of each pixel."""

    left: int
    top: int
    downsample: float


def side_px(side_um: float, *, um_per_px: float) -> int:
    return max(1, round(side_um / um_per_px))
