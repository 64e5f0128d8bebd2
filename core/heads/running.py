"""How far a call from a sample of a slide's patches may be from the call on all of them."""

import numpy as np
from scipy.stats import t as student

from core.heads.classifier import Classifier, Patches, take
from core.patches.order import along_curve

MIN_SAMPLE = 64
REPLICATES = 32


def running_margin(
    classifier: Classifier, sample: Patches, xy: np.ndarray, *, side_px: int, total: int
) -> float:
    """Half the width of a 95% interval for the final logit, from an even sample at `xy`.

    Such a sample is far more precise than a random one, so a plain bootstrap would be too wide.
    Here each patch is paired with its neighbour, and the call is made again from one of each pair.
    """
    pairs = along_curve(xy, side_px)[: len(xy) // 2 * 2].reshape(-1, 2)
    picks = np.random.default_rng(len(xy)).integers(2, size=(REPLICATES, len(pairs)))
    whole = classifier.explain(sample, weight=total / len(xy)).logit
    halves = [
        classifier.explain(
            take(sample, pairs[np.arange(len(pairs)), pick]), weight=total / len(pairs)
        )
        for pick in picks
    ]
    variance = np.mean([(half.logit - whole) ** 2 for half in halves]) * (1 - len(xy) / total)
    return float(student.ppf(0.975, REPLICATES) * np.sqrt(variance))
