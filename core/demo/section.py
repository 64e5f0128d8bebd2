"""A synthetic IHC section of a case's tissue, and where each H&E point truly lies on it.

It is the H&E's drawing in other stains, with other cells in the pleomorphic tumour only, so it is
easier to register than a real serial section.
"""

from pathlib import Path

import cv2
import numpy as np

from core.demo import sprites
from core.demo.cohort import MPP, Case, case_layout, drawing_rng
from core.demo.fields import Bytes, Floats, turned
from core.demo.layout import CELL_PX, GLASS, MARGIN, Layout, Tissue
from core.demo.staining import COUNTERSTAIN_DAB, GLASS_RGB, scanned
from core.demo.svs import write_svs
from core.demo.tissue import draw_tissue

TURN_DEGREES = (15, 40)
SWAY = 0.007
"""The height of each wave that bends a section, as a part of the H&E's length."""
_BAND_PX = 64
_INVERSE_ROUNDS = 12


class _Mounting:
    """How a section lies on its glass: turned, bent and, if the case is negative, face down."""

    def __init__(self, case: Case, layout: Layout) -> None:
        rng = np.random.default_rng([case.seed, 2])
        angle = np.radians(rng.uniform(*TURN_DEGREES)) * rng.choice((-1, 1))
        self._axes = turned(np.diag([1.0 if case.positive else -1.0, 1.0]), angle)
        length = CELL_PX * max(layout.shape)
        self._sway = SWAY * length
        self._wavelengths = length * rng.uniform(0.7, 1.1, (2, 2))
        self._phases = rng.uniform(0, 2 * np.pi, (2, 2))
        tissue = CELL_PX * np.argwhere(layout != GLASS)[:, ::-1] @ self._axes.T
        self._corner = tissue.min(axis=0) - MARGIN * CELL_PX
        self._size = (np.ptp(tissue, axis=0) + 2 * MARGIN * CELL_PX).astype(int)

    def _term(self, axis: int, at: Floats) -> Floats:
        """[n] -> [n, 2]. An H&E point is a term of the section's x plus a term of its y."""
        at = (at + self._corner[axis])[:, None]
        wave = np.sin(2 * np.pi * at / self._wavelengths[axis] + self._phases[axis])
        return at * self._axes[axis] + self._sway * wave

    def to_section(self, he_xy: Floats) -> Floats:
        xy = np.zeros(he_xy.shape)
        for _ in range(_INVERSE_ROUNDS):
            xy += (he_xy - self._term(0, xy[:, 0]) - self._term(1, xy[:, 1])) @ self._axes.T
        return xy

    def mounted(self, rgb: Bytes) -> Bytes:
        width, height = self._size
        # OpenCV counts from the centre of the first pixel, and points from its corner.
        columns = (self._term(0, np.arange(width) + 0.5) - 0.5).T.astype(np.float32, order="C")
        rows = self._term(1, np.arange(height) + 0.5).T.astype(np.float32, order="C")
        section = np.empty((height, width, 3), np.uint8)
        for top in range(0, height, _BAND_PX):
            band = np.s_[top : top + _BAND_PX]
            x, y = columns[:, None] + rows[:, band, None]
            cv2.remap(rgb, x, y, cv2.INTER_LINEAR, section[band], cv2.BORDER_CONSTANT, GLASS_RGB)
        return section


def section_name(case: Case) -> str:
    return f"{case.name}-marker"


def to_section(case: Case, he_xy: Floats) -> Floats:
    """[n, 2] level-0 points of the H&E -> the same tissue's points on the section."""
    return _Mounting(case, case_layout(case)).to_section(he_xy)


def write_section(case: Case, folder: Path) -> Path:
    """Renders the case's IHC slide into `folder`: the pleomorphic tumour takes up DAB."""
    layout = case_layout(case)
    rgb = _Mounting(case, layout).mounted(scanned(_amounts(case, layout), COUNTERSTAIN_DAB))
    path = folder / f"{section_name(case)}.svs"
    write_svs(path, rgb, mpp=MPP)
    return path


def _amounts(case: Case, layout: Layout) -> Bytes:
    amounts = draw_tissue(layout, drawing_rng(case), tumour_cell=sprites.marked)
    # DAB shares its channel with blood, which IHC leaves colourless. Cells overhang their region.
    tumour = cv2.dilate((layout == Tissue.PLEOMORPHIC_TUMOUR).view(np.uint8), np.ones((5, 5)))
    rows, columns = layout.shape
    third = amounts.reshape(rows, CELL_PX, columns * CELL_PX, 3)[..., 2]
    third *= (tumour > 0).repeat(CELL_PX, axis=1)[:, None]
    return amounts
