"""`train`, and what MLflow holds afterwards."""
# ruff: noqa: F811 (fixtures are imported)

import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from mlflow import MlflowClient
from runs import toy  # noqa: F401

from puelvis import Explainer
from puelvis.core import console
from puelvis.core.settings import Protocol
from puelvis.data.folder import load_dataset
from puelvis.data.split import make_split

QUICK = ("--model", "elvis", "--dim", 8, "--min-user-photos", 1)


@pytest.mark.parametrize("model", ["taste", "centroid", "elvis"])
def test_the_saved_model_gives_the_runs_test_auc(cli, store, toy, model):
    flags = ("--model", model, "--epochs", 1, "--min-user-photos", 1, "--out", "m", "--json")
    reported = cli("train", toy, *flags).json["metrics"]["auc"]
    dataset, explainer = load_dataset(toy), Explainer.load("m")
    table, fold = dataset.triads(), make_split(dataset, Protocol()).refit
    beaten = []
    for photo in fold.held_out:
        others = fold.train[dataset.item[fold.train] == dataset.item[photo]]
        scores = explainer.score(table["user"][photo], dataset.features[np.append(photo, others)])
        beaten.append(np.mean(scores[0] > scores[1:]))
    assert np.mean(beaten) == pytest.approx(reported, abs=1e-3)


def test_a_run_holds_everything(cli, store, city_folder, city):
    result = cli(
        "train", city_folder, *QUICK, "--sampler", "pu", "--max-epochs", 3, "--out", "m", "--json"
    ).json
    run = store.client.get_run(result["run_id"])
    tags, metrics = run.data.tags, run.data.metrics
    assert run.info.status == "FINISHED"
    assert [tags[name] for name in ("city", "model", "sampler", "synthetic")] == [
        "town",
        "elvis",
        "pu",
        "true",
    ]
    assert tags["data_fingerprint"] == city.fingerprint
    assert tags["code_version"].startswith("0.")
    assert "dim 8 (published: 256)" in tags["departures_from_paper"]
    assert [run.data.params[name] for name in ("lr", "dim", "seed", "batching")] == [
        "0.001",
        "8",
        "0",
        "blocked",
    ]
    for name in ("train_seconds", "peak_memory_mb"):
        assert metrics[name] == result["metrics"][name] > 0
    assert metrics["test_auc"] == result["metrics"]["auc"]
    assert {
        "validation_ndcg_at_10",
        "sampler_rejected_history_2-4",
        "sampler_masked",
        "test_rmse",
    } <= set(metrics)
    for name, epochs in (("select_loss", 3), ("train_loss", result["epochs"])):
        assert [m.step for m in store.client.get_metric_history(run.info.run_id, name)] == [
            *range(1, epochs + 1)
        ]
    files = {path.name for path in Path("mlruns/artifacts").rglob("*") if path.is_file()}
    assert {"roc.png", "ranking.png", "cases.parquet", "MLmodel"} <= files
    assert not any(name.endswith((".pkl", ".pt", ".pth", ".ckpt")) for name in files)
    assert not any(path.is_dir() for path in Path("mlruns/work").iterdir())


def test_the_seed_decides_the_metrics_and_they_come_with_intervals(cli, toy):
    flags = ("train", toy, *QUICK, "--epochs", 2, "--no-track")
    first, again, other = (cli(*flags, "--seed", seed, "--json").json for seed in (0, 0, 1))
    assert first["intervals"] == again["intervals"] != other["intervals"]
    assert (
        "{mean:.4f} [{low:.4f}, {high:.4f}]".format(**first["intervals"]["auc"]) in cli(*flags).out
    )


def test_all_data_saves_a_model_that_knows_everyone(cli, store, toy):
    result = cli("train", toy, "--all-data", "--out", "m", "--json").json
    assert (result["metrics"], result["settings"]["model"]) == (None, "taste")
    assert Explainer.load("m").explain("3", "1")[0].personalised


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("toy", *QUICK, "--epochs", 3, "--lr", 1e30), "loss turned NaN"),
        (("toy", "--min-user-photos", 500), "--min-user-photos"),
        (("absent",), "does not exist"),
    ],
)
def test_bad_input_marks_the_run_failed(cli, store, toy, arguments, cause):
    assert cli("train", *arguments).refused(cause)
    (run,) = store.client.search_runs([store.experiment_id])
    assert run.info.status == "FAILED"
    assert cause in run.data.tags["ended_by"]


def test_a_signal_during_a_write_to_the_store_waits_for_its_end(cli, store, toy, monkeypatch):
    write, ended = MlflowClient.log_inputs, []

    def interrupted_write(*arguments):
        signal.raise_signal(signal.SIGINT)
        ended.append(write(*arguments))

    monkeypatch.setattr(console, "_received", [])
    monkeypatch.setattr(MlflowClient, "log_inputs", interrupted_write)
    assert cli("train", toy, *QUICK).status == 130
    assert (len(ended), [run.info.status for run in store.find(None)]) == (1, ["KILLED"])


def test_bad_settings_are_refused_before_any_work(cli, toy):
    Path("run.toml").write_text("learning_rate = 0.1")
    assert cli("train", toy, "--config", "run.toml").refused("'learning_rate'", "run.toml")
    assert cli("train", toy, "--model", "elvs").refused("Did you mean 'elvis'")
    assert cli("train", toy, "--sampler", "absent:Rule").refused("absent")
    assert cli("train", toy, "--lr", "-1").refused("--lr")
    assert cli("train", toy, "--out", toy).refused("holds files that are no model")
    assert not Path("mlruns").exists()


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        (
            "from puelvis.cli.main import run; run(['--help'])",
            "torch pandas",
        ),
        ("import puelvis.site.serving.app, puelvis.site.serving.server", "timm"),
    ],
)
def test_light_imports(code, absent):
    heavy = {"pytorch_lightning", "mlflow", "optuna", *absent.split()}
    check = f"{code}; import sys; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True, capture_output=True)


def test_a_run_of_random_logs_a_model_only_to_register_it(cli, store, toy):
    for flags, models in ((), 0), (("--register", "site"), 1):
        assert cli("train", toy, "--model", "random", "--min-user-photos", 1, *flags).status == 0
        assert len(list(Path("mlruns/artifacts").rglob("MLmodel"))) == models
