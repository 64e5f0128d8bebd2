"""How many of a mixture's components count as prototypes."""

import numpy as np
from scipy.ndimage import gaussian_filter1d


def count_to_knee(weights: np.ndarray, *, smoothing: float) -> int:
    """How many of the heaviest weights lie up to the knee of their cumulative curve; at least 2.

    The knee is Kneedle's: the point furthest above the chord between the curve's ends.
    """
    ranked = np.sort(weights.astype(np.float64))[::-1]
    curve = np.cumsum(gaussian_filter1d(ranked, max(smoothing * ranked.std(), 1e-6)))
    above_chord = curve - np.linspace(curve[0], curve[-1], len(curve))
    return max(int(above_chord.argmax()) + 1, 2)
