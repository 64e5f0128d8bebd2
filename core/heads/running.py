"""How far a call from a sample of a slide's patches may be from the call on all of them."""

import numpy as np
import torch
from scipy.stats import t as student

from core.heads.classifier import Classifier, Patches, take
from core.heads.familiarity import JUDGED_ROWS
from core.patches.order import along_curve

MIN_SAMPLE = 64
REPLICATES = 32
STANDARD_ERRORS = 3.0
"""A sample is judged many times as it grows, and no look may raise a false alarm."""
GROWTH = 1.2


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


class RunningFamiliarity:
    """Tells early that a slide will prove unlike the training data, from a bounded sample."""

    def __init__(self, classifier: Classifier, counted: np.ndarray) -> None:
        """`counted` are the indices of the patches that the call will rest on, in even order."""
        self._classifier, self._wanted = classifier, counted[:JUDGED_ROWS].copy()
        self._rows: dict[int, np.ndarray] = {}
        self._judged, self._unfamiliar = 0, False

    def add(self, indices: np.ndarray, features: np.ndarray) -> None:
        wanted = np.isin(indices, self._wanted)
        self._rows.update(zip(indices[wanted].tolist(), features[wanted], strict=True))

    def is_unfamiliar(self, even: np.ndarray) -> bool:
        """From those patches, all added, that are an even sample."""
        held = even[even <= self._wanted[-1]].tolist()
        if len(held) > GROWTH * self._judged:
            self._judged = len(held)
            self._unfamiliar = self._judge(np.stack([self._rows[index] for index in held]))
        return self._unfamiliar

    def _judge(self, rows: np.ndarray) -> bool:
        familiarity, screen = self._classifier.familiarity, self._classifier.screen
        unseen = 1 - len(rows) / len(self._wanted)
        rows = rows[screen.passes(rows)] if screen else rows
        if len(rows) < 2:
            # A score from artefacts alone means nothing, as on a finished slide.
            return not len(rows)
        # The distance errs as the patches spread along the line from the cohort to their mean.
        centred = torch.from_numpy(rows).to(familiarity.centre.device) - familiarity.centre
        line = torch.nn.functional.normalize(centred.mean(0) @ familiarity.whitening, dim=0)
        spread = float((centred @ (familiarity.whitening @ line)).std())
        error = spread * (unseen / len(rows)) ** 0.5
        return familiarity.unfamiliarity(rows) - STANDARD_ERRORS * error > 1
