"""Who is trained on: the study's labelled slides, gathered by patient."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from core.errors import CohortError
from core.study.labels import class_key
from core.study.slides import Slide
from core.study.study import Study

MIN_PER_CLASS = 6
MAX_LISTED = 5


@dataclass(frozen=True, slots=True)
class Question:
    target: str
    positive: str
    negative: str | None = None
    """Needed only where the column has more than two classes; the others are then left out."""
    group_by: str | None = None
    per_slide: bool = False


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


def gather(study: Study, asked: Question) -> Cohort:
    question = _spelled(study, asked)
    labels = study.labels.of(question.target)
    contradicted = set(study.labels.contradicted(question.target))
    by_patient = defaultdict(list)
    # By content, so that neither names nor the order of adding decide the folds.
    for slide in sorted(study.slides.all(), key=lambda slide: slide.key):
        if slide.is_he:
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
            f"{_listed(conflicts)}. Correct the table, or train per slide (--per-slide)."
        )
    units = "Slides" if question.per_slide else "Patients"
    notes = [f"{units} left out because {why}: {count:,}." for why, count in left_out.items()]
    if alone := sum(member.slides[0].patient is None for member in members):
        notes.append(
            f"Slides with no patient recorded, each counted as its own patient: {alone:,}. "
            "If some share a patient, the figures may be too good."
        )
    return Cohort(question, members, notes)


def _spelled(study: Study, asked: Question) -> Question:
    target = study.labels.find_column(asked.target)
    classes = {class_key(name): name for name in study.labels.columns().get(target, ())}

    def find(value: str) -> str:
        if class_key(value) not in classes:
            has = _listed(list(classes.values())) or "only missing values"
            raise CohortError(f"No slide has {target} “{value}”. The column holds {has}.")
        return classes[class_key(value)]

    positive = find(asked.positive)
    others = [find(asked.negative)] if asked.negative else list(classes.values())
    others = [name for name in others if name != positive]
    if not others:
        raise CohortError(f"{target} needs a second class beside “{positive}”. Add such patients.")
    if len(others) > 1:
        raise CohortError(
            f"Beside “{positive}”, {target} holds {_listed(others)}. Name the negative class "
            "(--negative); the others are then left out."
        )
    group_by = asked.group_by and study.labels.find_column(asked.group_by)
    if group_by == target:
        raise CohortError(
            f"Folds cannot be grouped by {target}, which is what is predicted. Choose a column "
            "such as the site."
        )
    return Question(target, positive, others[0], group_by, asked.per_slide)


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


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - MAX_LISTED:,} more" if len(names) > MAX_LISTED else ""
    return ", ".join(f"“{name}”" for name in names[:MAX_LISTED]) + more


def require_enough(cohort: Cohort) -> None:
    question, positive = cohort.question, cohort.positive
    sizes = [len(set(cohort.patients[positive == side])) for side in (True, False)]
    if min(sizes) < MIN_PER_CLASS:
        raise CohortError(
            f"This cohort is too small to evaluate: {sizes[0]} patients are “{question.positive}” "
            f"and {sizes[1]} “{question.negative}”. Add patients until each class has at least "
            f"{MIN_PER_CLASS}; useful figures take dozens. {' '.join(cohort.notes)}".strip()
        )
