import csv
from dataclasses import replace

import numpy as np
import pytest

from core.evaluation.methods import Experiment, Plan
from core.heads import attention, prototype
from core.heads.baselines.fitting import BASELINES
from core.pipeline import compare_fold
from core.pipeline.tasks import TASKS
from core.progress import QUIET, Progress
from core.prototypes import grouping, vae
from core.results.findings import read_findings, stored_findings
from core.study.jobs import Request
from tests import planted
from tests.cohorts import patients, write_cohort

QUESTION = ("--target", "marker", "--positive", "pos", "--folds", 2, "--json")


@pytest.fixture(autouse=True)
def _brief(monkeypatch):
    def brief(schedule):
        return replace(schedule, epochs=2, min_steps=0)

    for head in (attention, prototype):
        shorter = replace(head.DEFAULT, schedule=brief(head.DEFAULT.schedule))
        monkeypatch.setattr(head, "DEFAULT", shorter)
    for name, (build, schedule) in BASELINES.items():
        monkeypatch.setitem(BASELINES, name, (build, brief(schedule)))
    monkeypatch.setattr(vae, "RESIDUAL", replace(vae.RESIDUAL, max_steps=8))
    monkeypatch.setattr(grouping, "RESTARTS", 2)
    monkeypatch.setattr(grouping, "GRAINS", 1)


@pytest.fixture
def table(run, tmp_path):
    table = write_cohort(tmp_path / "in", *patients(24, rows=12, shift=1))
    run("import-features", table.parent / "features", "--encoder", "made-up")
    run("labels", table)
    return table


@pytest.fixture
def calls(monkeypatch):
    """The first argument of each call to a step, by the step's name."""
    seen = {}

    def spy(name):
        real = getattr(compare_fold, name)

        def watched(first, *arguments, **options):
            seen.setdefault(name, []).append(first)
            return real(first, *arguments, **options)

        monkeypatch.setattr(compare_fold, name, watched)

    spy("find_prototypes")
    spy("fit_baseline")
    return seen


@pytest.mark.parametrize(("method", "head"), [("default", "auto"), ("attention", "attention")])
def test_a_row_is_what_train_reports(run, table, method, head):
    asked = (*QUESTION, "--seed", 3, "--group-by", "site")
    [row] = run("compare", *asked, "--heads", method).json
    trained = run("train", "m", *asked, "--head", head).json
    assert row["auc"] < 1
    for figure in ("auc", "auc_interval", "confusion"):
        assert row[figure] == trained[figure]
    assert row["fold_aucs"] == [fold["auc"] for fold in trained["folds"]]


def test_methods_share_each_fold_s_vae_and_are_tested_against_the_first(
    run, table, calls, study, tmp_path
):
    heads = ["prototype", "kmeans-4", "kmeans-7", "acmil"]
    files = ("-o", tmp_path / "c.csv", "-o", tmp_path / "c.html")
    first, *others = run("compare", *QUESTION, "--heads", ",".join(heads), "--latents", *files).json
    assert [len(sample) for sample in calls["find_prototypes"]] == [12 * 12] * 2
    assert [row["prototypes"] for row in others] == [[4, 4], [7, 7], []]
    for row in others:
        assert (row["against"], row["difference"]) == ("prototype", row["auc"] - first["auc"])
    least = min(others, key=lambda row: row["p"]["wilcoxon"])
    assert least["p_holm"]["wilcoxon"] == pytest.approx(min(1, 3 * least["p"]["wilcoxon"]))
    written = list(csv.reader((tmp_path / "c.csv").read_text().splitlines()))
    assert [line[0] for line in written[1:5]] == heads
    [stored] = stored_findings(study)
    assert read_findings(study, stored).plots[2].figure["data"][1]["x"] == [4, 7]
    assert "person-" not in (tmp_path / "c.html").read_text(encoding="utf-8")


