"""A trained model at work: values for each patch, and a call that is their sum."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from core.features.bags import Bag
from core.heads.attention import AttentionHead
from core.heads.blend import Blend
from core.heads.familiarity import JUDGED_ROWS, Familiarity
from core.heads.linear import LinearHead
from core.heads.prototype import PrototypeHead, summarise
from core.heads.screen import Screen
from core.prototypes.prototypes import Prototypes, nearest

Patches = dict[str, Tensor]
"""What pooling needs of each patch, a row each, on the CPU. Any rows can be taken or joined."""

ALL_ARTEFACT = 100.0
"""The unfamiliarity of a bag that has nothing else."""

_PARTS = {
    "familiarity": Familiarity,
    "linear": LinearHead,
    "attention": AttentionHead,
    "prototype": PrototypeHead,
}


@dataclass(frozen=True, slots=True, eq=False)
class Explanation:
    logit: float
    baseline: float
    evidence: np.ndarray
    """Each patch's part of logit − baseline."""
    prediction: np.ndarray
    """The probability if every patch had this one's logit."""
    attention: np.ndarray | None
    """Sums to 1."""
    head_logits: dict[str, float]
    """Uncalibrated, of every fitted head."""

    @property
    def probability(self) -> float:
        return float(expit(self.logit))


@dataclass(frozen=True, slots=True, eq=False)
class _Pooled:
    """One head's logit: `constant` + Σ weights × logits, averaged over the last axis."""

    weights: Tensor
    logits: Tensor
    constant: float = 0


@dataclass(frozen=True, slots=True, eq=False)
class Classifier:
    prototypes: Prototypes
    blend: Blend
    familiarity: Familiarity
    linear: LinearHead | None = None
    attention: AttentionHead | None = None
    prototype: PrototypeHead | None = None
    screen: Screen | None = None

    def patches(self, features: np.ndarray, latents: Tensor | None = None) -> Patches:
        """`latents` are those of these features, for a caller that has them already."""
        rows = torch.from_numpy(features).to(self.prototypes.centres.device)
        latents = self.prototypes.embed(rows) if latents is None else latents
        labels, distance = nearest(latents, self.prototypes.centres)
        values = {"prototype": labels, "distance": distance}
        if self.screen:
            values["counts"] = torch.from_numpy(self.screen.passes(features)).short()
        if self.linear:
            values["linear"] = self.linear.patch_logits(rows)
        if self.attention:
            values["score"], values["attention"] = self.attention.patch_values(rows)
        if self.prototype:
            values["latent"] = latents
        return {name: value.cpu() for name, value in values.items()}

    def patches_of(self, chunks: Iterable[np.ndarray]) -> Patches:
        parts = [self.patches(chunk) for chunk in chunks]
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def explain(self, patches: Patches, *, weight: float = 1) -> Explanation:
        """Of a sample, each patch stands for `weight` patches. Artefacts have no part in it."""
        counts = patches["counts"].bool().numpy() if self.screen else np.ones(1, bool)
        # A bag of nothing else is unfamiliar, and so gets no call.
        if counts.all() or not counts.any():
            return self._explain(patches, weight)
        part = self._explain(take(patches, counts), weight)

        def spread(values: np.ndarray, elsewhere: float) -> np.ndarray:
            whole = np.full(len(counts), elsewhere, float)
            whole[counts] = values
            return whole

        return replace(
            part,
            evidence=spread(part.evidence, 0),
            prediction=spread(part.prediction, np.nan),
            attention=None if part.attention is None else spread(part.attention, 0),
        )

    def _explain(self, patches: Patches, weight: float) -> Explanation:
        pooled, blend = self._pool(patches, weight), self.blend
        head_logits = {
            head: part.constant + float((part.weights * part.logits).sum(0).mean())
            for head, part in pooled.items()
        }
        baseline, evidence, alone = blend.baseline, torch.tensor(0.0), torch.tensor(0.0)
        for head, share in blend.weights.items():
            part, centre = pooled[head], blend.centres[head]
            if head == "prototype":
                baseline, centre = baseline + share * (part.constant - centre), 0
            evidence = evidence + share * (part.weights * (part.logits - centre)).mean(1)
            alone = alone + share * (part.logits - centre).mean(1)
        return Explanation(
            logit=float(blend.logit(head_logits)),
            baseline=baseline,
            evidence=evidence.numpy(),
            prediction=(baseline + alone).sigmoid().numpy(),
            attention=pooled["attention"].weights.mean(1).numpy() if self.attention else None,
            head_logits=head_logits,
        )

    def unfamiliarity(self, bag: Bag) -> float:
        """Above 1, the bag is unlike those of training."""
        rows = bag.first(JUDGED_ROWS)
        rows = rows[self.screen.passes(rows)] if self.screen else rows
        return self.familiarity.unfamiliarity(rows) if len(rows) else ALL_ARTEFACT

    def _pool(self, patches: Patches, weight: float) -> dict[str, _Pooled]:
        labels, pooled = patches["prototype"], {}
        even = torch.full((len(labels), 1), 1 / len(labels), dtype=torch.float64)
        if self.linear:
            pooled["linear"] = _Pooled(even, patches["linear"].double()[:, None])
        if self.attention:
            attention = patches["score"].double().softmax(0)
            pooled["attention"] = _Pooled(attention, patches["attention"].double())
        if self.prototype:
            centres = self.prototypes.centres
            present = summarise(patches["latent"], centres, weight=weight)
            absent = summarise(patches["latent"][:0], centres)
            absent[:, 0] = 0
            terms, if_absent = self.prototype.terms(torch.stack([present, absent])).cpu().double()
            counts = labels.bincount(minlength=len(centres))
            # What a prototype would add anyway is baseline, so an absent one shows no evidence.
            gains = terms - if_absent
            spread = (gains * len(labels))[labels] / counts[labels]
            # Patches belong a little to prototypes that none of them is nearest to.
            spread += gains[counts == 0].sum()
            pooled["prototype"] = _Pooled(even, spread[:, None], float(if_absent.sum()))
        return pooled

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Without the prototypes'. The blend is among them, so that it is part of a model's id."""
        arrays = {"blend": np.frombuffer(json.dumps(asdict(self.blend)).encode(), np.uint8)}
        for name in _PARTS:
            for field in fields(part) if (part := getattr(self, name)) else ():
                arrays[f"{name}.{field.name}"] = getattr(part, field.name).cpu().numpy()
        return arrays | (self.screen.to_arrays() if self.screen else {})

    @classmethod
    def from_arrays(cls, prototypes: Prototypes, arrays: Mapping[str, np.ndarray]) -> Self:
        """On the prototypes' device."""
        parts: dict[str, Any] = {}
        for name, kind in _PARTS.items():
            stored = [arrays.get(f"{name}.{field.name}") for field in fields(kind)]
            if stored[0] is not None:
                parts[name] = kind(*(torch.tensor(a).to(prototypes.centres.device) for a in stored))
        parts["screen"] = Screen.from_arrays(arrays, prototypes.centres.device.type)
        blend = json.loads(arrays["blend"].tobytes())
        return cls(prototypes, Blend(*(blend[field.name] for field in fields(Blend))), **parts)


def take(patches: Patches, rows: np.ndarray | slice) -> Patches:
    return {name: values[rows] for name, values in patches.items()}
