"""Several methods, and several kinds of features, on identical folds."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from core.errors import CohortError, MorphoscopeError
from core.evaluation.cohort import Cohort, Question, gather
from core.evaluation.comparison import Outcome, compared
from core.evaluation.comparison_findings import comparison_findings
from core.evaluation.crossvalidation import plan_folds
from core.evaluation.methods import Experiment, Plan
from core.evaluation.splits import Split
from core.features.bags import Bag
from core.files import digest
from core.pipeline.compare_fold import Fold
from core.pipeline.engine import Engine
from core.pipeline.train import cohort_json, with_features
from core.progress import QUIET, Progress, Within
from core.prototypes.settings import DiscoveryError
from core.recipe import MACENKO, SCANNER, Recipe
from core.results.findings import Findings, save_findings

FOLDER = "comparisons"


@dataclass(frozen=True, slots=True)
class Compared:
    findings: Findings
    failures: list[str]
    """Why each slide that was left out was, and why each method that failed did."""


def compare(
    engine: Engine,
    question: Question,
    recipes: Sequence[Recipe],
    plan: Plan,
    *,
    progress: Progress = QUIET,
) -> Compared:
    """Runs each of the plan's methods on the features of each recipe, and saves the findings."""
    methods, recipes, failures = plan.methods(), _varied(recipes, plan), list[str]()
    cohort = gather(engine.study, question)
    # Before hours of encoding.
    plan_folds(cohort, plan.folds, plan.seed)
    # A slide that lacks one kind of features is left out of all, so that the folds agree.
    for recipe in [*recipes[1:], recipes[0]]:
        lost: list[str] = []
        cohort, bags = with_features(engine, cohort, recipe, None, lost, progress)
        failures += lost
    folds, outcomes = plan_folds(cohort, plan.folds, plan.seed), list[Outcome]()
    for recipe in recipes:
        if outcomes:
            bags = _same_bags(engine, cohort, recipe, progress)
        words = recipe.title if len(recipes) > 1 else None
        some = [Outcome(method, words) for method in methods]
        _run(engine, cohort, recipe, bags, folds, some, progress)
        outcomes += some
    failures += [f"{one.name} failed. {one.error}" for one in outcomes if one.error]
    if all(one.error for one in outcomes):
        raise MorphoscopeError(" ".join(failures[-len(outcomes) :][:3]))
    progress.update("Testing the differences")
    asked = digest("comparison", asdict(cohort.question), [r.key for r in recipes], asdict(plan))
    rows = compared(cohort, folds, outcomes, plan.seed)
    findings = comparison_findings(asked, rows, cohort_json(cohort, 0), recipes, plan)
    return Compared(save_findings(engine.study, findings), failures)


def _varied(recipes: Sequence[Recipe], plan: Plan) -> list[Recipe]:
    if plan.experiment == Experiment.macenko:
        if any(recipe.imported for recipe in recipes):
            raise MorphoscopeError(
                "The stain of imported features cannot be normalised. Import both kinds under "
                "names of their own, and give --encoder for each."
            )
        recipes = [replace(one, colour=colour) for one in recipes for colour in (SCANNER, MACENKO)]
    recipes = list(dict.fromkeys(recipes))
    if plan.experiment == Experiment.encoder and len(recipes) < 2:
        raise MorphoscopeError("Comparing encoders takes two or more. Give --encoder for each.")
    return recipes


def _same_bags(engine: Engine, cohort: Cohort, recipe: Recipe, progress: Progress) -> Sequence[Bag]:
    lost: list[str] = []
    bags = with_features(engine, cohort, recipe, None, lost, progress)[1]
    if lost:
        raise MorphoscopeError(f"The study changed during the comparison. Start again. {lost[0]}")
    return bags


def _run(
    engine: Engine,
    cohort: Cohort,
    recipe: Recipe,
    bags: Sequence[Bag],
    folds: Sequence[Split],
    outcomes: Sequence[Outcome],
    progress: Progress,
) -> None:
    # One row tells features apart that were made again at another precision.
    contents = [
        digest(recipe.key, [s.result_key for s in member.slides], bag.count, bag.first(1).tolist())
        for member, bag in zip(cohort.members, bags, strict=True)
    ]
    for number, split in enumerate(folds, start=1):
        fold = Fold(engine.study.folder / FOLDER, cohort, bags, contents, split, engine.device)
        for outcome in (one for one in outcomes if not one.error):
            within = Within(progress, f"Fold {number} of {len(folds)}, {outcome.name}")
            try:
                outcome.folds.append(fold.scores(outcome.method, within))
            except (CohortError, DiscoveryError) as error:
                outcome.error = str(error)
            except (ArithmeticError, MemoryError, RuntimeError, ValueError) as error:
                # Such as a GPU that is out of memory.
                logging.getLogger(__name__).exception("%s failed", outcome.name)
                outcome.error = f"{type(error).__name__}: {error}"
