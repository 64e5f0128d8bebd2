"""Evaluating a frozen model: the calls that the viewer shows, set against the labels."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from core.errors import EncoderError, MorphoscopeError
from core.evaluation.cohort import Cohort, Member
from core.evaluation.external import Evaluation, cohort_for
from core.evaluation.external_plots import plots
from core.evaluation.external_tables import brief, caveats, in_training, measure, subgroups, tables
from core.files import digest
from core.pipeline.analyse import analyse, analyse_patient
from core.pipeline.engine import Engine
from core.pipeline.evaluate_patches import top_patches
from core.progress import QUIET, Progress, Within
from core.results.findings import Case, Findings, save_findings
from core.results.models import Model
from core.results.patients import held_out_scores
from core.study.study import Study

Score = dict[str, Any]
"""`probability`, whether that is `positive` at its threshold, and `unfamiliar`."""


@dataclass(frozen=True, slots=True)
class Evaluated:
    findings: Findings
    failures: list[str]
    """Why each slide that could not be scored was left out."""


def evaluate(
    engine: Engine, model: Model, asked: Evaluation, *, progress: Progress = QUIET
) -> Evaluated:
    """Saves the findings in the study. Slides that were scored before are not scored again."""
    study, failures = engine.study, list[str]()
    cohort = cohort_for(study, model, asked)
    if asked.held_out:
        stored = held_out_scores(study, model)
        scores = [stored[member.slides[0].id] for member in cohort.members]
    else:
        cohort, scores = _scored(engine, model, cohort, failures, progress)
    cases = [_case(cohort, *pair) for pair in zip(cohort.members, scores, strict=True)]
    progress.update("Working out the figures")
    findings = _findings(study, model, asked, cohort, cases)
    if not asked.held_out:
        galleries, notes = top_patches(engine, model, cohort, cases)
        findings = replace(findings, galleries=galleries, notes=[*findings.notes, *notes])
    findings = replace(findings, summary=findings.summary | {"notes": findings.notes})
    return Evaluated(save_findings(study, findings), failures)


def _scored(
    engine: Engine, model: Model, cohort: Cohort, failures: list[str], progress: Progress
) -> tuple[Cohort, list[Score]]:
    members, scores = [], []
    for place, member in enumerate(cohort.members, start=1):
        step = f"{cohort.unit.capitalize()} {place} of {len(cohort.members)}"
        progress.update("Scoring", place - 1, len(cohort.members))
        calls, within = {}, Within(progress, step)
        for slide in member.slides:
            try:
                calls[slide] = analyse(engine, slide, model, progress=within).summary["call"]
            except EncoderError:
                raise
            except MorphoscopeError as error:
                failures.append(str(error))
        if not calls:
            continue
        call, *others = calls.values()
        call = analyse_patient(engine, list(calls), model, progress=within) if others else call
        members.append(replace(member, slides=tuple(calls)))
        scores.append(call | {"positive": call["probability"] >= call["threshold"]})
    if not members:
        raise MorphoscopeError(f"No labelled slide can be scored. {failures[0]}")
    lost = [f"Slides left out because they could not be scored: {len(failures):,}."] * bool(
        failures
    )
    return replace(cohort, members=members, notes=[*cohort.notes, *lost]), scores


def _case(cohort: Cohort, member: Member, score: Score) -> Case:
    names = {True: cohort.question.positive, False: cohort.question.negative or ""}
    return Case(
        slides=[slide.id for slide in member.slides],
        label=names[member.positive],
        call=names[score["positive"]],
        probability=score["probability"],
        correct=score["positive"] == member.positive,
        unfamiliar=score["unfamiliar"],
    )


def _findings(
    study: Study, model: Model, asked: Evaluation, cohort: Cohort, cases: list[Case]
) -> Findings:
    training, question = model.card["training"], cohort.question
    whole = measure(cohort, cases, np.ones(len(cases), bool))
    columns = list(dict.fromkeys(map(study.labels.find_column, asked.by)))
    parts = {
        (column, value): measure(cohort, cases, chosen)
        for column in columns
        for value, chosen in subgroups(cohort, study.labels.of(column)).items()
    }
    other = f" ({training['target']})"
    groups = {
        "All": whole,
        **{f"{column}: {value}": one for (column, value), one in parts.items()},
        "Training folds" + other * (question.target != training["target"]): in_training(training),
    }
    threshold = None if asked.held_out else training["threshold"]
    selection = [*question.where, *(f"by {column}" for column in columns)]
    synthetic = model.card.get("synthetic") or study.setting("synthetic")
    notes = ["Synthetic slides took part: this means nothing for real tissue."] * bool(synthetic)
    sides = (question.target, question.positive, question.negative)
    learnt = (training["target"], training["positive"], training["negative"])
    return Findings(
        id=digest("evaluation", model.id, model.reference, sides, asked.where, columns, threshold),
        kind="evaluation",
        title=", ".join(
            [f"{model.reference} on {question.target}", *selection, *["held out"] * asked.held_out]
        ),
        summary={
            "model": model.reference,
            **dict(zip(("target", "positive", "negative"), sides, strict=True)),
            "external": not asked.held_out,
            "unit": cohort.unit,
            "slides": sum(len(case.slides) for case in cases),
            "threshold": threshold,
            **brief(whole),
            "groups": [
                {"by": by, "value": value, **brief(parts[by, value])} for by, value in parts
            ],
        },
        tables=tables(cohort, groups),
        plots=plots(question, groups, threshold),
        notes=[*notes, *cohort.notes, *caveats(cohort, whole)],
        facts={
            "Model trained on": "{}: {} against {}".format(*learnt),
            "Evaluated on": "{}: {} against {}".format(*sides),
            "Threshold": f"{threshold:.2f}, as in training" if threshold else "Each fold's own",
            "Features": model.recipe.title,
        },
        model=model.reference,
        cases=cases,
    )
