"""Draws a layout as tissue: how much haematoxylin, eosin and blood lies at each pixel."""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from core.demo import sprites
from core.demo.canvas import Canvas
from core.demo.fields import (
    Bytes,
    Floats,
    along,
    blurred,
    headings,
    noise,
    rounded,
    turned,
    voronoi,
)
from core.demo.layout import CELL_PX, GLASS, Layout, Tissue

Region = NDArray[np.bool_]
_BLOCK_PX = 512


def draw_tissue(
    layout: Layout, rng: Generator, *, tumour_cell: sprites.Painter = sprites.pleomorphic
) -> Bytes:
    """Amounts [h, w, 3] of haematoxylin, eosin and blood, all zero on bare glass."""
    canvas = Canvas(layout, rng)
    canvas.flood(layout != GLASS, (5, 52, 0))
    _stroma(canvas, layout == Tissue.STROMA)
    _necrosis(canvas, layout == Tissue.NECROSIS)
    _fat(canvas, layout == Tissue.FAT)
    _lymphoid(canvas, layout == Tissue.LYMPHOID)
    _pleomorphic_sheet(canvas, layout == Tissue.PLEOMORPHIC_TUMOUR, tumour_cell)
    _glands(canvas, layout == Tissue.GLANDULAR_TUMOUR)
    surface = (layout != GLASS) & (blurred(layout == GLASS, 1) > 0.2)
    _fibres(canvas, surface, spacing=44)
    _vessels(canvas)
    _tears(canvas)
    _mottle(canvas)
    return canvas.amounts


def _fibres(canvas: Canvas, chance: NDArray, *, spacing: float) -> None:
    for painter, apart in ((sprites.collagen, spacing), (sprites.spindle, 1.9 * spacing)):
        xy = canvas.points(chance, apart)
        canvas.stamp(painter, xy, canvas.at(canvas.flow, xy) + canvas.rng.normal(0, 0.12, len(xy)))


def _stroma(canvas: Canvas, region: Region) -> None:
    canvas.flood(region, (4, 30, 0))
    _fibres(
        canvas, region * np.clip(0.85 + 0.25 * canvas.noise(300, octaves=2), 0.4, 1), spacing=23
    )
    spill = blurred(canvas.layout == Tissue.LYMPHOID, 6) + 0.12 * blurred(~region, 8)
    inflamed = (0.012 + 1.3 * spill**1.5) * np.exp(0.8 * canvas.noise(200, octaves=2))
    canvas.stamp(sprites.lymphocyte, canvas.points(region * inflamed, 17))


def _necrosis(canvas: Canvas, region: Region) -> None:
    canvas.flood(region, (5, 38, 4))
    canvas.stamp(sprites.ghost, canvas.points(region * (0.7 + 0.5 * canvas.noise(70)), 13))
    rim = 1 - blurred(region, 4)
    dust = 0.05 + 0.2 * canvas.noise(60, octaves=2) + 0.5 * rim
    canvas.stamp(sprites.debris, canvas.points(region * dust, 13))
    canvas.stamp(sprites.red_cell, canvas.points(region * 0.12 * canvas.noise(110), 16))


def _lymphoid(canvas: Canvas, region: Region) -> None:
    canvas.flood(region, (22, 52, 0))
    crowding = region * (0.92 + 0.1 * canvas.noise(220, octaves=3))
    canvas.stamp(sprites.lymphocyte, canvas.points(crowding, 12, jitter=0.33))


def _pleomorphic_sheet(canvas: Canvas, region: Region, cell: sprites.Painter) -> None:
    canvas.flood(region, (14, 50, 0))
    _fibres(canvas, region, spacing=45)
    canvas.stamp(sprites.lymphocyte, canvas.points(region, 60))
    between_septa = np.abs(canvas.noise(230)) > 0.15
    xy = canvas.points(region & between_septa, 30, jitter=0.38)
    canvas.stamp(cell, xy, canvas.at(canvas.flow, xy) + canvas.rng.random(len(xy)))


