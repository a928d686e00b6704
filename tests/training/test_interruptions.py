"""Real signals to real processes: no work is lost."""
# ruff: noqa: F811 (the fixture `fork` is imported)

import signal
from pathlib import Path

import psutil
import pytest
from builders import random_triads, write_dataset
from processes import fork, has_checkpoint  # noqa: F401

import puelvis
from puelvis.tracking.store import Store

pytestmark = pytest.mark.slow
SETTINGS = {"model": "elvis", "sampler": "pu", "dim": 8, "min_user_photos": 1}


@pytest.fixture(autouse=True)
def _toy():
    write_dataset("data/barcelona", random_triads(0))


def statuses(store):
    """Opening another Store would itself close the runs of dead processes."""
    return [run.info.status for run in store.find(None)]


@pytest.mark.parametrize(
    ("how", "phase", "status", "left"),
    [
        (signal.SIGINT, "refit", 130, "KILLED"),
        (signal.SIGTERM, "select", 143, "KILLED"),
        (signal.SIGKILL, "refit", -9, "RUNNING"),
        ("full disk", "refit", 1, "RUNNING"),
    ],
)
def test_training_resumes_in_the_same_run_with_the_same_end(
    cli, store, fork, how, phase, status, left
):
    settings = SETTINGS | {"max_epochs" if phase == "select" else "epochs": 20}
    flags = (f"--{name.replace('_', '-')}={value}" for name, value in settings.items())
    command = ("train", "data/barcelona", *flags, "--out", "model", "--json")
    first = fork(*command).until(has_checkpoint(phase))
    if how == "full disk":  # No file may grow beyond this, which leaves room for the message alone.
        psutil.Process(first.popen.pid).rlimit(psutil.RLIMIT_FSIZE, (3000, 3000))
    else:
        first.popen.send_signal(how)
    assert first.wait() == status
    assert "Traceback" not in first.err
    assert statuses(store) == [left]
    assert statuses(Store()) == ["KILLED"]
    assert not Path("model").exists()

    second = cli(*command)
    resumed = second.json
    assert f"Resuming {phase} after epoch" in second.err
    assert statuses(store) == ["FINISHED"]
    losses = store.client.get_metric_history(resumed["run_id"], "train_loss")
    unbroken = puelvis.train("data/barcelona", track=False, **settings)
    assert resumed["metrics"]["auc"] == unbroken.metrics["auc"]
    logged = sorted((loss.step, loss.value) for loss in losses)
    assert logged == list(enumerate(unbroken.losses["train_loss"], 1))


def test_tune_ends_with_the_same_trials_however_it_is_stopped(store, fork):
    Path("space.toml").write_text(
        "[elvis]\nlr = {low = 1e-4, high = 0.1, log = true}\ndim = [4, 8]"
    )
    command = ("tune", "--epochs", 4, "--space", "space.toml", "--trials", 7, "--json")
    for how in (signal.SIGINT, signal.SIGKILL):
        search = fork(*command)
        search.until(lambda search=search: "validation NDCG" in search.err)
        search.until(has_checkpoint("select")).popen.send_signal(how)
        assert search.wait() != 0
        assert ("RUNNING" in statuses(store)) == (how == signal.SIGKILL)
    last = fork(*command, "--workers", 2)
    trials = last.json()["trials"]
    assert "Trials: 7/7" in last.err
    assert statuses(store) == ["FINISHED"] * 8
    unbroken = puelvis.tune("data/barcelona", epochs=4, space="space.toml", trials=7, track=False)
    assert trials == [{**cell, "value": value} for cell, value in unbroken.cells]
