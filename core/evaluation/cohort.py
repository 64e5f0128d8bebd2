"""Who is trained on or evaluated: the study's labelled slides, gathered by patient."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from core.errors import CohortError
from core.evaluation.subsets import EITHER, listed, named_classes, no_such_class, subset
from core.study.slides import Slide
from core.study.study import Study

MIN_PER_CLASS = 6
MAX_CLASSES = 12
"""A column with more is an id or a measurement, not something to predict."""


@dataclass(frozen=True, slots=True)
class Question:
    target: str
    positive: str
    """Either side may be several classes, parted by commas."""
    negative: str | None = None
    """Needed only where the column has more than two classes; the others are then left out."""
    group_by: str | None = None
    per_slide: bool = False
    where: Sequence[str] = ()
    """Conditions such as `site!=A2`, all of which a slide must meet."""


@dataclass(frozen=True, slots=True)
class Member:
    """One bag: a patient's slides or, in a task per slide, one slide."""

    slides: tuple[Slide, ...]
    positive: bool
    group: str


@dataclass(frozen=True, slots=True)
class Cohort:
    question: Question
    """With each name as the study spells it."""
    members: Sequence[Member]
    notes: Sequence[str]
    """Who was left out and why, without names."""

    @property
    def unit(self) -> str:
        return "slide" if self.question.per_slide else "patient"

    @property
    def positive(self) -> np.ndarray:
        return np.array([member.positive for member in self.members], bool)

    @property
    def patients(self) -> np.ndarray:
        return np.array([member.slides[0].owner for member in self.members])

    @property
    def groups(self) -> np.ndarray:
        return np.array([member.group for member in self.members])


def target_columns(study: Study) -> dict[str, dict[str, int]]:
    """Those that can be predicted, each with how many slides its classes have."""
    columns = study.labels.columns().items()
    return {name: classes for name, classes in columns if 2 <= len(classes) <= MAX_CLASSES}


def gather(study: Study, asked: Question) -> Cohort:
    (question, sides), chosen = _spelled(study, asked), subset(study, asked.where)
    question = replace(question, where=chosen.conditions)
    labels = {
        slide_id: sides.get(name, name)
        for slide_id, name in study.labels.of(question.target).items()
    }
    contradicted = set(study.labels.contradicted(question.target))
    by_patient = defaultdict(list)
    # By content, so that neither names nor the order of adding decide the folds.
    for slide in sorted(chosen.slides, key=lambda slide: slide.key):
        by_patient[slide.owner].append(slide)
    _refuse_twins(by_patient.values(), labels)
    groups = study.labels.of(question.group_by) if question.group_by else None
    members, left_out, conflicts = [], Counter[str](), []
    for owner, slides in by_patient.items():
        group = owner if groups is None else _group_of(slides, groups, question)
        for bag in [[slide] for slide in slides] if question.per_slide else [slides]:
            classes = {labels[slide.id] for slide in bag if slide.id in labels}
            if len(classes) > 1:
                conflicts.append(bag[0].patient or "")
            elif any(slide.id in contradicted for slide in bag):
                left_out[f"their rows disagree about {question.target}"] += 1
            elif not classes:
                left_out[f"their {question.target} is missing"] += 1
            elif not classes & {question.positive, question.negative}:
                left_out[f"their {question.target} is of a third class"] += 1
            elif group is None:
                left_out[f"their {question.group_by} is missing"] += 1
            else:
                members.append(Member(tuple(bag), question.positive in classes, group))
    if conflicts:
        raise CohortError(
            f"Slides of one patient have different values of {question.target}: "
            f"{listed(conflicts)}. Correct the table, or train per slide (--per-slide)."
        )
    units = "Slides" if question.per_slide else "Patients"
    notes = [f"{units} left out because {why}: {count:,}." for why, count in left_out.items()]
    if question.where:
        notes.append(f"Only slides with {' and '.join(question.where)} were used.")
    if alone := sum(member.slides[0].patient is None for member in members):
        notes.append(
            f"Slides with no patient recorded, each counted as its own patient: {alone:,}. "
            "If some share a patient, the figures may be too good."
        )
    return Cohort(question, members, notes)


def _spelled(study: Study, asked: Question) -> tuple[Question, dict[str, str]]:
    """With it, the side that each class is on."""
    target = study.labels.find_column(asked.target)
    classes = list(study.labels.columns().get(target, ()))
    positives = named_classes(asked.positive, classes)
    others = named_classes(asked.negative, classes) if asked.negative else classes
    others = [name for name in others if name not in positives]
    positive, negative = EITHER.join(positives), EITHER.join(others)
    # A side may be absent where no class is left that it could be a misspelling of.
    whole = asked.negative and classes and set(classes) <= {*positives, *others}
    for side in (positives, others):
        if side and not whole and set(side).isdisjoint(classes):
            raise no_such_class(target, EITHER.join(side), classes)
    if not others:
        raise CohortError(f"{target} needs a second class beside “{positive}”. Add such patients.")
    if len(others) > 1 and not asked.negative:
        raise CohortError(
            f"Beside “{positive}”, {target} holds {listed(others)}. Name the negative class "
            "(--negative), or several with commas between; the others are then left out."
        )
    group_by = asked.group_by and study.labels.find_column(asked.group_by)
    if group_by == target:
        raise CohortError(
            f"Folds cannot be grouped by {target}, which is what is predicted. Choose a column "
            "such as the site."
        )
    sides = dict.fromkeys(positives, positive) | dict.fromkeys(others, negative)
    return Question(target, positive, negative, group_by, asked.per_slide), sides


def _group_of(slides: Sequence[Slide], groups: dict[str, str], question: Question) -> str | None:
    found = {groups[slide.id] for slide in slides if slide.id in groups}
    if len(found) > 1:
        raise CohortError(
            f"Patient {slides[0].patient} has several values of {question.group_by}, so folds "
            "cannot keep both together. Correct the table, or group by another column."
        )
    return min(found, default=None)


def _refuse_twins(patients: Iterable[Sequence[Slide]], labels: dict[str, str]) -> None:
    """One image under two patients could be trained on and tested in the same fold."""
    seen: dict[str, Slide] = {}
    for slides in patients:
        for slide in slides if any(slide.id in labels for slide in slides) else ():
            twin = seen.setdefault(slide.info.fingerprint if slide.image else slide.id, slide)
            if twin.owner != slide.owner:
                raise CohortError(
                    f"{twin.name} and {slide.name} are the same image, but not the same patient. "
                    "Give both one patient, or take away the label of one."
                )


def require_enough(cohort: Cohort) -> None:
    question, positive = cohort.question, cohort.positive
    sizes = [len(set(cohort.patients[positive == side])) for side in (True, False)]
    if min(sizes) < MIN_PER_CLASS:
        raise CohortError(
            f"This cohort is too small to evaluate: {sizes[0]} patients are “{question.positive}” "
            f"and {sizes[1]} “{question.negative}”. Add patients until each class has at least "
            f"{MIN_PER_CLASS}; useful figures take dozens. {' '.join(cohort.notes)}".strip()
        )
