"""Measuring a registered section's stain at each patch of an H&E's map, once."""

import numpy as np

from core.errors import MorphoscopeError
from core.ihc.concordance import Stain, StainFile
from core.ihc.scoring import THRESHOLDS, Chromogen
from core.ihc.transform import Registration, read_registration
from core.pipeline.analyse import analyse
from core.pipeline.engine import Engine
from core.progress import QUIET, Progress
from core.results.models import Model
from core.study.slides import Slide

# A little coarser than a 20× scan's second level, so that level 0 is never decoded for it.
UM_PER_PX = 2.2
BATCH = 32
_CORNERS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) / 2
_STEP_PX = 1e-3


def measure(
    engine: Engine, model: Model, he: Slide, section: Slide, *, progress: Progress = QUIET
) -> Stain:
    file = StainFile(engine.study, model, he, section)
    if stored := file.read():
        return stored
    registration = read_registration(engine.study, he, section)
    if not (registration and registration.verdict.usable):
        raise MorphoscopeError(
            f"{section.name} is not reliably aligned with {he.name}, so its stain is not "
            "measured. Align them by matching points."
        )
    slide_map = analyse(engine, he, model, progress=progress)
    if not (side := slide_map.summary["side_px"]):
        raise MorphoscopeError(
            f"The places of {he.name}'s imported patches are unknown, so no stain can be matched "
            "to them. Import its features with their coordinates."
        )
    xy = slide_map.arrays["xy"]
    outlines = matched_outlines(registration, xy, side)
    stain = _read(engine, he, section, xy, side, outlines, progress)
    unread = slide_map.arrays["prototype"] < 0
    stain.shares[unread] = stain.nuclei[unread] = np.nan
    file.write(stain)
    return stain


def matched_outlines(registration: Registration, xy: np.ndarray, side_px: int) -> np.ndarray:
    """[n, 2] patches -> [n, 4, 2] corners on the section.

    Each moves as its centre does, since a corner may lie nearer to another fragment.
    """
    centres = xy + side_px / 2
    places = registration.to_ihc(centres)
    axes = [registration.to_ihc(centres + step) - places for step in _STEP_PX * np.eye(2)]
    return places[:, None] + _CORNERS @ np.stack(axes, axis=1) * side_px / _STEP_PX


def _read(
    engine: Engine,
    he: Slide,
    section: Slide,
    xy: np.ndarray,
    side: int,
    outlines: np.ndarray,
    progress: Progress,
) -> Stain:
    from core.ihc import chromogen

    stage, submit = "Measuring the stain", engine.decoders.submit
    progress.update(stage)
    shares = np.full((len(xy), len(Chromogen), len(THRESHOLDS)), np.nan, np.float32)
    nuclei = np.full(len(xy), np.nan, np.float32)
    # Neighbours share tiles, so they are read together, in bands of four rows.
    rows = np.lexsort((xy[:, 0], xy[:, 1] // (4 * side)))
    px = int(np.clip(round(side * (he.mpp or 0.5) / UM_PER_PX), 16, 128))
    he_glass, glass = (engine.decoders.call(chromogen.read_glass, s.info) for s in (he, section))
    counts, at_once = [], BATCH * max(1, engine.readers)
    for start in range(0, len(rows), at_once):
        progress.update(stage, start, len(rows))
        some = rows[start : start + at_once]
        reading = [
            (
                batch,
                submit(chromogen.read_shares, section.info, glass, outlines[batch], px),
                submit(chromogen.read_haematoxylin, he.info, he_glass, xy[batch], side, px),
            )
            for batch in np.split(some, range(BATCH, len(some), BATCH))
        ]
        for batch, stained, haematoxylin in reading:
            shares[batch] = stained.result()
            counts.append(haematoxylin.result())
    nuclei[rows] = chromogen.nuclear_density(np.concatenate(counts))
    return Stain(shares, nuclei)
