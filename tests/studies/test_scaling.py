"""Workers that share PostgreSQL and an MLflow server, and one training over two processes."""
# ruff: noqa: F811 (the fixture `fork` is imported)

import os
import signal
import uuid
from collections import Counter
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest
from builders import random_triads, write_dataset
from processes import ROOT, fork, free_port, has_checkpoint  # noqa: F401

from puelvis import Explainer
from puelvis.core.settings import Protocol
from puelvis.data.folder import load_dataset
from puelvis.data.split import make_split
from puelvis.site.registry.versions import Registry
from puelvis.tracking.store import Store

pytestmark = pytest.mark.slow


@pytest.fixture
def services(monkeypatch):
    """Return the database's password."""
    database, server = (os.environ.get(f"PUELVIS_TEST_{name}") for name in ("POSTGRES", "MLFLOW"))
    if not (database and server):
        pytest.skip("needs PostgreSQL and an MLflow server: run it under .ci/with-services")
    monkeypatch.setenv("PUELVIS_STORAGE", database)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    return urlsplit(database).password


def new_city(name):
    """The services outlast a test, so each has data of its own."""
    table = random_triads(0)
    folder = write_dataset(f"data/{name}", table.assign(photo=uuid.uuid4().hex + table["photo"]))
    return load_dataset(folder).fingerprint


def test_two_workers_share_the_study_and_one_takes_over_from_the_other(
    services, start, fork, monkeypatch
):
    fingerprint, home, store = new_city("barcelona"), Path.cwd(), Store()
    flags = ("--data-dir", home / "data", "--epochs", 8, "--dim", 8, "--min-user-photos", 1)
    for name in ("victim", "survivor"):  # Separate folders, as on separate machines.
        (home / name).mkdir()
    monkeypatch.chdir(home / "victim")
    victim = fork("tune", *flags)
    victim.until(lambda: "validation NDCG" in victim.err).until(has_checkpoint("select"))
    victim.popen.send_signal(signal.SIGSTOP)  # It holds on to its cell until the others are done.
    monkeypatch.chdir(home / "survivor")
    survivor = start("worker", *flags, program=[ROOT / "docker/start.sh"])
    survivor.until(lambda: "Trials: 4/5" in survivor.err)
    victim.kill()
    assert survivor.wait() == 0, survivor.err
    assert "Taking over" in survivor.err
    assert "Trials: 5/5" in survivor.err

    trials = store.find(kind="trial", data_fingerprint=fingerprint)
    assert len({run.data.params["lr"] for run in trials}) == len(trials) == 5
    assert len({run.data.tags["mlflow.parentRunId"] for run in trials}) == 1
    assert len(store.find(kind="test", data_fingerprint=fingerprint)) == 3
    assert not store.find("RUNNING", data_fingerprint=fingerprint)
    said = survivor.err + survivor.out + victim.err + str([run.data for run in trials])
    assert services not in said


def test_two_benchmark_workers_do_each_run_once(services, fork):
    fingerprint = new_city("town")
    flags = ("benchmark", "--epochs", 1, "--seeds", 2, "--min-user-photos", 1, "--dim", 8)
    flags += ("--models", "elvis", "--json")
    workers = [fork(*flags, "--out", name) for name in "ab"]
    first, second = (worker.json()["runs"] for worker in workers)
    assert first == second
    assert len(Store().find(kind="test", data_fingerprint=fingerprint)) == len(first) == 4
    assert sum(worker.err.count("test AUC") for worker in workers) == 4


def test_a_model_is_registered_and_fetched_through_the_server(services, cli):
    name, _ = uuid.uuid4().hex, new_city("town")
    run_id = cli("train", "data/town", "--model", "centroid", "--all-data", "--json").json["run_id"]
    registry = Registry()
    version = registry.register(run_id, f"{name}@live")
    assert registry.resolve(f"models:/{name}@live") == version
    assert Explainer.load(f"models:/{name}@live").explain("1", "1")


def test_a_wrong_password_is_not_echoed(services, cli):
    new_city("barcelona")
    ran = cli("tune", "--storage", os.environ["PUELVIS_STORAGE"].replace(services, "hunter2"))
    assert ran.refused("study storage", ":***@")
    assert "hunter2" not in ran.err


SPY = """
import os
from puelvis.models.elvis import Elvis

class Spy(Elvis):
    def score(self, users, candidates, mask):
        if self.training:
            with open(f"seen-{os.getpid()}-{len(self.users.weight)}.txt", "a") as seen:
                print(*users.index.tolist(), sep="\\n", file=seen)
        return super().score(users, candidates, mask)
"""


@pytest.mark.parametrize("nodes", [1, 2])
def test_two_processes_see_each_positive_once_and_log_one_run(store, start, fork, nodes):
    dataset = load_dataset(write_dataset("toy", random_triads(0, photos=333)))
    Path("spy.py").write_text(SPY)
    command = (
        "train",
        "toy",
        "--model",
        "spy:Spy",
        "--max-epochs",
        1,
        "--min-user-photos",
        1,
        "--json",
    )
    command += ("--accelerator", "cpu", "--nodes", nodes, "--devices", 2 // nodes)
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    launch = fork if nodes == 2 else start  # Lightning starts a node's other processes anew.
    started = [launch(*command, NODE_RANK=str(rank), **meeting) for rank in range(nodes)]
    result = started[0].json()
    assert started[-1].wait() == 0

    split = make_split(dataset, Protocol())
    seen = [np.loadtxt(path, dtype=int) for path in Path().glob("seen-*")]
    assert len(seen) == 2
    both_phases = np.concatenate([split.select.train, split.refit.train])
    assert Counter(np.concatenate(seen)) == Counter(dataset.user[both_phases])
    (run,) = store.client.search_runs([store.experiment_id])
    assert run.data.metrics["validation_cases"] == len(split.select.held_out)
    cases = pd.read_parquet(next(Path("mlruns/artifacts").rglob("cases.parquet")))
    assert cases["photo"].is_unique
    assert len(cases) == len(split.refit.held_out) == result["metrics"]["cases"]


def test_two_processes_resume_too(store, fork):
    write_dataset("toy", random_triads(0))
    command = ("train", "toy", "--epochs", 30, "--dim", 8, "--min-user-photos", 1, "--json")
    command += ("--accelerator", "cpu", "--nodes", 2)

    def nodes():
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
        return [fork(*command, NODE_RANK=str(rank), **meeting) for rank in range(2)]

    first, follower = nodes()
    first.until(has_checkpoint("refit")).popen.send_signal(signal.SIGTERM)
    assert first.wait() == 143
    follower.kill()
    second = nodes()[0]
    assert second.json()["intervals"] == nodes()[0].json()["intervals"]
    assert "Resuming refit" in second.err
