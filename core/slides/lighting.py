"""Telling fluorescence from brightfield by its pixels, since an RGB file seldom says."""

from contextlib import suppress

import numpy as np

from core.geometry import Box
from core.slides.info import Level
from core.slides.pyramid import tile_box, tiles_under
from core.slides.sources import Pixels, Source

SAMPLES_ACROSS = 5
# Grey levels.
BLACK, DARK, GLASS, TINT = 24, 64, 160, 12


def is_dark_field(rgb: Pixels) -> bool:
    """[n, 3]: mostly dark, and what is lit is neither glass nor stain, as it is beside padding."""
    low, high = rgb.min(axis=1), rgb.max(axis=1)
    pale = (low > GLASS) | ((low > DARK) & (high - low > TINT))
    dark = np.median(rgb.mean(axis=1)) < DARK or np.median(low) < BLACK / 2
    return bool(dark and 2 * pale.sum() <= (high > BLACK).sum())


def looks_fluorescent(source: Source, level: Level, bounds: Box) -> bool:
    """Reads single tiles of a stored level. For brightfield, the first nearly always settles it."""
    assert level.stored is not None
    samples = []
    for tile in _spread(level, bounds):
        # Damage is reported where the pixels are needed.
        with suppress(Exception):
            rgba = source.read(level.stored, tile_box(level, *tile))[::4, ::4]
            samples.append(rgb := rgba[rgba[..., 3] == 255][:, :3])
            if len(rgb) and (rgb.min(axis=1) > GLASS).mean() > 0.5:
                return False
    return any(map(len, samples)) and is_dark_field(np.concatenate(samples))


def _spread(level: Level, bounds: Box) -> list[tuple[int, int]]:
    steps = (np.arange(SAMPLES_ACROSS) + 0.5) / SAMPLES_ACROSS
    xs, ys = (
        ((start + steps * length) / level.downsample).astype(int).tolist()
        for start, length in ((bounds.left, bounds.width), (bounds.top, bounds.height))
    )
    tiles = (tiles_under(level, Box(x, y, x + 1, y + 1)) for y in ys for x in xs)
    return list(dict.fromkeys(tile for found in tiles for tile in found))
