import os
import shutil
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from types import ModuleType, SimpleNamespace

import dask
import h5py
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster, WorkerPlugin

from core.errors import EncoderError, MorphoscopeError
from core.pipeline import cluster, cluster_client, cluster_jobs, cluster_worker
from core.pipeline.cluster import run_slides
from core.pipeline.cluster_jobs import extraction
from core.progress import QUIET, Progress
from core.recipe import Recipe
from core.results.maps import finished_summaries
from core.study.study import Study
from tests import planted
from tests.cohorts import patients, write_cohort


class NoSqlite(WorkerPlugin):
    """Any database that a worker opens, a restarted one too, fails the test."""

    def setup(self, worker):
        def forbid(event, _):
            assert event != "sqlite3.connect", "A worker opened a database"

        sys.addaudithook(forbid)


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    """Two, as `--cluster gpus` starts them, with their keys on disk as for any TLS cluster."""
    environments = [{"CUDA_VISIBLE_DEVICES": device} for device in ("GPU-a", "GPU-b")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cluster_client, "CPU_COUNT", 2)
        with (
            # Where NVIDIA's library is installed, Dask would look for these made-up devices.
            dask.config.set({"distributed.diagnostics.nvml": False}),
            cluster_client.local_cluster(environments) as local,
            Client(local, set_as_default=False) as client,
        ):
            client.register_plugin(NoSqlite())
            pem = tmp_path_factory.mktemp("keys") / "cluster.pem"
            pem.write_text(local.security.tls_client_cert + local.security.tls_client_key)
            keys = {"ca-file": str(pem), "client.cert": str(pem)}
            keys = {f"distributed.comm.tls.{name}": value for name, value in keys.items()}
            yield SimpleNamespace(client=client, address=local.scheduler_address, keys=keys)


@pytest.fixture
def client(workers):
    workers.client.wait_for_workers(2, timeout=120)
    return workers.client


@pytest.fixture
def remotely(workers, client, run):
    def remotely(*arguments, **options):
        with dask.config.set(workers.keys):
            return run(*arguments, "--cluster", workers.address, **options)

    return remotely


@pytest.fixture
def slides(add, tmp_path):
    paths = [tmp_path / f"{name}.svs" for name in ("poison", "a", "b", "c")]
    return [add(planted.write_slide(p, planted.bands(1, 3), seed=i)) for i, p in enumerate(paths)]


def naming(engine, slide, progress):
    if slide.name == "poison":
        os._exit(1)
    return {"name": slide.name}


def test_a_slide_that_kills_every_worker_fails_alone(client, engine, slides):
    poison, *rest = map(run_slides(client, engine, naming, slides, QUIET).get, ids(slides))
    assert "3 workers died while working on poison" in str(poison)
    assert rest == [{"name": name} for name in "abc"]


def ids(slides):
    return [slide.id for slide in slides]


def dying_once(engine, slide, progress, **options):
    """Killed when some of the large slide is in its journal."""
    died, report = engine.study.folder / "died", progress.update

    def update(stage, done=0, total=0):
        if slide.name == "banded" and 0 < done < total and not died.exists():
            died.write_text(str(done))
            psutil.Process().kill()
        report(stage, done, total)

    progress.update = update
    return extraction(engine, slide, progress, **options)


def test_features_match_one_process_though_a_worker_is_killed(
    run, remotely, study, models, encoder, banded_slide, tmp_path, monkeypatch
):
    blank = planted.write_slide(tmp_path / "blank.svs", np.full((4, 4), planted.GLASS))
    small = planted.write_slide(tmp_path / "small.svs", planted.bands(2, 3), seed=1)
    alone = ("--study", tmp_path / "alone")
    for where in (alone, ()):
        run("add", banded_slide, blank, small, *where)
    command = ("extract", "--encoder", encoder, "--json")
    expected = run(*command, *alone, status=1)
    monkeypatch.setattr(cluster_jobs, "extraction", dying_once)
    found = remotely(*command, status=1)

    assert expected.err.splitlines()[-1] == found.err.splitlines()[-1]
    assert "No tissue was found on blank" in found.err
    resumed = found.json[0]["encoded"]
    assert 0 < resumed <= 54 - int((study.folder / "died").read_text())
    found.json[0]["encoded"] = 54
    for ours, theirs in zip(found.json, expected.json, strict=True):
        with h5py.File(ours.pop("path")) as file, h5py.File(theirs.pop("path")) as truth:
            np.testing.assert_array_equal(file["coords"], truth["coords"])
            np.testing.assert_allclose(file["features"], truth["features"], atol=1e-5)
        assert ours == theirs
    assert study.recipes() == Study(alone[1]).recipes() != []

    table = remotely("predict", "bands", status=1).out
    assert table == run("predict", "bands", *alone, status=1).out
    assert len(finished_summaries(study, models.find("bands"))) == 2


