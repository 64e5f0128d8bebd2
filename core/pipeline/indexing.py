"""Writing a slide's patch index."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

import numpy as np
import torch

from core.errors import NoTissue
from core.features.store import Layout
from core.pipeline.engine import Engine
from core.pipeline.extract import sample
from core.pipeline.loading import load
from core.results.index import UNIT, PatchIndex, read_index, write_index
from core.results.models import Model
from core.results.regions import excluded
from core.study.slides import Slide

MAX_SAMPLED_SLIDES = 64


def index_slide(
    engine: Engine,
    model: Model,
    slide: Slide,
    layout: Layout,
    chunks: Iterable[np.ndarray],
    *,
    complete: bool,
) -> None:
    """`chunks` hold the features of the layout's rows."""
    known = read_index(engine.study, model, slide)
    if not layout.side_px or (known and (known.complete or not complete)):
        return
    prototypes, parts = load(model, engine.device)[0], []
    middle = prototypes.centres.mean(0)
    for chunk in chunks:
        latents = prototypes.embed(torch.from_numpy(chunk)) - middle
        distances, labels = torch.cdist(latents, prototypes.centres - middle).topk(2, largest=False)
        length = latents.norm(dim=1).clamp_min(1e-9)
        margin = 1 - distances[:, 0] / distances[:, 1].clamp_min(1e-9)
        direction = (UNIT * latents / length[:, None]).round().to(torch.int8)
        parts.append([labels[:, 0].short(), distances[:, 0], margin, direction, length])
    kept = ~excluded(slide, layout.xy, layout.side_px)
    rows = slice(None) if kept.all() else kept
    arrays = [torch.cat(column).cpu().numpy()[rows] for column in zip(*parts, strict=True)]
    fields: list = [layout.xy[rows].astype(np.int32), *arrays, layout.side_px, complete]
    write_index(engine.study, model, slide, PatchIndex(*fields))


def index_samples(engine: Engine, model: Model, counts: Mapping[Slide, int]) -> None:
    """From features that are stored, so that a new model's galleries need not wait for its maps."""
    pictured = [slide for slide in counts if slide.image][:MAX_SAMPLED_SLIDES]
    for slide in pictured:
        with suppress(NoTissue):
            features, find_layout = sample(engine, slide, model.recipe, counts[slide])
            index_slide(engine, model, slide, find_layout(), [features], complete=False)
