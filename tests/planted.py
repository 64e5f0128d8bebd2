"""Slides made of patches whose kind is known."""

import cv2
import numpy as np

from core.demo.svs import write_svs

GLASS = -1
COLOURS = np.array([(225, 130, 175), (130, 70, 160), (200, 70, 100)])
SIDE = 224


def bands(rows=6, columns=9):
    """Three upright bands of tissue, with a margin of glass."""
    kinds = np.tile(np.arange(columns) * 3 // columns, (rows, 1))
    return np.pad(kinds, 1, constant_values=GLASS)


def picture(kinds, *, seed=0, side=SIDE):
    """The same seed gives the same tissue at any `side`."""
    random = np.random.default_rng(seed)
    grains = np.kron(kinds, np.ones((28, 28), int))
    tissue = COLOURS[grains] + random.normal(0, 14, (*grains.shape, 1))
    rgb = np.where(grains[..., None] == GLASS, 243, tissue).clip(0, 255).astype(np.uint8)
    size = (kinds.shape[1] * side, kinds.shape[0] * side)
    return cv2.resize(rgb, size, interpolation=cv2.INTER_NEAREST)


def write_slide(path, kinds=None, *, seed=0, mpp=0.5, side=SIDE):
    write_svs(path, picture(bands() if kinds is None else kinds, seed=seed, side=side), mpp=mpp)
    return path


def kind_at(kinds, xy, side=SIDE):
    return kinds[xy[:, 1] // side, xy[:, 0] // side]
