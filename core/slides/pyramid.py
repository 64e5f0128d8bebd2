"""Arithmetic on pyramid levels."""

import math
from collections.abc import Iterable

from core.geometry import Box
from core.slides.info import Level

TILE_PX = 256
STEP = 4
# Ratios come from rounded sizes, so a level of 4.0001 has to serve a request for 4.
TOLERANCE = 1.01


def true_downsample(full: tuple[int, int], size: tuple[int, int]) -> float | None:
    """None when no one ratio fits both axes, as with a level that was padded or cropped.

    OpenSlide averages the two axes' ratios, so on a long, thin slide the rounding of the short
    axis moves the far end by many pixels.
    """
    measured = max(full) / max(size)
    for ratio, slack_px in (
        (2 ** round(math.log2(measured)), 1),
        (max(1, round(measured)), 1),
        (measured, 2),
    ):
        if all(
            abs(whole / ratio - part) < slack_px for whole, part in zip(full, size, strict=True)
        ):
            return float(ratio)
    return None


def complete(stored: list[Level]) -> tuple[Level, ...]:
    """Adds levels in the gaps and at the coarse end, down to about one tile."""
    levels = []
    for level, coarser in zip(stored, [*stored[1:], None], strict=True):
        levels.append(level)
        while (
            coarser.downsample > 1.25 * STEP * level.downsample
            if coarser
            else max(level.width, level.height) > 2 * TILE_PX
        ):
            width, height = max(1, level.width // STEP), max(1, level.height // STEP)
            level = Level(width, height, TILE_PX, TILE_PX, level.downsample * STEP)
            levels.append(level)
    return tuple(levels)


def stored_levels(levels: Iterable[Level]) -> list[Level]:
    return [level for level in levels if level.stored is not None]


def best_level(levels: Iterable[Level], downsample: float) -> Level:
    """The coarsest level that has the detail asked for, else the finest."""
    finest, *others = levels
    return [finest, *(each for each in others if each.downsample <= downsample * TOLERANCE)][-1]


def tile_box(level: Level, column: int, row: int) -> Box:
    """In the level's own pixels, clipped to the level."""
    left, top = column * level.tile_width, row * level.tile_height
    if not (0 <= left < level.width and 0 <= top < level.height):
        raise IndexError(f"There is no tile at column {column}, row {row}.")
    right, bottom = left + level.tile_width, top + level.tile_height
    return Box(left, top, min(right, level.width), min(bottom, level.height))


def tiles_under(level: Level, box: Box) -> list[tuple[int, int]]:
    """(column, row) of each tile that a box of the level's own pixels touches."""
    box = overlap(box, Box(0, 0, level.width, level.height))
    if not (box.width and box.height):
        return []
    columns = range(box.left // level.tile_width, math.ceil(box.right / level.tile_width))
    rows = range(box.top // level.tile_height, math.ceil(box.bottom / level.tile_height))
    return [(column, row) for row in rows for column in columns]


def overlap(a: Box, b: Box) -> Box:
    """Has no width or no height where the boxes do not meet."""
    left, top = max(a.left, b.left), max(a.top, b.top)
    return Box(left, top, max(left, min(a.right, b.right)), max(top, min(a.bottom, b.bottom)))


def within(outer: Box, inner: Box) -> tuple[slice, slice]:
    """Indexes `inner` in an array that holds `outer`."""
    return (
        slice(inner.top - outer.top, inner.bottom - outer.top),
        slice(inner.left - outer.left, inner.right - outer.left),
    )
