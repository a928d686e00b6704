"""The store of runs: outages, refusals, moves and deletions."""
# ruff: noqa: F811 (fixtures are imported)

import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
import requests
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException, RestException
from processes import free_port
from runs import toy  # noqa: F401

from puelvis import Explainer, InputError
from puelvis.core.errors import redact
from puelvis.tracking.run import tracked
from puelvis.tracking.store import EXPERIMENT, Store, is_outage, read_cases

TRAIN = ("train", "toy", "--model", "elvis", "--dim", 8, "--min-user-photos", 1, "--epochs", 3)
TRAIN += ("--out", "m", "--json")


def raising(error):
    def call(*arguments, **options):
        raise error

    return call


@pytest.mark.parametrize("when", ["from the start", "on the way"])
def test_a_store_that_is_away_costs_no_training(cli, store, toy, monkeypatch, when):
    with monkeypatch.context() as outage:
        if when == "on the way":
            outage.setattr(MlflowClient, "log_batch", raising(MlflowException("refused")))
        else:
            outage.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
            outage.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
            with pytest.raises(InputError, match="Cannot open the MLflow store"):
                Store()
        during = cli(*TRAIN)
    assert "run the same command again" in during.err
    assert Explainer.load("m").explain("1", "1")
    after = cli(*TRAIN)
    assert "Resuming refit after epoch 3" in after.err
    assert after.json["metrics"] == during.json["metrics"]
    (run,) = store.find(None)
    assert (run.info.run_id, run.info.status) == (after.json["run_id"], "FINISHED")
    assert len(store.client.get_metric_history(run.info.run_id, "train_loss")) == 3


def test_a_run_that_began_in_an_outage_is_sent_whole_when_it_is_over(store, monkeypatch):
    opened = []
    with monkeypatch.context() as outage:
        outage.setattr(MlflowClient, "create_run", raising(ConnectionError()))
        with tracked(store, "late", {"kind": "test"}, on_open=opened.append) as run:
            run.log(params={"dim": 8}, metrics={"loss": 2}, step=1)
            assert (run.id, run.is_complete) == ("", False)
            outage.undo()
    sent = store.client.get_run(run.id)
    assert (opened, run.is_complete, sent.info.status) == ([run.id], True, "FINISHED")
    assert (sent.data.params, sent.data.metrics) == ({"dim": "8"}, {"loss": 2})


def test_a_refusal_holds_nothing_up_and_fails_the_run(store, caplog):
    with tracked(store, "run", {}) as run:
        run.log(metrics={"ndcg@10": 1})
        run.log(metrics={"auc": 1})
    ended = store.client.get_run(run.id)
    assert (ended.info.status, ended.data.metrics, run.is_complete) == ("FAILED", {"auc": 1}, False)
    assert "ndcg@10" in ended.data.tags["ended_by"]
    assert "wait" not in caplog.text


def test_a_run_that_is_refused_does_not_start(store, monkeypatch):
    denied = RestException({"error_code": "PERMISSION_DENIED"})
    monkeypatch.setattr(MlflowClient, "create_run", raising(denied))
    with pytest.raises(InputError, match="PERMISSION_DENIED"), tracked(store, "run", {}):
        pytest.fail("It would train for nothing.")


def test_a_resumed_run_keeps_the_parameters_that_it_has(store):
    with tracked(store, "run", {}) as run:
        run.log(params={"average": "case"})
    with tracked(store, "run", {}, run.id) as again:
        again.log(params={"average": "user", "loss": "bce"})
    assert again.is_complete
    assert store.client.get_run(run.id).data.params == {"average": "case", "loss": "bce"}


def test_outages_are_told_from_refusals():
    def answer(status):
        response = requests.Response()
        response.status_code = status
        return requests.HTTPError(response=response)

    assert all(map(is_outage, [answer(503), answer(429), requests.ConnectionError(), OSError()]))
    assert not any(map(is_outage, [answer(403), answer(413), PermissionError(), ImportError()]))


def test_a_bucket_without_its_library_is_refused_before_training(cli, store, toy, monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    store.client.rename_experiment(store.experiment_id, "other")
    store.client.create_experiment(EXPERIMENT, "s3://bucket/runs")
    assert cli(*TRAIN).refused("s3://bucket/runs", "boto3")
    assert not Path("mlruns/work").exists()


def test_deleting_the_experiment_restores_no_run(store):
    for _ in range(2):
        with tracked(current := Store(), "run", {"job": "key"}) as run:
            assert len(current.find(None)) == 1
        current.client.delete_experiment(current.experiment_id)
        assert Store().finished("key") is None
        assert store.active(run.id) is None
    assert str(store.client.get_experiment_by_name(EXPERIMENT).experiment_id) == "3"


def test_more_than_a_thousand_runs_are_found(store):
    with closing(sqlite3.connect("mlruns/mlflow.db")) as database, database:
        database.executemany(
            "INSERT INTO runs (run_uuid, name, status, start_time, lifecycle_stage, artifact_uri, "
            "experiment_id, user_id) VALUES (?, 'run', 'FINISHED', ?, 'active', '', ?, '')",
            [(f"{n:032}", n, store.experiment_id) for n in range(1001)],
        )
    assert [run.info.start_time for run in store.find()] == list(range(1000, -1, -1))


def test_a_copied_project_keeps_its_runs_and_artifacts(cli, store, toy, tmp_path, monkeypatch):
    cases = cli(*TRAIN).json["metrics"]["cases"]
    shutil.copytree("mlruns", "p 100%/mlruns")
    shutil.rmtree("mlruns/artifacts")
    monkeypatch.chdir("p 100%")
    moved = Store.existing()
    assert read_cases(moved, *moved.find())["counted"].sum() == cases


def test_the_ui_creates_nothing_where_there_are_no_runs(cli, monkeypatch):
    assert cli("ui").refused("no runs here")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///typo/mlflow.db")
    assert cli("ui").refused("no runs here")
    assert not any(Path().iterdir())


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ann:s3cr3t@db/x",
        "https://ann:s3c@r/3t@host",
        "postgresql://db/x?password=s3cr3t&a=b",
    ],
)
def test_passwords_are_hidden(url):
    assert "s3c" not in redact(f"cannot reach {url} today")
    assert "3t" not in redact(url)


def test_the_experiment_may_be_named_and_follows_a_move(store, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "mine's")
    Path("note.txt").write_text("kept")
    with tracked(named := Store(), "run", {"kind": "test"}) as run:
        named.client.log_artifact(run.id, "note.txt")
    assert named.client.get_experiment(named.experiment_id).name == "mine's"
    assert (len(named.find(kind="test")), store.find(kind="test")) == (1, [])
    shutil.copytree("mlruns", "moved/mlruns")
    monkeypatch.chdir("moved")
    assert "/moved/" in Store().client.get_run(run.id).info.artifact_uri