def test_a_stopped_job_resumes_and_a_change_is_never_answered_from_before(
    run, table, calls, engine, study
):
    class Stopping(Progress):
        def update(self, stage, done=0, total=0):
            if stage.startswith("Fold 2"):
                raise KeyboardInterrupt

    question, plan = {"target": "marker", "positive": "pos"}, {"heads": ["acmil"], "folds": 2}
    request = Request("compare", {"question": question, "plan": plan})
    with pytest.raises(KeyboardInterrupt):
        TASKS["compare"](engine, request, Stopping())
    calls.clear()

    def fits(*options):
        run("compare", *QUESTION, "--heads", "acmil", *options)
        return len(calls.pop("fit_baseline", ()))

    assert fits() == 1
    TASKS["compare"](engine, request, QUIET)
    assert not calls
    next((study.folder / "comparisons").glob("*.json")).write_text("{")
    assert fits() == 1
    assert fits("--seed", 1) == 2
    assert fits("--positive", "neg") == 2
    changed = table.parent / "features" / "secret-0-0.npy"
    rows = np.load(changed)
    rows[5] += 1
    np.save(changed, rows)
    run("import-features", changed.parent, "--encoder", "made-up")
    assert fits() == 2


def test_a_method_that_fails_does_not_stop_the_rest(run, table, monkeypatch):
    def exhausted(_):
        raise RuntimeError("out of memory")

    monkeypatch.setitem(BASELINES, "clam", (exhausted, BASELINES["clam"][1]))
    done = run("compare", *QUESTION, "--heads", "clam,linear,acmil", status=1)
    assert [row["auc"] is None for row in done.json] == [True, False, False]
    assert done.json[2]["against"] == "linear"
    assert "clam failed. RuntimeError: out of memory" in done.err


def test_an_ablation_of_the_mixture_keeps_the_vae(run, table, calls, monkeypatch):
    def as_many_as_c(latents, settings, *_):
        return grouping.Groups(latents[: 1 + settings.smoothing])

    monkeypatch.setattr(compare_fold, "group", as_many_as_c)
    rows = run("compare", *QUESTION, "--experiment", "smoothing").json
    assert len(calls["find_prototypes"]) == 2
    assert rows[0]["method"] == "prototype, c 1"
    assert [row["prototypes"][0] for row in rows] == [2, 4, 7, 11, 31]


def test_an_ablation_of_the_latent_gives_a_baseline_that_many_features(run, table, monkeypatch):
    widths, (build, schedule) = [], BASELINES["acmil"]
    monkeypatch.setitem(BASELINES, "acmil", (lambda n: widths.append(n) or build(n), schedule))
    run("compare", *QUESTION, "--experiment", "latent", "--heads", "acmil", "--latents")
    assert widths[1:5] == [24, 12, 6, 3]


def test_encoders_are_compared_on_the_patients_that_all_have(run, table):
    (table.parent / "features" / "secret-0-0.npy").unlink()
    run("import-features", table.parent / "features", "--encoder", "copy")
    both = ("--encoder", "made-up", "--encoder", "copy", "--heads", "linear")
    one, other = run("compare", *QUESTION, *both, status=1).json
    assert sum(one["confusion"].values()) == 23
    assert "copy" in other["method"]
    assert (other["difference"], other["p_holm"]["t"]) == (0, 1)


def test_macenko_on_and_off(run, encoder, study, tmp_path):
    lines = ["slide_id,marker"]
    for number in range(16):
        kinds = np.pad(np.full((1, 2), number % 2), 1, constant_values=planted.GLASS)
        planted.write_slide(tmp_path / f"s{number}.svs", kinds, seed=number)
        lines.append(f"s{number},{'pos' if number % 2 else 'neg'}")
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    run("add", *tmp_path.glob("*.svs"))
    run("labels", tmp_path / "labels.csv")
    asked = ("--experiment", "macenko", "--heads", "linear", "--encoder", encoder)
    rows = run("compare", *QUESTION, *asked).json
    assert ["Macenko" in row["method"] for row in rows] == [False, True]
    assert rows[0]["auc"] == 1
    assert [recipe.colour for recipe in study.recipes()].count("macenko") == 1


def test_what_cannot_be_compared_is_refused_before_any_work(run, table):
    assert "kmeans-K" in run("compare", *QUESTION, "--heads", "kmeans-1", status=2).err
    run("compare", *QUESTION, "--experiment", "smoothing", "--heads", "clam", status=2)
    assert "two or more" in run("compare", *QUESTION, "--experiment", "encoder", status=1).err
    assert "imported" in run("compare", *QUESTION, "--experiment", "macenko", status=1).err
    assert "made-up" in run("compare", *QUESTION, "--encoder", "madeup", status=1).err
    assert "cut or filtered" in run("compare", *QUESTION, "--keep-pen", status=1).err


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_no_experiment_runs_one_method_twice(preset):
    for experiment in Experiment:
        methods = Plan(experiment=experiment, preset=preset).methods()
        assert len({repr(replace(method, name="")) for method in methods}) == len(methods)
