"""Small pictures of cells and fibre bundles, drawn once and stamped many times.

Channels are haematoxylin, eosin and blood, as amounts from 0 to 255. Sizes are pixels at 0.5 µm.
"""

from collections.abc import Callable
from functools import cache

import cv2
import numpy as np
from numpy.random import Generator

from core.demo.fields import Bytes, Floats, noise

TURNS = 18
"""Orientations of each picture over half a circle."""

Picture = tuple[Floats, Floats]
"""Amounts [side, side, 3] and cover [side, side] of something that lies along the x axis."""
Painter = Callable[[Generator], Picture]


@cache
def bank(painter: Painter) -> list[list[tuple[Bytes, Bytes]]]:
    """Amounts and mask, by variant and then by turn, cropped evenly about their centre."""
    rng = np.random.default_rng(list(painter.__name__.encode()))
    variants = []
    for _ in range(_VARIANTS.get(painter, 32)):
        amounts, cover = painter(rng)
        layers = np.dstack([amounts, 255 * cover]).clip(0, 255).astype(np.uint8)
        variants.append([_turned(layers, -180 * turn / TURNS) for turn in range(TURNS)])
    return variants


def _turned(layers: Bytes, degrees: float) -> tuple[Bytes, Bytes]:
    side = len(layers)
    matrix = cv2.getRotationMatrix2D((side // 2, side // 2), degrees, 1)
    rotated = cv2.warpAffine(layers, matrix, (side, side), borderMode=cv2.BORDER_REPLICATE)
    mask = (rotated[..., 3] > 127).view(np.uint8)
    left, top, width, height = cv2.boundingRect(mask)
    left, top = min(left, side - left - width), min(top, side - top - height)
    crop = np.s_[top : side - top, left : side - left]
    return np.asarray(cv2.cvtColor(rotated[crop], cv2.COLOR_RGBA2RGB), np.uint8), mask[crop].copy()


def _plane(radius: float) -> tuple[Floats, Floats]:
    half = int(radius) + 2
    y, x = np.mgrid[-half : half + 1, -half : half + 1].astype(np.float32)
    return x, y


def _lump(rng: Generator, x: Floats, y: Floats, long: float, short: float, rough: float) -> Floats:
    """Distance from the centre of an uneven ellipse, 1 on its outline."""
    angle = np.arctan2(y / short, x / long)
    bumps = sum(rng.normal(0, rough) * np.cos(k * angle + rng.uniform(0, 7)) for k in (2, 3, 4, 5))
    return np.hypot(x / long, y / short) / (1 + np.clip(bumps, -0.25, 0.25))


def _amounts(haematoxylin: Floats | float, eosin: Floats | float, blood: Floats | float) -> Floats:
    return np.dstack(np.broadcast_arrays(haematoxylin, eosin, blood))


def _nucleus(
    rng: Generator,
    long: float,
    short: float,
    *,
    dark: float,
    rough: float = 0.03,
    nucleoli: int = 0,
    room: float = 0,
) -> Picture:
    """Clumped chromatin inside a darker membrane; `room` widens the picture for cytoplasm."""
    x, y = _plane(max(1.25 * long, room))
    radius = _lump(rng, x, y, long, short, rough)
    chromatin = dark + 27 * noise(rng, x.shape, 2)
    chromatin += 0.45 * (215 - dark) * np.exp(-(((1 - radius) * short / 1.4) ** 2))
    eosin = np.full(x.shape, 60.0)
    for _ in range(nucleoli):
        at_x, at_y = rng.uniform(-0.4, 0.4, 2) * (long, short)
        spot = np.exp(-((np.hypot(x - at_x, y - at_y) / (short * rng.uniform(0.16, 0.27))) ** 4))
        chromatin += spot * (195 - chromatin)
        eosin += 110 * spot
    return _amounts(chromatin, eosin, 0), np.clip((1 - radius) * short + 0.5, 0, 1)


def lymphocyte(rng: Generator) -> Picture:
    radius = rng.uniform(4.2, 5.8)
    if rng.random() < 0.1:
        return _nucleus(rng, 1.5 * radius, 1.25 * radius, dark=85, nucleoli=1)
    return _nucleus(rng, radius * rng.uniform(1, 1.2), radius, dark=rng.uniform(115, 205))


def spindle(rng: Generator) -> Picture:
    long, short = rng.uniform(8, 16), rng.uniform(1.9, 3.6)
    return _nucleus(rng, long, short, dark=rng.uniform(105, 175), rough=0.06)


def columnar(rng: Generator) -> Picture:
    long, short = rng.uniform(7, 11.5), rng.uniform(4, 5.8)
    return _nucleus(rng, long, short, dark=rng.uniform(70, 150), nucleoli=int(rng.integers(2)))


def pleomorphic(rng: Generator, dab: float = 0) -> Picture:
    """A large cell whose nucleus is mostly open with plain nucleoli, and sometimes smudged."""
    short = min(7 + rng.gamma(2, 1.5), 17)
    long = short * rng.uniform(1.05, 1.55)
    dark = rng.uniform(150, 195) if rng.random() < 0.14 else rng.uniform(55, 115)
    nucleoli = int(rng.integers(1, 3))
    room = 1.25 * (long + 8)
    nucleus, cover = _nucleus(rng, long, short, dark=dark, rough=0.06, nucleoli=nucleoli, room=room)
    x, y = _plane(room)
    radius = _lump(rng, x, y, long + 8, short + 7, 0.06)
    body = rng.uniform(0.8, 1.2) + 0.1 * noise(rng, x.shape, 5) - 0.45 * radius**8
    cytoplasm = _amounts(27 * body, 90 * body, 0).clip(14) * (1, 1, 0)
    cytoplasm[..., 2] = dab * (0.5 * body + np.minimum(radius, 1) ** 7)
    return cytoplasm + cover[..., None] * (nucleus - cytoplasm), 1.0 * (radius < 1)


def marked(rng: Generator) -> Picture:
    """A pleomorphic cell with DAB in place of blood: in its cytoplasm, and most at its membrane."""
    return pleomorphic(rng, dab=rng.uniform(60, 170))


def ghost(rng: Generator) -> Picture:
    """A dead cell: a clot of eosin that has lost its nucleus."""
    short = rng.uniform(4, 11)
    x, y = _plane(2 * short)
    radius = _lump(rng, x, y, short * rng.uniform(1, 1.6), short, 0.12)
    eosin = rng.uniform(60, 125) + 20 * noise(rng, x.shape, 2.5)
    return _amounts(0.17 * eosin, 0.85 * eosin, 0.12 * eosin), 1.0 * (radius < 1)


def debris(rng: Generator) -> Picture:
    radius = min(1.1 + rng.gamma(1.5, 0.6), 3.3)
    return _nucleus(rng, radius * rng.uniform(1, 1.5), radius, dark=rng.uniform(110, 220))


def red_cell(rng: Generator) -> Picture:
    x, y = _plane(7)
    radius = _lump(rng, x, y, 6, rng.uniform(3, 6), 0.03)
    blood = rng.uniform(115, 175) * (1 - 0.35 * np.exp(-6 * radius**2) - 0.35 * radius**6)
    return _amounts(0, 40, blood), 1.0 * (radius < 1)


def collagen(rng: Generator) -> Picture:
    """A crimped, tapering bundle of fibrils, often with a cleft along one side."""
    long, short = rng.uniform(45, 85), rng.uniform(4, 14)
    x, y = _plane(long)
    for amplitude, period in ((rng.uniform(0, 3), rng.uniform(30, 52)), (rng.uniform(2, 7), 150)):
        y = y + amplitude * np.sin(2 * np.pi * x / period + rng.uniform(0, 7))
    width = short * np.maximum(1 - (x / long) ** 2, 1e-3)
    fibrils = np.interp(y, np.arange(-16, 16, 1.7), rng.standard_normal(19))
    eosin = rng.uniform(55, 118) * (1 + 0.2 * fibrils + 0.1 * noise(rng, x.shape, 14))
    eosin *= 1 - rng.uniform(0.2, 0.95) * np.clip((y - width + 3.5) / 1.5, 0, 1)
    return _amounts(0.09 * eosin, eosin, 0), 1.0 * (np.abs(y) < width) * (np.abs(x) < long)


_VARIANTS: dict[Painter, int] = {pleomorphic: 96, marked: 96, red_cell: 12}
