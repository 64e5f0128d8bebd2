"""Collects a model's values for each patch of a slide, and writes them for the viewer."""

import json
import time
from typing import Any

import numpy as np
import torch

from core.features.bags import Bag
from core.features.store import Layout
from core.heads.classifier import Classifier, Explanation, Patches, take
from core.heads.running import MIN_SAMPLE, RunningFamiliarity, running_margin
from core.prototypes.prototypes import Prototypes, nearest
from core.results.maps import PENDING, UNREADABLE, MapFiles, SlideMap
from core.results.regions import excluded
from core.study.slides import Slide

SHOW_EVERY_S = 0.3
GATHERED_ROWS = 256
DOMINANT_SHARE = 0.9


class Painter:
    def __init__(
        self, prototypes: Prototypes, classifier: Classifier | None, files: MapFiles, slide: Slide
    ) -> None:
        self._prototypes, self._classifier, self._files = prototypes, classifier, files
        self._slide = slide
        self._patches: Patches = {}
        self._unpainted: list[tuple[np.ndarray, np.ndarray]] = []
        self._next_write = 0.0
        self._familiarity: RunningFamiliarity | None = None

    def paint(self, layout: Layout, indices: np.ndarray, features: np.ndarray) -> torch.Tensor:
        """Returns these patches' latents."""
        latents = self._prototypes.embed(torch.from_numpy(features))
        if self._classifier:
            values = self._classifier.patches(features, latents)
        else:
            labels, distance = nearest(latents, self._prototypes.centres)
            values = {"prototype": labels.short().cpu(), "distance": distance.cpu()}
        for name, rows in values.items():
            if name not in self._patches:
                self._patches[name] = rows.new_full((len(layout.xy), *rows.shape[1:]), PENDING)
            self._patches[name][indices] = rows
        return latents

    def show(self, layout: Layout, indices: np.ndarray, features: np.ndarray) -> None:
        """Small batches are gathered, since the model takes as long for one as for dozens."""
        self._unpainted.append((indices, features))
        if self._classifier and not self._familiarity:
            counted = np.flatnonzero(~excluded(self._slide, layout.xy, layout.side_px))
            self._familiarity = RunningFamiliarity(self._classifier, counted)
        if self._familiarity:
            self._familiarity.add(indices, features)
        due = time.monotonic() >= self._next_write
        due = due and not excluded(self._slide, layout.xy[indices], layout.side_px).all()
        if due or len(self._unpainted) * len(indices) >= GATHERED_ROWS:
            self.paint(layout, *map(np.concatenate, zip(*self._unpainted, strict=True)))
            self._unpainted.clear()
        if due:
            started = time.monotonic()
            self.write(layout)
            # A huge map is slow to write, so it is written less often.
            self._next_write = started + max(SHOW_EVERY_S, 20 * (time.monotonic() - started))

    def write(self, layout: Layout, *, whole: Bag | None = None) -> SlideMap:
        """With `whole`, the layout is of its rows, which are all painted, and the map is final."""
        complete = whole is not None
        patches, xy = self._patches, layout.xy
        if not complete:
            kept = np.flatnonzero(~layout.rejected & ~excluded(self._slide, xy, layout.side_px))
            patches, xy = take(patches, kept), xy[kept]
        labels = patches["prototype"].numpy()
        known, pending = np.flatnonzero(labels >= 0), np.flatnonzero(labels < 0)
        # Only the unbroken start of the order is a fair sample: zooming pulled the rest forward.
        even = int(pending[0]) if len(pending) else len(labels)
        shares = np.bincount(labels[:even], minlength=self._prototypes.count) / max(1, even)
        summary: dict[str, Any] = {
            "complete": complete,
            "side_px": layout.side_px,
            "patches": len(labels),
            "analysed": len(known),
            "sampled": even,
            "unreadable": len(layout.unreadable_xy),
            "shares": shares.tolist(),
            "regions": self._slide.regions and json.loads(self._slide.regions),
            "call": None,
        }
        values = {"distance": patches["distance"].numpy()[known]}
        if classifier := self._classifier:
            explained = classifier.explain(take(patches, known), weight=len(labels) / len(known))
            values |= {"evidence": explained.evidence, "prediction": explained.prediction}
            if explained.attention is not None:
                values["attention"] = explained.attention
            if whole:
                summary["call"] = call_json(classifier, explained, labels, whole)
            elif even >= MIN_SAMPLE:
                sample = take(patches, slice(even))
                if self._familiarity and self._familiarity.is_unfamiliar(kept[:even]):
                    summary["call"] = _no_call(classifier, sample, len(xy))
                elif "attention" not in classifier.blend.weights:
                    summary["call"] = _provisional(classifier, sample, xy, layout.side_px)
        # A trained model knows better whether a uniform slide is strange.
        doubtful = complete and (summary["call"] or {}).get("unfamiliar", True)
        summary["warnings"] = _warnings(layout, shares.max() if doubtful else 0)
        slide_map = SlideMap(_arrays(xy, layout.unreadable_xy, labels, values), summary)
        self._files.write(slide_map)
        return slide_map


