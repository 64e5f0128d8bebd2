"""From labelled slides to a cross-validated model."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from core.errors import EncoderError, MorphoscopeError, NoTissue
from core.evaluation.cohort import Cohort, Question, gather
from core.evaluation.crossvalidation import (
    FEW_PER_CLASS,
    HeldOut,
    cross_validate,
    evaluation_json,
    plan_folds,
)
from core.evaluation.metrics import pooling_note
from core.features.bags import Bag, equal_samples, held_if_small
from core.heads.classifier import Classifier
from core.heads.fitting import SAMPLE_ROWS, fit_classifier
from core.heads.screen import Screen
from core.heads.settings import TrainingSettings
from core.pipeline.engine import Engine
from core.pipeline.indexing import index_samples
from core.pipeline.loading import discovery_card, load, prototype_arrays
from core.pipeline.regions import patches_in_use
from core.progress import QUIET, Progress, Within
from core.prototypes.discovery import find_prototypes
from core.prototypes.prototypes import Prototypes
from core.prototypes.settings import DiscoverySettings
from core.recipe import Recipe
from core.results.marks import marks
from core.results.models import Model, Models, check_name
from core.results.naming import named_prototypes
from core.results.patients import write_held_out
from core.results.travelling import keep_copies

GALLERY_ROWS = 256
SCALE_SLIDES = 200
SCALE_ROWS = 2048


@dataclass(frozen=True, slots=True)
class Trained:
    model: Model
    failures: list[str]
    """Why each slide that could not be used was left out."""


def train(
    engine: Engine,
    models: Models,
    name: str,
    question: Question,
    recipe: Recipe,
    settings: TrainingSettings,
    *,
    earlier: Model | None = None,
    rediscover: bool = False,
    progress: Progress = QUIET,
) -> Trained:
    """Publishes a model and makes it the study's own.

    `earlier` lends it its prototypes, unless they are rediscovered, and its marks of artefact.
    """
    keep = None if rediscover else earlier
    check_name(name)
    if keep and keep.recipe != recipe:
        raise MorphoscopeError(
            f"The prototypes of {keep.name} belong to other features ({keep.recipe.title}) than "
            f"those asked for ({recipe.title}). Choose another name, or rediscover (--rediscover)."
        )
    if keep and settings.prototypes not in (None, len(keep.shares)):
        raise MorphoscopeError(
            f"{keep.name} has {len(keep.shares)} prototypes. For another number, add --rediscover."
        )
    study, failures = engine.study, list[str]()
    cohort = gather(study, question)
    # Before hours of encoding.
    plan_folds(cohort, settings.folds, settings.seed)
    screen = _screen(engine, earlier) if earlier and earlier.recipe == recipe else None
    cohort, bags = with_features(engine, cohort, recipe, screen, failures, progress)
    folds = plan_folds(cohort, settings.folds, settings.seed)
    seen = [marks(study, member.slides, recipe) for member in cohort.members]
    learner = Learner(cohort, bags, settings, engine.device, kept=keep is not None)
    everyone, all_seen = np.arange(len(bags)), set[str]().union(*seen)
    if keep:
        prototypes = load(keep, engine.device)[0]
        card = {key: keep.card[key] for key in ("shares", "discovery")}
    else:
        features = learner.sample(everyone)
        found = find_prototypes(
            features, learner.discovery, device=engine.device, progress=progress
        )
        prototypes = found.prototypes
        card = discovery_card(
            found,
            recipe,
            learner.discovery,
            patches=len(features),
            slides=sum(len(member.slides) for member in cohort.members),
            seen=all_seen,
        )

    def fit(members: np.ndarray, within: Progress) -> Classifier:
        return learner.fit(members, learner.fold_prototypes(members, prototypes, within), within)

    scores, chosen = cross_validate(bags, folds, fit, prototypes, progress)
    classifier = learner.fit(everyone, prototypes, Within(progress, "Final model"))
    classifier = replace(classifier, screen=screen)
    found_on = set(card["discovery"]["seen"] if keep else ())
    overlap = sum(not found_on.isdisjoint(some) for some in seen)
    card["synthetic"] = bool(study.setting("synthetic"))
    card["training"] = {
        **cohort_json(cohort, overlap),
        "screened": screen is not None,
        "artefacts_left_out": screen.artefacts.tolist() if screen else [],
        "settings": asdict(settings),
        "heads": list(classifier.blend.weights),
        "threshold": classifier.blend.threshold,
        "scales": _scales(classifier, bags, progress),
        "evaluation": evaluation_json(cohort, scores, chosen, settings.seed),
        "seen": sorted(all_seen),
    }
    evaluation = card["training"]["evaluation"]
    fold_aucs = [fold["auc"] for fold in evaluation["folds"]]
    card["training"]["notes"] += pooling_note({"this model": (evaluation["auc"], fold_aucs)})
    arrays = prototype_arrays(prototypes) | classifier.to_arrays()
    held_out = partial(write_held_out, study, scores=_by_slide(cohort, scores))
    model = models.publish(name, recipe, arrays, card, first=held_out)
    keep_copies(study, model)
    slides = [slide for member in cohort.members for slide in member.slides[:1]]
    index_samples(engine, model, dict.fromkeys(slides, GALLERY_ROWS))
    study.set("model", model.reference)
    return Trained(model, failures)


@dataclass(frozen=True, slots=True)
class Learner:
    cohort: Cohort
    bags: Sequence[Bag]
    settings: TrainingSettings
    device: str
    kept: bool

    @property
    def discovery(self) -> DiscoverySettings:
        # The attention paper has no prototypes, and the published ones fail on small cohorts.
        published = self.settings.paper and "prototype" in self.settings.heads
        usual = DiscoverySettings.paper() if published else DiscoverySettings()
        return replace(usual, seed=self.settings.seed, prototypes=self.settings.prototypes)

    def sample(self, members: np.ndarray) -> np.ndarray:
        return np.concatenate(equal_samples([self.bags[i] for i in members], SAMPLE_ROWS))

    def fold_prototypes(
        self, members: np.ndarray, final: Prototypes, progress: Progress
    ) -> Prototypes:
        # The other heads' scores do not depend on the prototypes.
        if self.kept or "prototype" not in self.settings.heads:
            return final
        features = self.sample(members)
        return find_prototypes(
            features, self.discovery, device=self.device, progress=progress
        ).prototypes

    def training_set(self, members: np.ndarray) -> tuple[list[Bag], np.ndarray, list[np.ndarray]]:
        """Bags, labels, and the groupings by which to validate."""
        cohort, bags = self.cohort, [self.bags[index] for index in members]
        return bags, cohort.positive[members], [cohort.groups[members], cohort.patients[members]]

    def fit(self, members: np.ndarray, prototypes: Prototypes, progress: Progress) -> Classifier:
        training_set = self.training_set(members)
        return fit_classifier(*training_set, prototypes, self.settings, progress=progress)


def _screen(engine: Engine, earlier: Model) -> Screen | None:
    named = named_prototypes(engine.study, earlier)
    marked = np.flatnonzero([prototype.artefact for prototype in named])
    prototypes, classifier = load(earlier, engine.device)
    inherited = classifier and classifier.screen
    # Marks on its own prototypes may have been taken back; those on older ones stand.
    if inherited and inherited.prototypes.centres.equal(prototypes.centres):
        inherited = inherited.earlier
    return Screen(prototypes, marked, inherited or None) if len(marked) else inherited or None


def with_features(
    engine: Engine,
    cohort: Cohort,
    recipe: Recipe,
    screen: Screen | None,
    failures: list[str],
    progress: Progress,
) -> tuple[Cohort, Sequence[Bag]]:
    members, bags = [], []
    engine.ahead.expect(slide for member in cohort.members for slide in member.slides)
    for place, member in enumerate(cohort.members, start=1):
        within = Within(progress, f"{cohort.unit.capitalize()} {place} of {len(cohort.members)}")
        sources = {}
        for slide in member.slides:
            try:
                bag = patches_in_use(engine, slide, recipe, progress=within).bag
                if not (bag := screen.cleaned(bag) if screen else bag).sources:
                    raise NoTissue(f"All of {slide.name} is of prototypes marked as artefact.")
                sources[slide] = bag.sources
            except EncoderError:
                raise
            except MorphoscopeError as error:
                failures.append(str(error))
        if sources:
            members.append(replace(member, slides=tuple(sources)))
            bags.append(Bag([source for some in sources.values() for source in some]))
    if not bags:
        raise MorphoscopeError(f"No labelled slide can be used. {failures[0]}")
    lost = [f"Slides left out for lack of features: {len(failures):,}."] if failures else []
    return replace(cohort, members=members, notes=[*cohort.notes, *lost]), held_if_small(bags)


def cohort_json(cohort: Cohort, overlap: int) -> dict[str, Any]:
    counts = {"positive": int(cohort.positive.sum()), "negative": int((~cohort.positive).sum())}
    notes = list(cohort.notes)
    if min(counts.values()) < FEW_PER_CLASS:
        notes.append(
            f"With {min(counts.values())} {cohort.unit}s in a class, the cohort is too small for "
            "reliable figures."
        )
    if overlap:
        notes.append(
            f"The prototypes were kept, and were found (without labels) on {overlap:,} of the "
            f"{cohort.unit}s that the folds test. Rediscover to evaluate without that overlap."
        )
    return {
        **asdict(cohort.question),
        "unit": cohort.unit,
        "patients": len(set(cohort.patients)),
        "slides": sum(len(member.slides) for member in cohort.members),
        "counts": counts,
        "prototypes_saw_tested": overlap,
        "notes": notes,
    }


def _scales(classifier: Classifier, bags: Sequence[Bag], progress: Progress) -> dict[str, Any]:
    """Percentiles 0 to 100 over training patches, of each value times its slide's patch count."""
    sources = [source for bag in bags for source in bag.sources]
    sources = sources[:: -(-len(sources) // SCALE_SLIDES)]
    values: dict[str, list[np.ndarray]] = {"attention": [], "evidence": []}
    for place, source in enumerate(sources):
        progress.update("Scaling the heatmaps", place, len(sources))
        rows = source.rows(0, min(source.count, SCALE_ROWS))
        explained = classifier.explain(classifier.patches(rows), weight=source.count / len(rows))
        values["evidence"].append(explained.evidence * len(rows))
        if explained.attention is not None:
            values["attention"].append(explained.attention * len(rows))
    return {
        name: np.percentile(np.concatenate(parts), range(101)).round(5).tolist()
        for name, parts in values.items()
        if parts
    }


def _by_slide(cohort: Cohort, scores: Sequence[HeldOut]) -> dict[str, dict[str, Any]]:
    return {
        slide.id: {
            "member": number,
            "label": member.positive,
            "fold": score.fold,
            "probability": score.probability,
            "positive": score.probability >= score.threshold,
            "unfamiliar": score.unfamiliar,
        }
        for number, (member, score) in enumerate(zip(cohort.members, scores, strict=True))
        for slide in member.slides
    }
