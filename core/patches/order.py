"""The order of work: any first part of it covers the tissue evenly."""

import numpy as np

from core.geometry import Box


def along_curve(xy: np.ndarray, side_px: int) -> np.ndarray:
    """Indices that visit (n, 2) corners along a Hilbert curve, so that neighbours stay close."""
    x, y = ((xy - xy.min(axis=0)) // side_px).astype(np.int64).T
    position = np.zeros(len(xy), np.int64)
    for bit in reversed(range(int(max(x.max(), y.max())).bit_length())):
        half = 1 << bit
        right, lower = x >= half, y >= half
        position = position * 4 + ((3 * right) ^ lower)
        x, y = x % half, y % half
        mirrored = right & ~lower
        x, y = np.where(mirrored, half - 1 - x, x), np.where(mirrored, half - 1 - y, y)
        x, y = np.where(lower, x, y), np.where(lower, y, x)
    return np.argsort(position, kind="stable")


def even_order(xy: np.ndarray, side_px: int) -> np.ndarray:
    """Indices whose first 2**k hold one patch from each of 2**k equal stretches of the curve.

    This is bit-reversed order, with a coin toss at each halving so that no regular pattern in the
    tissue can keep step with it.
    """
    random = np.random.default_rng(0)
    count = len(xy)
    place, size = np.arange(count), np.full(count, count)
    stretch, turn = np.zeros(count, np.int64), np.zeros(count, np.int64)
    for depth in range((count - 1).bit_length()):
        toss = random.integers(2, size=1 << depth)[stretch]
        # The larger half of an odd stretch goes first, which keeps the turns free of gaps.
        left_size = (size + 1 - toss) // 2
        right = place >= left_size
        turn |= (right ^ toss) << depth
        place, size = np.where(right, [place - left_size, size - left_size], [place, left_size])
        stretch = stretch * 2 + right
    return along_curve(xy, side_px)[np.argsort(turn)]


class Waiting:
    """Deals indices into `xy` in the given order, those that touch the visible region first.

    A deal takes time for its own size only, except the first after the region has moved.
    """

    def __init__(self, xy: np.ndarray, order: np.ndarray, *, side_px: int) -> None:
        self._xy, self._side_px = xy, side_px
        self._dealt = np.zeros(len(xy), bool)
        self._rest, self._seen = order, order[:0]
        self._visible: Box | None = None

    def take(self, size: int, visible: Box | None) -> np.ndarray:
        """Fewer than `size` only at the end."""
        if visible != self._visible:
            self._visible = visible
            self._seen = self._touching(visible) if visible else self._rest[:0]
        taken, self._seen = self._seen[:size], self._seen[size:]
        self._dealt[taken] = True
        while (short := size - len(taken)) and len(self._rest):
            more, self._rest = self._rest[:short], self._rest[short:]
            taken = np.concatenate([taken, more[~self._dealt[more]]])
        return taken

    def _touching(self, box: Box) -> np.ndarray:
        self._rest = self._rest[~self._dealt[self._rest]]
        x, y = self._xy[self._rest].T
        seen = (x + self._side_px > box.left) & (x < box.right)
        seen &= (y + self._side_px > box.top) & (y < box.bottom)
        return self._rest[seen]
