"""From another tool's coordinates to level-0 pixels, checked against the slide that they claim."""

from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np

from core.errors import MorphoscopeError
from core.recipe import TissueSettings
from core.slides.decoders import Decoders
from core.study.slides import Slide
from core.study.study import Study

SIZE_TOLERANCE = 0.1
CLEARLY_BETTER = 0.15
"""How much more of the patches another reading must put on tissue to be believed."""
MIN_ON_TISSUE = 0.5
NOMINAL_MPP = 0.5


@dataclass(frozen=True, slots=True)
class Frame:
    """What a file's top-left coordinates mean. Lengths are in the coordinates' own unit."""

    unit_um: float | None = None
    """None where they are level-0 pixels."""
    side: float | None = None
    """A patch's side, where the tool recorded it."""
    step: float | None = None
    """The most common distance between neighbours."""
    side_um: float | None = None
    """A patch's side according to whoever imported it."""
    stamp_1: bool = False
    """STAMP 1.x writes (x, y) or (y, x), in files that look like marugoto's."""


@dataclass(frozen=True, slots=True)
class Placed:
    xy: np.ndarray
    side_px: int
    warnings: tuple[str, ...]


class NoMap(Exception):
    """Says why the patches' positions are unknown."""


def place(
    study: Study, slide: Slide, coords: np.ndarray, frame: Frame, decoders: Decoders | None
) -> Placed:
    if slide.image is None:
        raise NoMap("this slide has no image. Add its slide file under the same name")
    stated = _as_stated(slide, coords, frame)
    swapped = _reread(stated, stated.xy[:, ::-1], stated.side_px, "had x and y swapped")
    readings = [stated, swapped]
    if frame.stamp_1:
        pixels = np.rint(coords).astype(np.int64)
        readings.append(_reread(stated, pixels, round(frame.side or 0), "are level-0 pixels"))
    size = (slide.image.width, slide.image.height)
    inside = [one for one in readings if ((one.xy > -one.side_px) & (one.xy < size)).all()]
    if not inside:
        raise NoMap(
            "the imported coordinates fall outside this slide. Check its pixel size, and that "
            "the features were made from this scan"
        )
    shares = _on_tissue(study, slide, inside, decoders)
    best, share = next(
        pair for pair in zip(inside, shares, strict=True) if pair[1] > max(shares) - CLEARLY_BETTER
    )
    if best is not stated and not (frame.stamp_1 and share > 1 - CLEARLY_BETTER):
        raise NoMap(
            "the imported coordinates do not fit this slide, and look as if x and y were swapped. "
            "Write them as (x, y) and import them again"
        )
    if share < MIN_ON_TISSUE:
        doubt = (
            f"Only {share:.0%} of the imported patches lie on tissue, so the map may be misplaced. "
            "Check this slide's pixel size, and that the features were made from this scan."
        )
        return replace(best, warnings=(*best.warnings, doubt))
    return best


def _as_stated(slide: Slide, coords: np.ndarray, frame: Frame) -> Placed:
    if slide.mpp is None and (frame.unit_um or not (frame.side or frame.step)):
        raise NoMap(
            "the imported patches are measured in microns, and this slide has no pixel size. "
            "Enter it in the slide's details"
        )
    mpp = slide.mpp or NOMINAL_MPP
    scale = frame.unit_um / mpp if frame.unit_um else 1.0
    step = (frame.step or 0) * scale
    warnings: tuple[str, ...] = ()
    if frame.side:
        side = frame.side * scale
    elif frame.side_um and slide.mpp:
        side = frame.side_um / mpp
        # A size in microns is a round figure; where the spacing agrees, the spacing is exact.
        side = step if abs(step / side - 1) <= SIZE_TOLERANCE else side
    else:
        side = step
        warnings = (
            f"The imported file gives no patch size, so patches are drawn {step:.0f} pixels wide, "
            "as they are spaced. If they overlapped, import them again with --patch-um.",
        )
    return Placed(np.rint(coords * scale).astype(np.int64), max(1, round(side)), warnings)


def _reread(stated: Placed, xy: np.ndarray, side_px: int, how: str) -> Placed:
    note = f"Judging by the tissue, the imported coordinates {how}, and are drawn accordingly."
    return Placed(np.ascontiguousarray(xy), side_px, (*stated.warnings, note))


def _on_tissue(
    study: Study, slide: Slide, readings: list[Placed], decoders: Decoders | None
) -> list[float]:
    """For each reading, the share of patches that are a tenth tissue or more."""
    import cv2

    from core.patches.tissue import GLASS
    from core.results.tissue import tissue_mask

    scaled = slide if slide.mpp else replace(slide, typed_mpp=NOMINAL_MPP)
    try:
        with ExitStack() as stack:
            decoders = decoders or stack.enter_context(Decoders(1))
            mask = tissue_mask(study, decoders, scaled, TissueSettings())
    except MorphoscopeError as error:
        reason = str(error).removesuffix(".")
        raise NoMap(f"the imported coordinates cannot be checked. {reason}") from error
    labels, raster = mask.labels(), mask.raster
    sums = cv2.integral((labels != GLASS).view(np.uint8))
    shares = []
    for reading in readings:
        corner = (reading.xy - (raster.left, raster.top)) / raster.downsample
        side = reading.side_px / raster.downsample
        left, top = np.clip(np.floor(corner), 0, labels.shape[::-1]).astype(int).T
        right, bottom = np.clip(np.ceil(corner + side), 0, labels.shape[::-1]).astype(int).T
        area = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
        shares.append(float(np.mean(area > 0.1 * side**2)))
    return shares
