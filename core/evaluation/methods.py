"""What `compare` can run, and the papers' experiments as lists of it. Imports nothing heavy."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from core.errors import MorphoscopeError
from core.heads.settings import HEADS, HeadChoice, Loss, Preset, TrainingSettings
from core.prototypes.settings import MAX_PROTOTYPES

BASELINES = ("clam", "transmil", "dtfd", "acmil")
PAPERS = {"paper-a": HeadChoice.prototype, "paper-b": HeadChoice.attention}
NAMES = ("default", *map(str, HEADS), *PAPERS, *BASELINES)
USUAL = ("default", *map(str, HEADS), *BASELINES)


class Experiment(StrEnum):
    papers = "papers"
    prototypes = "prototypes"
    baselines = "baselines"
    latent = "latent"
    concentration = "concentration"
    smoothing = "smoothing"
    loss = "loss"
    encoder = "encoder"
    macenko = "macenko"


@dataclass(frozen=True, slots=True)
class Method:
    name: str
    settings: TrainingSettings
    baseline: str | None = None
    latents: bool = False
    """Whether the baseline is given the VAE's latents."""
    kmeans: int | None = None
    """How many k-means centres of the latents take the prototypes' place."""
    vae: dict[str, Any] | None = None
    mixture: dict[str, Any] | None = None
    """Changes to the settings of discovery, before and after the VAE is learnt."""

    @property
    def embeds(self) -> bool:
        return self.latents if self.baseline else "prototype" in self.settings.heads


_HEADS_OF: dict[str | None, Sequence[str]] = {
    None: USUAL,
    Experiment.papers: ("default", *PAPERS),
    Experiment.prototypes: ("prototype", *(f"kmeans-{count}" for count in (*range(4, 19), 32))),
    Experiment.baselines: ("prototype", *BASELINES),
    Experiment.encoder: ("prototype", "kmeans-8", "kmeans-16"),
    Experiment.macenko: ("attention",),
}


@dataclass(frozen=True, slots=True)
class Plan:
    """What was asked for, as one JSON-able value."""

    heads: Sequence[str] = ()
    """Without any, the experiment's own."""
    experiment: str | None = None
    preset: str = Preset.default
    latents: bool = False
    seed: int = 0
    folds: int = 5

    def methods(self) -> list[Method]:
        """The first is the one that the others are tested against."""
        if self.experiment not in (None, *Experiment):
            raise MorphoscopeError(
                f"There is no experiment “{self.experiment}”. Choose from {', '.join(Experiment)}."
            )
        asked = self.heads or _HEADS_OF.get(self.experiment, ("prototype",))
        names = dict.fromkeys(name.strip().lower() for name in asked)
        if self.latents and names.keys().isdisjoint(BASELINES):
            raise MorphoscopeError("--latents is for the baselines. Add one, or leave it out.")
        return [varied for name in names for varied in self._varied(self._named(name))]

    def _named(self, name: str) -> Method:
        settings = TrainingSettings(HeadChoice.prototype, self.preset, None, self.seed, self.folds)
        if name in BASELINES:
            # The preset chooses the VAE, and nothing else about a baseline.
            preset = self.preset if self.latents else Preset.default
            return Method(name, replace(settings, preset=preset), name, self.latents)
        if name in PAPERS:
            return Method(name, replace(settings, head=PAPERS[name], preset=Preset.paper))
        if name in ("default", *HeadChoice):
            return Method(name, replace(settings, head="auto" if name == "default" else name))
        count = re.fullmatch("kmeans-([0-9]{1,2})", name)
        if not count or not 2 <= int(count[1]) <= MAX_PROTOTYPES:
            raise MorphoscopeError(
                f"There is no method “{name}”. Choose from {', '.join(NAMES)}, or kmeans-K with "
                f"K from 2 to {MAX_PROTOTYPES}."
            )
        return Method(name, settings, kmeans=int(count[1]))

    def _varied(self, method: Method) -> list[Method]:
        changes: dict[str, dict[str, Any]]
        applies = method.embeds and not method.baseline and not method.kmeans
        match self.experiment:
            case Experiment.latent:
                # The paper's own latent is the half.
                parts = (4, 8) if method.settings.paper else (2, 4, 8)
                changes = {"usual latent": {}, "no VAE": {"vae": {"vae": "none"}}}
                changes |= {f"latent 1/{n}": {"vae": {"latent_ratio": 1 / n}} for n in parts}
                applies = method.embeds
            case Experiment.concentration:
                changes = {f"α {a}": {"mixture": {"concentration": a}} for a in (0.05, 0.01, 1, 5)}
            case Experiment.smoothing:
                changes = {f"c {c}": {"mixture": {"smoothing": c}} for c in (1, 3, 6, 10, 30)}
            case Experiment.loss:
                changes = {loss: {"settings": replace(method.settings, loss=loss)} for loss in Loss}
                applies = True
            case _:
                return [method]
        if not applies:
            raise MorphoscopeError(
                f"The experiment “{self.experiment}” changes nothing in {method.name}. "
                "Leave it out of --heads."
            )
        return [
            replace(method, name=f"{method.name}, {words}", **change)
            for words, change in changes.items()
        ]
