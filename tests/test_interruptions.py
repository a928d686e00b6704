"""Real signals to real processes: no work is lost."""

import signal
from pathlib import Path

import psutil
import pytest
from builders import random_triads, write_dataset
from processes import answers, free_port, has_checkpoint

from puelvis import Explainer
from puelvis.tracking.store import Store

pytestmark = pytest.mark.slow
TRAIN = ("train", "data/barcelona", "--model", "elvis", "--sampler", "pu", "--dim", 8, "--json")
TRAIN += ("--min-user-photos", 1, "--out", "model")


@pytest.fixture(autouse=True)
def _toy():
    write_dataset("data/barcelona", random_triads(0))


def statuses():
    store = Store()
    return [run.info.status for run in store.client.search_runs([store.experiment_id])]


@pytest.mark.parametrize(
    ("how", "phase", "length"),
    [
        (signal.SIGINT, "refit", "--epochs"),
        (signal.SIGTERM, "select", "--max-epochs"),
        (signal.SIGKILL, "refit", "--epochs"),
        ("full disk", "refit", "--epochs"),
    ],
)
def test_training_resumes_in_the_same_run_with_the_same_end(cli, store, start, how, phase, length):
    command = (*TRAIN, length, 80)
    first = start(*command).until(has_checkpoint(phase))
    if how == "full disk":  # No file may grow beyond this, which leaves room for the message alone.
        psutil.Process(first.popen.pid).rlimit(psutil.RLIMIT_FSIZE, (3000, 3000))
    else:
        first.popen.send_signal(how)
    assert first.wait() == {signal.SIGINT: 130, signal.SIGTERM: 143, signal.SIGKILL: -9}.get(how, 1)
    assert "Traceback" not in first.err
    assert statuses() == ["KILLED"]
    assert not Path("model").exists()

    second = start(*command)
    resumed = second.json()
    assert f"Resuming {phase} after epoch" in second.err
    assert statuses() == ["FINISHED"]
    losses = store.client.get_metric_history(resumed["run_id"], "train_loss")
    assert sorted(loss.step for loss in losses) == list(range(1, resumed["epochs"] + 1))
    assert resumed["metrics"] == cli(*command).json["metrics"]


def test_tune_ends_with_25_distinct_trials_however_it_is_stopped(store, start):
    command = ("tune", "--epochs", 2, "--json")
    for how in (signal.SIGINT, signal.SIGKILL):
        search = start(*command)
        search.until(lambda search=search: search.err.count("validation NDCG") >= 3)
        search.until(has_checkpoint("select")).popen.send_signal(how)
        assert search.wait() != 0
    trials = start(*command, "--workers", 2).json()["trials"]
    assert len({(trial["lr"], trial["dim"]) for trial in trials}) == len(trials) == 25
    assert len(store.find(kind="trial")) == 25
    assert len(store.find(kind="search")) == 1
    assert "RUNNING" not in statuses()


def test_training_outlives_the_tracking_server(store, start):
    port = free_port()
    uri = f"http://127.0.0.1:{port}"

    def server():
        return start("ui", "--port", port).until(lambda: answers(f"{uri}/health"))

    first = server()
    training = start(*TRAIN, "--epochs", 60, MLFLOW_TRACKING_URI=uri).until(has_checkpoint("refit"))
    first.kill()
    result = training.json()
    assert "run the same command again" in training.err
    assert Explainer.load("model").explain("1", "1")

    server()
    assert start(*TRAIN, "--epochs", 60, MLFLOW_TRACKING_URI=uri).json() == result
    assert statuses() == ["FINISHED"]
    assert len(store.client.get_metric_history(result["run_id"], "train_loss")) == 60