def _packed(
    canvas: Canvas, region: Region, *, spacing: float, gap: float, bend: float, corners: int
) -> Iterator[Floats]:
    """Outlines of unequal bodies that fill a region, `gap` apart and bent by about `bend` px."""
    if not region.any():
        return
    # Unused seeds beyond the border keep the outermost bodies closed.
    around = blurred(region, 2 * spacing / CELL_PX) > 0.01
    seeds = canvas.points(around * (0.87 + 0.1 * canvas.noise(400)), spacing, jitter=0.42)
    push = bend * np.dstack([canvas.noise(1.3 * spacing) for _ in range(2)])
    for polygon, wanted in zip(voronoi(seeds), canvas.at(region, seeds), strict=True):
        if wanted and np.ptp(polygon, axis=0).max() < 2.8 * spacing:
            outline = along(polygon, corners)
            x, y = (outline / CELL_PX).T.astype(np.float32, order="C")
            outline += cv2.remap(push, x[None], y[None], cv2.INTER_LINEAR)[0]
            yield _inset(rounded(outline, 2), gap / 2)


def _inset(outline: Floats, depth: float | Floats) -> Floats:
    """Moves each point towards the centre, never more than most of the way."""
    spokes = outline - outline.mean(axis=0)
    return outline - spokes * np.minimum(depth / np.hypot(*spokes.T), 0.93)[:, None]


def _fat(canvas: Canvas, region: Region) -> None:
    canvas.flood(region, (12, 92, 0))
    canvas.stamp(sprites.red_cell, canvas.points(region, 34))
    for outline in _packed(canvas, region, spacing=64, gap=1, bend=4, corners=26):
        canvas.trace(outline, (14, canvas.rng.uniform(60, 115), 0), 5)
        canvas.fill(
            _inset(outline, canvas.rng.normal(0.9, 0.7, len(outline))),
            (1, canvas.rng.uniform(3, 7), 0),
        )
        if canvas.rng.random() < 0.4:
            canvas.stamp(sprites.spindle, outline[:1], headings(outline)[:1])


def _glands(canvas: Canvas, region: Region) -> None:
    rng = canvas.rng
    _fibres(canvas, region, spacing=36)
    nuclei, angles = [], []
    for packed in _packed(canvas, region, spacing=104, gap=11, bend=12, corners=30):
        outline = rounded(packed, 2)
        tone = rng.uniform(0.85, 1.15)
        canvas.fill(outline, (34 * tone, 72 * tone, 0))
        depth = rng.uniform(30, 42) + rng.normal(0, 2.5, len(outline))
        lumen = rounded(_inset(outline, depth), 1)
        canvas.fill(_inset(outline, depth - 9), (22 * tone, 88 * tone, 0))
        canvas.fill(lumen, (3, rng.uniform(3, 30), 0))
        perimeter = cv2.arcLength(outline.astype(np.float32), True)
        for row_depth, apart in ((19, 38), (10, 13)):
            row = along(_inset(outline, row_depth), int(perimeter / apart) + 3)
            nuclei.append(row + rng.normal(0, 1.7, row.shape))
            angles.append(headings(row) + rng.normal(np.pi / 2, 0.2, len(row)))
    if nuclei:
        canvas.stamp(sprites.columnar, np.vstack(nuclei), np.concatenate(angles))


def _vessels(canvas: Canvas) -> None:
    stroma = blurred(canvas.layout == Tissue.STROMA, 3) > 0.97
    cellular = np.isin(canvas.layout, (Tissue.LYMPHOID, Tissue.PLEOMORPHIC_TUMOUR))
    for centre in canvas.points(0.5 * (blurred(cellular, 2) > 0.97), 330):
        _vessel(canvas, centre, canvas.rng.uniform(6, 11))
    for centre in canvas.points(stroma * (0.5 + 0.3 * canvas.noise(700)), 230):
        _vessel(canvas, centre, min(8 + canvas.rng.exponential(9), 34))
    for centre in canvas.points(0.7 * (blurred(stroma, 5) > 0.95), 800):
        _vessel(canvas, centre, canvas.rng.uniform(30, 48))