def call_json(
    classifier: Classifier, explained: Explanation, labels: np.ndarray, bag: Bag
) -> dict[str, Any]:
    unfamiliarity = classifier.unfamiliarity(bag)
    positive = explained.probability >= classifier.blend.threshold
    return _score(classifier, explained, labels) | {
        "positive": None if unfamiliarity > 1 else positive,
        "unfamiliar": unfamiliarity > 1,
        "unfamiliarity": unfamiliarity,
    }


def _score(classifier: Classifier, explained: Explanation, labels: np.ndarray) -> dict[str, Any]:
    return {
        "probability": explained.probability,
        "logit": explained.logit,
        "baseline": explained.baseline,
        "evidence": np.bincount(labels, explained.evidence, classifier.prototypes.count).tolist(),
        "threshold": classifier.blend.threshold,
    }


def _no_call(classifier: Classifier, sample: Patches, total: int) -> dict[str, Any]:
    """It has no interval, which would only lend weight to a score that deserves none."""
    labels = sample["prototype"].numpy()
    explained = classifier.explain(sample, weight=total / len(labels))
    return _score(classifier, explained, labels) | {"positive": None, "unfamiliar": True}


def _provisional(
    classifier: Classifier, sample: Patches, xy: np.ndarray, side_px: int
) -> dict[str, Any]:
    labels = sample["prototype"].numpy()
    explained = classifier.explain(sample, weight=len(xy) / len(labels))
    margin = running_margin(classifier, sample, xy[: len(labels)], side_px=side_px, total=len(xy))
    interval = torch.tensor([-margin, margin], dtype=torch.float64).add(explained.logit).sigmoid()
    return {
        **_score(classifier, explained, labels),
        "positive": None,
        "interval": interval.tolist(),
    }


def _arrays(
    xy: np.ndarray, unreadable_xy: np.ndarray, labels: np.ndarray, values: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    labels = np.concatenate([labels, np.full(len(unreadable_xy), UNREADABLE)]).astype(np.int16)
    arrays = {"xy": np.concatenate([xy, unreadable_xy]).astype(np.int32), "prototype": labels}
    for name, known in values.items():
        arrays[name] = np.full(len(labels), np.nan, np.float32)
        arrays[name][labels >= 0] = known
    return arrays


def _warnings(layout: Layout, largest_share: float) -> list[str]:
    warnings = list(layout.warnings)
    if damaged := len(layout.unreadable_xy):
        warnings.append(f"{damaged} patches are damaged in the file and were left out.")
    if largest_share > DOMINANT_SHARE:
        warnings.append(
            f"Over {DOMINANT_SHARE:.0%} of this slide falls in one prototype. Unless the tissue "
            "is that uniform, its staining or scanner differs from what the model has seen."
        )
    return warnings
