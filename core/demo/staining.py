"""Turns stain amounts into the colours that a scanner would record."""

import cv2
import numpy as np
from numpy.random import Generator

from core.demo.fields import Bytes, Floats

HAEMATOXYLIN_EOSIN_BLOOD = np.array([[0.54, 0.70, 0.29], [0.09, 0.57, 0.26], [0.12, 0.82, 0.50]])
"""Natural-log absorbance of red, green and blue by an amount of 100 of each."""
COUNTERSTAIN_DAB = np.array([[0.50, 0.43, 0.17], [0.11, 0.10, 0.06], [0.50, 0.92, 1.35]])
"""The same for IHC: a trace of haematoxylin stands in for eosin, and DAB for blood."""

GLASS_RGB = (244, 243, 246)
BLUR_PX = 0.7
_MAX_ABSORBANCE = 3.0


def stain_batch(rng: Generator) -> Floats:
    """H&E absorbances [3, 3], a little off in strength and hue as one batch is from the next."""
    strength = rng.uniform(0.9, 1.1, (3, 1))
    return HAEMATOXYLIN_EOSIN_BLOOD * strength * rng.uniform(0.95, 1.05, (3, 3))


def scanned(amounts: Bytes, absorbances: Floats) -> Bytes:
    """RGB [h, w, 3] by the Beer–Lambert law, slightly blurred as by an objective."""
    rgb = cv2.transform(amounts, absorbances.T / 100 * 255 / _MAX_ABSORBANCE)
    cv2.GaussianBlur(rgb, (3, 3), BLUR_PX, rgb)
    transmitted = np.outer(np.exp(-np.linspace(0, _MAX_ABSORBANCE, 256)), GLASS_RGB)
    cv2.LUT(rgb, transmitted.round().astype(np.uint8)[None], rgb)
    return np.asarray(rgb, np.uint8)
