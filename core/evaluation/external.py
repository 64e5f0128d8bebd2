"""Who a frozen model is evaluated on, and who must not count because it learnt from them."""

from dataclasses import dataclass, replace

from core.errors import CohortError, MorphoscopeError
from core.evaluation.cohort import Cohort, Question, gather
from core.evaluation.subsets import named_classes
from core.results.marks import marks
from core.results.models import Model
from core.results.patients import held_out_scores
from core.study.labels import class_key
from core.study.study import Study


@dataclass(frozen=True, slots=True)
class Evaluation:
    """What is asked, as one JSON-able value. None takes the model's own."""

    target: str | None = None
    positive: str | None = None
    negative: str | None = None
    where: tuple[str, ...] = ()
    by: tuple[str, ...] = ()
    held_out: bool = False
    """The training patients instead of new ones, each with their score from cross-validation."""


def cohort_for(study: Study, model: Model, asked: Evaluation) -> Cohort:
    if not model.training:
        raise MorphoscopeError(
            f"{model.reference} has prototypes but predicts nothing. Train it, then evaluate it."
        )
    for column in asked.by:
        study.labels.find_column(column)
    cohort = gather(study, _question(study, model.training, asked))
    if not cohort.members:
        raise CohortError(
            f"Nobody here is “{cohort.question.positive}” or “{cohort.question.negative}” in "
            f"{cohort.question.target}. Check the labels. {' '.join(cohort.notes)}".strip()
        )
    _require_same_way_up(cohort.question, model)
    return (_held_out if asked.held_out else _unseen)(study, model, cohort)


def _question(study: Study, training: dict, asked: Evaluation) -> Question:
    try:
        target = study.labels.find_column(asked.target or training["target"])
    except MorphoscopeError as error:
        remedy = "" if asked.target else " If it has another name here, give it (--target)."
        raise CohortError(f"{error}{remedy}") from None
    negative = asked.negative
    if not (negative or asked.positive):
        classes = study.labels.columns().get(target, {})
        if len(classes) < 2 or classes.keys() & named_classes(training["negative"], classes):
            negative = training["negative"]
    positive = asked.positive or training["positive"]
    return Question(target, positive, negative, None, training["per_slide"], asked.where)


def _require_same_way_up(question: Question, model: Model) -> None:
    training = model.card["training"]

    def classes(text: str | None) -> set[str]:
        return set(map(class_key, named_classes(text or "", ())))

    same_target = class_key(question.target) == class_key(training["target"])
    if same_target and classes(question.positive) <= classes(training["negative"]):
        raise CohortError(
            f"A high score of {model.reference} means “{training['positive']}”, so "
            f"“{question.positive}” cannot be the positive class: every call would be reversed. "
            "Leave out --positive."
        )


def _held_out(study: Study, model: Model, cohort: Cohort) -> Cohort:
    scores = held_out_scores(study, model)
    scored = (
        replace(m, slides=tuple(s for s in m.slides if s.id in scores)) for m in cohort.members
    )
    if not (members := [member for member in scored if member.slides]):
        raise CohortError(
            f"None of these patients has a held-out score from {model.reference}. Such scores are "
            "in the study that trained it; for other patients, do not ask for held-out scores."
        )
    notes = [
        "This is not an external validation: these are training patients, each scored by the "
        "fold's model that did not see them, at that fold's threshold."
    ]
    if overlap := model.card["training"]["prototypes_saw_tested"]:
        notes.append(f"The prototypes, though, were found (without labels) on {overlap:,} of them.")
    if lost := len(cohort.members) - len(members):
        notes.append(f"{cohort.unit.capitalize()}s left out for lack of such a score: {lost:,}.")
    return replace(cohort, members=members, notes=[*notes, *cohort.notes])


def _unseen(study: Study, model: Model, cohort: Cohort) -> Cohort:
    training, scores = set(model.card["training"]["seen"]), held_out_scores(study, model)
    discovery, wanted = set(model.card["discovery"]["seen"]), set(cohort.patients)
    trained, shaped = set(), set()
    # Every slide of a patient, since the one that was seen may be unlabelled or not selected.
    ever = study.slides.all() + study.slides.former()
    for slide in (slide for slide in ever if slide.owner in wanted):
        own = marks(study, [slide], model.recipe)
        if slide.id in scores or own & training:
            trained.add(slide.owner)
        elif own & discovery:
            shaped.add(slide.owner)
    shaped -= trained
    reasons = {"the model was trained on them": trained, "they shaped its prototypes": shaped}
    notes = [
        f"Patients left out because {why}: {len(who):,}." for why, who in reasons.items() if who
    ]
    seen = trained | shaped
    if not (members := [one for one in cohort.members if one.slides[0].owner not in seen]):
        remedy = (
            "To hold some out, train again with --where and --rediscover."
            if shaped
            else "For their cross-validated scores, ask for held-out scores (--held-out)."
        )
        raise CohortError(
            f"Nobody here is external to {model.reference}. {' '.join(notes)} Evaluate it on "
            f"other patients. {remedy}"
        )
    return replace(cohort, members=members, notes=[*notes, *cohort.notes])