def _vessel(canvas: Canvas, centre: Floats, radius: float) -> None:
    rng = canvas.rng
    around = np.linspace(0, 2 * np.pi, 28, endpoint=False)
    oval = np.column_stack([rng.uniform(1.1, 2.2) * np.cos(around), np.sin(around)])
    uneven = rounded(radius * oval * rng.normal(1, 0.17, (len(oval), 1)), 3)
    shape = turned(uneven, canvas.at(canvas.flow, centre[None])[0])
    lumen = centre + shape
    wall = 4 + radius * rng.uniform(0.15, 0.45)
    for depth in np.arange(wall, 0, -2.5):
        canvas.fill(_inset(lumen, -depth), (13, rng.uniform(70, 135), 0))
    canvas.fill(lumen, (1, 7, 0))
    cells = int(radius**2 * rng.uniform(0.03, 0.12)) + 1
    spread = np.sqrt(rng.random((cells, 1))) * (1 - 5 / radius)
    canvas.stamp(sprites.red_cell, centre + spread * shape[rng.integers(len(shape), size=cells)])
    for depth in (2, wall):
        lining = _inset(lumen, -depth)
        chosen = rng.random(len(lining)) < radius / 130
        canvas.stamp(sprites.spindle, lining[chosen], headings(lining)[chosen])


def _tears(canvas: Canvas) -> None:
    """Thin splits that open along the grain when a section is cut."""
    rng = canvas.rng
    brittle = np.isin(canvas.layout, (Tissue.STROMA, Tissue.NECROSIS))
    for centre in canvas.points(0.55 * brittle + 0.08 * (canvas.layout != GLASS), 420):
        steps = int(rng.uniform(18, 65))
        direction = canvas.at(canvas.flow, centre[None])[0]
        spine = np.column_stack([7.0 * np.arange(steps), rng.normal(0, 2.6, steps).cumsum()])
        opening = rng.uniform(2, 8) * np.sin(np.linspace(0, np.pi, steps))
        sides = np.outer(opening, (0, 1)) * rng.uniform(0.5, 1.4, (2, steps, 1))
        split = np.vstack([spine + sides[0], (spine - sides[1])[::-1]]) - spine.mean(axis=0)
        canvas.fill(centre + turned(split, direction), (0, 0, 0))


def _mottle(canvas: Canvas) -> None:
    """Multiplies in a fine grain, and the slow drift of thickness and stain uptake."""
    span = (2 * _BLOCK_PX, 2 * _BLOCK_PX)
    texture = 0.075 * noise(canvas.rng, span, 2) + 0.05 * noise(canvas.rng, span, 6)
    grain = np.dstack([128 * (1 + texture)] * 3).astype(np.uint8)
    thickness = 1 + 0.075 * canvas.noise(500, octaves=5, fade=0.8)
    drift = np.dstack([thickness + 0.05 * canvas.noise(800, octaves=3) for _ in range(3)])
    coarse = (128 * drift).astype(np.uint8)
    for top in range(0, canvas.size[1], _BLOCK_PX):
        for left in range(0, canvas.size[0], _BLOCK_PX):
            block = canvas.amounts[top : top + _BLOCK_PX, left : left + _BLOCK_PX]
            if not block.any():
                continue
            height, width = block.shape[:2]
            cells = coarse[
                top // CELL_PX : (top + height) // CELL_PX,
                left // CELL_PX : (left + width) // CELL_PX,
            ]
            x, y = canvas.rng.integers(_BLOCK_PX, size=2)
            for gain in (cv2.resize(cells, (width, height)), grain[y : y + height, x : x + width]):
                cv2.multiply(block, gain, block, scale=1 / 128)