def test_calls_match_one_process(run, remotely, study, tmp_path):
    table = write_cohort(tmp_path / "in", *patients(20, rows=20, shift=3), slides_each=2)
    run("import-features", table.parent / "features", "--encoder", "made-up")
    run("labels", table)
    question = ("--target", "marker", "--positive", "pos")
    run("train", "m", *question, "--head", "linear", "--prototypes", 2, "--folds", 2)
    copy = shutil.copytree(study.folder, tmp_path / "alone")
    command = ("predict", "m", "secret-0-0", "secret-1-1", "secret-2-0", "--json")
    expected = run(*command, "--study", copy).json
    assert all(row["probability"] and row["patient_call"] for row in expected)
    assert remotely(*command).json == expected


def counting(engine, slide, progress):
    engine.uses = getattr(engine, "uses", 0) + 1
    return {"uses": engine.uses}


def test_a_worker_keeps_the_engine_that_holds_its_encoder(client, engine, slides):
    outcomes = run_slides(client, engine, counting, slides, QUIET).values()
    assert [outcome["uses"] for outcome in outcomes].count(1) == 2


def endless(engine, slide, progress):
    try:
        while True:
            progress.update("Counting", 7, 100)
            time.sleep(0.02)
    finally:
        (engine.study.folder / "stopped").touch()


def test_progress_arrives_and_ctrl_c_stops_the_worker(client, engine, slides):
    class Impatient(Progress):
        def update(self, stage, done=0, total=0):
            if (done, total) == (7, 100):
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_slides(client, engine, endless, slides[:1], Impatient())
    # Each worker has one thread, so this waits for the endless task.
    assert len(run_slides(client, engine, naming, slides[1:], QUIET)) == 3
    assert (engine.study.folder / "stopped").exists()


def test_threads_of_one_worker_take_turns_with_all_its_cores(engine, slides, monkeypatch):
    import torch

    threads, alone = [], threading.Lock()

    def watched(task, link, who):
        cluster_worker._kept_engine(engine.study, None, cores=link.worker.state.nthreads)
        assert alone.acquire(blocking=False)
        time.sleep(0.1)
        alone.release()
        return {}

    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setattr(torch, "set_num_threads", threads.append)
    monkeypatch.setattr(cluster_worker, "_engine", engine)
    monkeypatch.setattr(cluster_worker, "_outcome", watched)
    private = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    with LocalCluster(processes=False, n_workers=1, threads_per_worker=3, **private) as local:

        def command(_):
            with cluster_client.connect(local.scheduler_address) as client:
                return run_slides(client, engine, naming, slides, QUIET)

        with ThreadPoolExecutor() as pool:
            assert [len(outcomes) for outcomes in pool.map(command, "ab")] == [4, 4]
    assert (threads, os.environ["OMP_NUM_THREADS"]) == ([3] * 8, "3")


def test_another_version_is_refused(client, engine, slides, monkeypatch):
    monkeypatch.setattr(cluster_worker, "VERSION", "other")
    with pytest.raises(MorphoscopeError, match=r"worker tls://.* has another version"):
        run_slides(client, engine, naming, slides, QUIET)


def test_a_worker_without_morphoscope_is_named(client, engine, slides, monkeypatch):
    only_here = ModuleType("only_here")
    exec("def run(*_): pass", vars(only_here))
    monkeypatch.setitem(sys.modules, "only_here", only_here)
    monkeypatch.setattr(cluster_worker, "run", only_here.run)
    with pytest.raises(MorphoscopeError, match=r"worker tls://.* lacks Morphoscope"):
        run_slides(client, engine, naming, slides, QUIET)


