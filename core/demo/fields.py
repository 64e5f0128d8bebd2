"""Seeded noise, scattered points and rounded outlines, from which tissue is drawn."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Bytes = NDArray[np.uint8]


def noise(
    rng: Generator, shape: tuple[int, ...], scale: float, *, octaves: int = 1, fade: float = 0.55
) -> Floats:
    """Unit-variance hills `scale` pixels wide. Each octave is half as wide and `fade` as high."""
    height, width = shape[:2]
    total = np.zeros((height, width), np.float32)
    for octave in range(octaves):
        step = max(1.0, scale / 2**octave)
        knots = rng.standard_normal((int(height / step) + 2, int(width / step) + 2), np.float32)
        total += fade**octave * cv2.resize(knots, (width, height), interpolation=cv2.INTER_CUBIC)
    return (total - total.mean()) / total.std()


def blurred(image: NDArray, sigma: float) -> Floats:
    return np.asarray(cv2.GaussianBlur(image.astype(np.float32), (0, 0), sigma), np.float32)


def scatter(rng: Generator, size: tuple[int, int], spacing: float, *, jitter: float) -> Floats:
    """[n, 2] points over (width, height): a hexagonal lattice, shaken by a part of its spacing."""
    x, y = np.meshgrid(
        np.arange(0, size[0], spacing, dtype=np.float32),
        np.arange(0, size[1], spacing * 0.866, dtype=np.float32),
    )
    x[::2] += spacing / 2
    xy = np.column_stack([x.ravel(), y.ravel()])
    return xy + (2 * rng.random(xy.shape, np.float32) - 1) * jitter * spacing


def voronoi(xy: Floats) -> list[Floats]:
    """The polygon around each of the points."""
    left, top, width, height = cv2.boundingRect(xy.astype(np.float32))
    plane = cv2.Subdiv2D((left - 1, top - 1, width + 2, height + 2))
    plane.insert(xy.tolist())
    return [np.asarray(polygon, np.float32) for polygon in plane.getVoronoiFacetList([])[0]]


def along(outline: Floats, count: int) -> Floats:
    """`count` evenly spaced points on a closed outline."""
    closed = np.vstack([outline, outline[:1]])
    travelled = np.concatenate([[0], np.hypot(*np.diff(closed, axis=0).T).cumsum()])
    stops = np.arange(count) * travelled[-1] / count
    return np.column_stack([np.interp(stops, travelled, axis) for axis in closed.T])


def rounded(outline: Floats, passes: int) -> Floats:
    """A closed outline with its corners worn down."""
    index = np.arange(len(outline))
    for _ in range(passes):
        outline = (outline[index - 1] + outline + outline[index + 1 - len(index)]) / 3
    return outline


def headings(outline: Floats) -> Floats:
    """The direction of a closed outline at each of its points, in radians."""
    step = np.roll(outline, -1, axis=0) - np.roll(outline, 1, axis=0)
    return np.arctan2(step[:, 1], step[:, 0])


def turned(xy: Floats, angle: float) -> Floats:
    cos, sin = np.cos(angle), np.sin(angle)
    return xy @ np.array([[cos, sin], [-sin, cos]])
