"""A slide's tissue mask, made once and kept as a palette PNG that the browser draws as it is."""

import json
import threading
from concurrent.futures import Future
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from core.files import digest, publishing, require_format
from core.geometry import Raster
from core.patches.grid import tissue_patches
from core.patches.order import even_order
from core.patches.tissue import GLASS, PEN, TISSUE, detect_tissue, overview_downsample
from core.progress import QUIET, Progress
from core.recipe import TissueSettings
from core.slides.bands import band_count, banded_overview
from core.slides.decoders import Decoders
from core.slides.info import SlideInfo
from core.slides.pixels import Overview, read_overview
from core.study.slides import Slide
from core.study.study import Study

FORMAT = 1
_COLOURS = {GLASS: (0, 0, 0), TISSUE: (0, 158, 115), PEN: (213, 94, 0)}
# One at a time, or many slides opened at once would leave no decoder free for tiles.
_detecting = threading.Lock()


@dataclass(frozen=True, slots=True)
class TissueMask:
    path: Path
    raster: Raster
    area_mm2: float
    warnings: tuple[str, ...]

    def labels(self) -> np.ndarray:
        with Image.open(self.path) as image:
            return np.asarray(image)


def tissue_mask(
    study: Study,
    decoders: Decoders,
    slide: Slide,
    settings: TissueSettings,
    progress: Progress = QUIET,
) -> TissueMask:
    path = _path(study, slide, settings)
    if not (facts := _stored_facts(path)):
        info, mpp = slide.info, slide.require_mpp()
        banded = banded_overview(decoders, info, overview_downsample(info.bounds, mpp), progress)
        with _detecting:
            # Whoever had the lock may have been at work on this slide.
            if not _stored_facts(path):
                decoders.call(_detect, info, mpp, settings, path, banded)
        facts = _facts(path)
    return TissueMask(path, Raster(**facts["raster"]), facts["area_mm2"], tuple(facts["warnings"]))


def start_detecting(
    study: Study, decoders: Decoders, slide: Slide, settings: TissueSettings
) -> Future[None] | None:
    """For a later `tissue_mask`. None if the mask is there, or would take more than one call."""
    info, mpp, path = slide.info, slide.require_mpp(), _path(study, slide, settings)
    if path.exists() or band_count(info, overview_downsample(info.bounds, mpp)) > 1:
        return None
    return decoders.submit(_detect, info, mpp, settings, path, None)


def _path(study: Study, slide: Slide, settings: TissueSettings) -> Path:
    return study.folder / "tissue" / f"{digest(slide.key, asdict(settings))}.png"


def _stored_facts(path: Path) -> dict | None:
    """None for a mask that is missing or damaged."""
    try:
        return _facts(path)
    except (OSError, SyntaxError):
        return None


def _facts(path: Path) -> dict:
    with Image.open(path) as image:
        facts = json.loads(image.info["morphoscope"])
        require_format(path, found=facts["format"], known=FORMAT)
        image.verify()
    return facts


def ordered_patches(mask: TissueMask, side_px: int, settings: TissueSettings) -> np.ndarray:
    """Corners in even order. It runs in a decoder, so that the worker never holds a mask."""
    xy = tissue_patches(mask.labels(), mask.raster, side_px=side_px, settings=settings)
    return xy[even_order(xy, side_px)] if len(xy) else xy


def _detect(
    info: SlideInfo, mpp: float, settings: TissueSettings, path: Path, banded: Overview | None
) -> None:
    overview = banded or read_overview(info, overview_downsample(info.bounds, mpp))
    um_per_px = mpp * overview.raster.downsample
    tissue = detect_tissue(overview.rgb, overview.scanned, um_per_px=um_per_px, settings=settings)
    facts = {
        "format": FORMAT,
        "raster": asdict(overview.raster),
        "area_mm2": int(np.count_nonzero(tissue.labels == TISSUE)) * (um_per_px / 1000) ** 2,
        "warnings": tissue.warnings,
    }
    text = PngImagePlugin.PngInfo()
    text.add_text("morphoscope", json.dumps(facts))
    image = Image.fromarray(tissue.labels)
    image.putpalette([value for label in sorted(_COLOURS) for value in _COLOURS[label]])
    with publishing(path) as draft:
        image.save(draft, "PNG", pnginfo=text, transparency=GLASS, compress_level=3)