def test_a_worker_without_the_encoder_ends_the_run(client, engine, slides):
    job = partial(extraction, recipe=Recipe("dinov2-small", "0" * 40), exact=False)
    outcomes = run_slides(client, engine, job, slides, QUIET)
    assert {type(outcomes[slide.id]) for slide in slides} == {EncoderError}
    assert "HF_HOME" in str(outcomes[slides[0].id])


def test_a_copy_of_the_study_is_not_the_study(client, engine, slides, monkeypatch):
    unseen = SimpleNamespace(name=engine.study.folder / "made on another disk")
    monkeypatch.setattr(cluster.tempfile, "NamedTemporaryFile", lambda **_: nullcontext(unseen))
    with pytest.raises(MorphoscopeError, match=r"cannot write to the study in .* same path"):
        run_slides(client, engine, naming, slides, QUIET)


def test_a_lost_file_fails_alone_and_an_unshared_folder_ends_the_run(
    client, engine, slides, encoder, tmp_path, monkeypatch
):
    job, lost = partial(extraction, recipe=engine.recipe(encoder), exact=False), slides[1]
    (tmp_path / "a.svs").unlink()
    assert "cannot be read" in str(run_slides(client, engine, job, [lost], QUIET)[lost.id])
    monkeypatch.setattr(cluster.os, "access", lambda *_: True)
    with pytest.raises(MorphoscopeError, match=r"cannot read the slide .*a\.svs"):
        run_slides(client, engine, job, [lost], QUIET)
    engine.runtimes = tmp_path / "unshared"
    with pytest.raises(MorphoscopeError, match="cannot see the models folder"):
        run_slides(client, engine, job, [lost], QUIET)


def test_a_wrong_address_and_a_missing_extra_are_explained(run, slides, monkeypatch):
    monkeypatch.setattr(cluster_client, "CONNECT_S", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        for address in (f"127.0.0.1:{silent.getsockname()[1]}", "gpu", "tcp://[:x", ""):
            assert "No Dask scheduler" in run("extract", "--cluster", address, status=1).err
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert ".[cluster]" in run("extract", "--cluster", "gpus", status=1).err


def test_another_machine_is_reached_without_tls_only_on_request(monkeypatch):
    monkeypatch.setattr(cluster_client, "Client", lambda address, **_: nullcontext(address))

    def reach(address):
        with cluster_client.connect(address) as reached:
            return reached == address

    assert all(map(reach, ["tls://head.invalid:8786", "localhost:8786", "tcp://[::1]:8786"]))
    with pytest.raises(MorphoscopeError, match="can run code as you"):
        reach("head.invalid:8786")
    with dask.config.set({"distributed.comm.require-encryption": False}):
        assert reach("head.invalid:8786")


@pytest.mark.parametrize(
    ("allowed", "count", "expected"),
    [(None, 3, ["0", "1", "2"]), ("5, 2", 2, ["5", "2"]), ("GPU-a,-1,3", 1, ["GPU-a"])],
)
def test_each_gpu_goes_to_one_worker(monkeypatch, allowed, count, expected):
    monkeypatch.setattr("torch.cuda.device_count", lambda: count)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if allowed:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", allowed)
    found = cluster_client.gpu_environments()
    assert found == [{"CUDA_VISIBLE_DEVICES": device} for device in expected]


def test_gpus_without_a_gpu_is_explained(run, slides, monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    assert "found no CUDA GPU" in run("extract", "--cluster", "gpus", status=1).err


def listening():
    return {one.laddr.ip for one in psutil.Process().net_connections() if one.status == "LISTEN"}


def test_local_workers_get_their_gpu_and_are_private(workers, client):
    devices = client.run(os.getenv, "CUDA_VISIBLE_DEVICES")
    assert sorted(devices.values()) == ["GPU-a", "GPU-b"]
    assert [listening(), *client.run(listening).values()] == [{"127.0.0.1"}] * 3
    without_key = workers.keys | {"distributed.comm.tls.client.cert": None}
    with dask.config.set(without_key), pytest.MonkeyPatch.context() as patch:
        patch.setattr(cluster_client, "CONNECT_S", 0.5)
        with pytest.raises(MorphoscopeError, match="TLS"), cluster_client.connect(workers.address):
            pass
