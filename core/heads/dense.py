"""A model's heatmap values for places between a slide's patches, on the patches' own scale."""

from dataclasses import replace

import numpy as np
import torch

from core.heads.classifier import Classifier, Patches, take


class CellScorer:
    """Gives a cell the values that a patch like it has in this slide. It joins no sum."""

    def __init__(self, classifier: Classifier, slide: Patches) -> None:
        if classifier.screen and slide["counts"].any():
            slide = take(slide, slide["counts"].bool().numpy())
        self._classifier, blend = classifier, classifier.blend
        self._count, self._baseline = len(slide["prototype"]), blend.baseline
        self.layers = ["evidence", "prediction"]
        if classifier.attention:
            self.layers.append("attention")
            self._log_total = slide["score"].double().logsumexp(0)
        # The prototype head has one value for each prototype, and none for one that is absent.
        self._by_prototype = torch.zeros(classifier.prototypes.count, dtype=torch.float64)
        if share := blend.weights.get("prototype"):
            only = replace(blend, weights={"prototype": share})
            part = replace(classifier, blend=only).explain(slide)
            self._baseline = part.baseline
            self._by_prototype[slide["prototype"]] = torch.from_numpy(part.evidence) * self._count

    def values(self, features: np.ndarray) -> dict[str, np.ndarray]:
        """(n, d) -> each layer (n,), as in a slide's map. An artefact is NaN."""
        cells, blend = self._classifier.patches(features), self._classifier.blend
        alone = self._by_prototype[cells["prototype"]]
        if share := blend.weights.get("linear"):
            alone = alone + share * (cells["linear"].double() - blend.centres["linear"])
        values = {"evidence": alone / self._count}
        if self._classifier.attention:
            weights = (cells["score"].double() - self._log_total).exp()
            values["attention"] = weights.mean(1)
            if share := blend.weights.get("attention"):
                logits = share * (cells["attention"].double() - blend.centres["attention"])
                values["evidence"] = values["evidence"] + (weights * logits).mean(1)
                alone = alone + logits.mean(1)
        values["prediction"] = (self._baseline + alone).sigmoid()
        if self._classifier.screen:
            values = {k: v.where(cells["counts"].bool(), torch.nan) for k, v in values.items()}
        return {name: layer.float().numpy() for name, layer in values.items()}
