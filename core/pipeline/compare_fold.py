"""One fold of a comparison. What is fitted in it is kept, under a key of all that decides it."""

import json
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.numpy import load, save
from sklearn.cluster import KMeans

from core.errors import CohortError
from core.evaluation.cohort import Cohort
from core.evaluation.comparison import FoldScores
from core.evaluation.methods import Method
from core.evaluation.splits import Split
from core.features.bags import Bag, Source, held_if_small
from core.files import digest, publishing
from core.heads import attention, prototype
from core.heads.baselines.fitting import BASELINES, fit_baseline
from core.heads.fitting import inner_task
from core.pipeline.train import Learner
from core.progress import Progress
from core.prototypes.discovery import GROUPING, SAME_CENTRE, find_prototypes, weed
from core.prototypes.grouping import group
from core.prototypes.prototypes import Embedding, Prototypes, nearest
from core.prototypes.settings import DiscoveryError, DiscoverySettings

REVISION = 2
"""Raised whenever a method's arithmetic changes, so that kept scores are not taken for new ones."""
KMEANS_STEPS = 50


@dataclass(frozen=True, slots=True, eq=False)
class _Embedded:
    source: Source
    embedding: Embedding

    @property
    def count(self) -> int:
        return self.source.count

    def rows(self, start: int, stop: int) -> np.ndarray:
        return self.embedding(torch.from_numpy(self.source.rows(start, stop))).cpu().numpy()


class Fold:
    def __init__(
        self,
        folder: Path,
        cohort: Cohort,
        bags: Sequence[Bag],
        contents: Sequence[str],
        split: Split,
        device: str,
    ) -> None:
        """`contents` has a digest of each bag's features."""
        self.folder, self.cohort, self.bags = folder, cohort, bags
        self.split, self.device = split, device
        trained_on, tested = ([contents[i] for i in side] for side in (split.train, split.test))
        self._sample_key = digest(REVISION, torch.__version__, device, trained_on)
        labels = (cohort.positive, cohort.groups, cohort.patients)
        self._key = digest(self._sample_key, tested, [one[split.train].tolist() for one in labels])
        self._undiscoverable: dict[DiscoverySettings, DiscoveryError] = {}

    def scores(self, method: Method, progress: Progress) -> FoldScores:
        designs = (attention.DEFAULT, attention.PAPER, prototype.DEFAULT, prototype.PAPER)
        design = BASELINES[method.baseline][1] if method.baseline else designs
        key = digest(self._key, asdict(replace(method, name="")), repr(design))
        path = self.folder / f"{key}.json"
        with suppress(OSError, ValueError, TypeError):
            return FoldScores(**json.loads(path.read_bytes()))
        started = time.perf_counter()
        learner = Learner(self.cohort, self.bags, method.settings, self.device, kept=False)
        prototypes = self._prototypes(method, learner, progress) if method.embeds else None
        score = self._by_baseline if method.baseline else self._by_heads
        probability, threshold = score(method, learner, prototypes, progress)
        if not np.isfinite(probability).all():
            raise CohortError("Its training diverged. Try another seed.")
        count = prototypes.count if prototypes and not method.baseline else None
        scores = FoldScores(probability.tolist(), threshold, count, time.perf_counter() - started)
        with publishing(path) as draft:
            draft.write_text(json.dumps(asdict(scores)))
        return scores

    def _by_heads(
        self, _: Method, learner: Learner, prototypes: Prototypes | None, progress: Progress
    ) -> tuple[np.ndarray, float]:
        classifier = learner.fit(self.split.train, prototypes or self._one_prototype(), progress)
        probability = []
        for place, index in enumerate(self.split.test):
            progress.update("Scoring the held-out patients", place, len(self.split.test))
            patches = classifier.patches_of(self.bags[index].chunks())
            probability.append(classifier.explain(patches).probability)
        return np.array(probability), classifier.blend.threshold

    def _by_baseline(
        self, method: Method, learner: Learner, prototypes: Prototypes | None, progress: Progress
    ) -> tuple[np.ndarray, float]:
        if prototypes:
            progress.update("Embedding the patches")
            embedded = [[_Embedded(s, prototypes.embedding) for s in b.sources] for b in self.bags]
            learner = replace(learner, bags=held_if_small(list(map(Bag, embedded))))
        bags, positive, groupings = learner.training_set(self.split.train)
        task = inner_task(positive, groupings, method.settings.seed, self.device, progress)
        fitted = fit_baseline(method.baseline or "", bags, task, loss=method.settings.loss)
        tested = [learner.bags[index] for index in self.split.test]
        return fitted.probabilities(tested, progress), fitted.blend.threshold

    def _one_prototype(self) -> Prototypes:
        """For the heads whose scores do not depend on the prototypes."""
        ones = torch.ones(self.bags[0].first(1).shape[1], device=self.device)
        return Prototypes(Embedding(0 * ones, ones, 0 * ones[None]), ones.new_zeros(1, 1))

    def _prototypes(self, method: Method, learner: Learner, progress: Progress) -> Prototypes:
        settings = replace(learner.discovery, **(method.vae or {}))

        def discover() -> Prototypes:
            sample = learner.sample(self.split.train)
            return find_prototypes(
                sample, settings, device=self.device, progress=progress
            ).prototypes

        if settings in self._undiscoverable:
            raise self._undiscoverable[settings]
        try:
            found = self._kept(discover, asdict(settings))
        except DiscoveryError as error:
            self._undiscoverable[settings] = error
            raise
        if not (method.kmeans or method.mixture):
            return found

        def regroup() -> Prototypes:
            progress.update(GROUPING)
            latents = found.embed(torch.from_numpy(learner.sample(self.split.train)))
            if method.kmeans:
                return replace(found, centres=_kmeans(latents, method.kmeans, settings.seed))
            changed = replace(settings, **(method.mixture or {}))
            return replace(found, centres=_mixture(latents, changed, progress))

        return self._kept(regroup, asdict(settings), method.kmeans, method.mixture)

    def _kept(self, make: Callable[[], Prototypes], *key: object) -> Prototypes:
        path = self.folder / f"{digest(self._sample_key, *key)}.safetensors"
        try:
            arrays = load(path.read_bytes())
        except (OSError, SafetensorError):
            arrays = make().to_arrays()
            with publishing(path) as draft:
                draft.write_bytes(save(arrays))
        return Prototypes.from_arrays(arrays).to(self.device)


def _kmeans(latents: torch.Tensor, count: int, seed: int) -> torch.Tensor:
    if len(latents) < count:
        raise DiscoveryError(f"{len(latents)} patches cannot make {count} clusters. Ask for fewer.")
    fitted = KMeans(count, max_iter=KMEANS_STEPS, random_state=seed).fit(latents.cpu().numpy())
    return latents.new_tensor(fitted.cluster_centers_)


def _mixture(
    latents: torch.Tensor, settings: DiscoverySettings, progress: Progress
) -> torch.Tensor:
    generator = torch.Generator().manual_seed(settings.seed)
    middle = latents.mean(0)
    latents = latents[torch.randperm(len(latents), generator=generator)] - middle
    groups = group(latents, settings, generator, lambda: progress.update(GROUPING))
    distance = float(nearest(latents, groups.centres)[1].square().mean().sqrt())
    return weed(latents, groups, SAME_CENTRE * distance)[0] + middle
