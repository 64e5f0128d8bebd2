"""Writing a slide's patch index."""

from collections.abc import Mapping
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


class Indexer:
    """Is given the latents of a layout's rows, in order. Ask first whether it is `wanted`."""

    def __init__(
        self, engine: Engine, model: Model, slide: Slide, layout: Layout, *, complete: bool
    ) -> None:
        self._place = engine.study, model, slide
        self._layout, self._complete = layout, complete
        self._centres = load(model, engine.device)[0].centres
        self._parts: list[list[torch.Tensor]] = []
        known = read_index(*self._place)
        self.wanted = bool(layout.side_px) and (not known or (complete and not known.complete))

    def add(self, latents: torch.Tensor) -> None:
        middle = self._centres.mean(0)
        latents = latents.to(middle.device) - middle
        distances, labels = torch.cdist(latents, self._centres - middle).topk(2, largest=False)
        length = latents.norm(dim=1).clamp_min(1e-9)
        margin = 1 - distances[:, 0] / distances[:, 1].clamp_min(1e-9)
        direction = (UNIT * latents / length[:, None]).round().to(torch.int8)
        self._parts.append([labels[:, 0].short(), distances[:, 0], margin, direction, length])

    def write(self) -> None:
        arrays = [torch.cat(column).cpu().numpy() for column in zip(*self._parts, strict=True)]
        self._parts.clear()
        xy, side_px = self._layout.xy.astype(np.int32), self._layout.side_px
        fields: list = [xy, *arrays, side_px, self._complete]
        write_index(*self._place, PatchIndex(*fields))


def index_samples(engine: Engine, model: Model, counts: Mapping[Slide, int]) -> None:
    """From features that are stored, so that a new model's galleries need not wait for its maps."""
    pictured = [slide for slide in counts if slide.image][:MAX_SAMPLED_SLIDES]
    for slide in pictured:
        with suppress(NoTissue):
            features, find_layout = sample(engine, slide, model.recipe, counts[slide])
            layout = find_layout()
            kept = ~excluded(slide, layout.xy, layout.side_px)
            indexer = Indexer(engine, model, slide, layout.taken(kept), complete=False)
            if indexer.wanted:
                indexer.add(load(model, engine.device)[0].embed(torch.from_numpy(features[kept])))
                indexer.write()
