"""Telling blank or blurred patches by their lack of edges, as the Kather lab's tools do."""

import cv2
import numpy as np

CANNY_THRESHOLDS = (40, 100)
MIN_EDGE_SHARE = 0.02


def is_blank(patch: np.ndarray) -> bool:
    """Takes [rows, columns, 3] RGB, at the size that the encoder sees."""
    edges = cv2.Canny(cv2.cvtColor(patch, cv2.COLOR_RGB2GRAY), *CANNY_THRESHOLDS)
    return bool(np.count_nonzero(edges) < MIN_EDGE_SHARE * edges.size)
