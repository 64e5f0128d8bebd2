"""An IHC section as it would lie on the H&E. It runs in a decoder process."""

import cv2
import numpy as np

from core.geometry import Raster
from core.ihc.transform import Registration
from core.slides.info import SlideInfo
from core.slides.pixels import colours
from core.slides.regions import Regions

GLASS = 243
MARGIN_CELLS = 6
"""Further from a fragment's tissue, its map could show a neighbour's a second time."""


def warped_picture(
    ihc: SlideInfo, registration: Registration, raster: Raster, size: tuple[int, int]
) -> bytes:
    """A JPEG of the IHC for a part of the H&E; glass where nothing may be transferred."""
    pixels = np.stack(np.meshgrid(*map(np.arange, size)), axis=-1).reshape(-1, 2)
    he_xy = (pixels + 0.5) * raster.downsample + (raster.left, raster.top)
    ihc_xy, cells = registration.to_ihc(he_xy), registration.cells(he_xy)
    shown = np.isfinite(ihc_xy[:, 0]) & (registration.to_tissue[cells] <= MARGIN_CELLS)
    shown &= ((ihc_xy >= 0) & (ihc_xy < (ihc.width, ihc.height))).all(axis=1)
    picture = np.full((len(pixels), 3), GLASS, np.uint8)
    for fragment in np.unique(registration.fragment[cells][shown]):
        rows = shown & (registration.fragment[cells] == fragment)
        stretch = abs(np.linalg.det(registration.ihc_from_he[fragment, :, :2])) ** 0.5
        downsample = max(1.0, raster.downsample * stretch)
        corner = np.floor(ihc_xy[rows].min(axis=0))
        at = ((ihc_xy - corner) / downsample - 0.5).astype(np.float32)
        width, height = (at[rows].max(axis=0) + 3).astype(int).tolist()
        source = Raster(int(corner[0]), int(corner[1]), downsample)
        read = colours(Regions(ihc, rough=True).read(source, width, height))
        places = np.nan_to_num(at).reshape(*size[::-1], 2)
        warped = cv2.remap(
            read, places[..., 0], places[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
        )
        picture[rows] = warped.reshape(-1, 3)[rows]
    return cv2.imencode(".jpg", picture.reshape(*size[::-1], 3)[..., ::-1])[1].tobytes()
