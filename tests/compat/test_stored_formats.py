"""What an earlier release stored still opens whole, and what a later one stored is refused."""

import json
import sqlite3
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
import torch

from puelvis import Explainer, InputError, RankingModule
from puelvis.data.cities import Negatives
from puelvis.data.folder import load_dataset
from puelvis.data.quality import read_quality
from puelvis.encoders.stored import Shards
from puelvis.tracking.store import Store
from puelvis.training.checkpoint import Checkpoint, save_tensors

STORED = Path(__file__).parents[1] / "stored"
ARCHIVES = sorted(STORED.glob("formats-*.tar.xz"))
assert ARCHIVES


def unpack(path, monkeypatch):
    with tarfile.open(path) as archive:
        archive.extractall(filter="data")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    return json.loads(Path("expected.json").read_text())


@pytest.fixture
def expected(monkeypatch):
    """Runs of the paper's preset."""
    return unpack(STORED / "formats-1.tar.xz", monkeypatch)


@pytest.fixture(params=["formats-1-wide", "formats-2", "formats-3"])
def wide(request, monkeypatch):
    """Runs of the defaults, of taste and of plug-ins, some of them stopped half-way."""
    return unpack(STORED / f"{request.param}.tar.xz", monkeypatch)


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_the_dataset_and_every_model_give_their_scores(archive, monkeypatch):
    expected = unpack(archive, monkeypatch)
    dataset = load_dataset(Path("data/barcelona"))
    assert dataset.fingerprint == expected["fingerprint"]
    assert Shards(Path("pieces"), "noise").photos == ["a.jpg"]
    for name, stored in expected["models"].items():
        explainer = Explainer.load(Path("models", name))
        assert explainer.score("3", dataset.features[:5]) == pytest.approx(
            stored["scores"], abs=1e-4
        )
        for user, picks in stored["picks"].items():
            assert {p.photo: p.score for p in explainer.explain(user, "1")} == pytest.approx(
                picks, abs=1e-4
            )


def test_studies_and_runs_are_found_and_the_checkpoint_resumes(expected, cli):
    store, commands = Store(), expected["commands"]
    (unbroken,), (stopped,) = store.find(model="brie"), store.find("KILLED", model="brie")
    assert "of which 2 are done" in cli(*commands["tune"]).err
    assert "skipping 1 runs" in cli(*commands["benchmark"]).err
    ran = cli(*commands["train"], "--json")
    assert "Resuming refit after epoch 2" in ran.err
    assert ran.json["run_id"] == stopped.info.run_id
    loss = store.client.get_run(stopped.info.run_id).data.metrics["train_loss"]
    assert loss == pytest.approx(unbroken.data.metrics["train_loss"], rel=1e-4)


def test_finished_searches_and_benchmarks_train_nothing_again(wide, cli):
    store = Store()
    before = len(store.client.search_runs([store.experiment_id]))
    for command in (*wide["searches"], *wide["benchmarks"]):
        # These toy searches are noise, whose settings a benchmark would rightly pass over.
        for search in store.find(kind="search"):
            store.client.set_tag(search.info.run_id, "beats_chance", "true")
        ran = cli(*command.split())
        assert ran.status == 0, ran.err
        assert len(store.client.search_runs([store.experiment_id])) == before, command


@pytest.mark.parametrize("number", range(4))
def test_a_stopped_training_ends_as_it_would_have(wide, cli, number):
    command, stopped = list(wide["stopped"].items())[number]
    ran = cli(*command.split(), "--json")
    assert f"Resuming {stopped['phase']} after epoch 2" in ran.err
    assert ran.json["run_id"] == stopped["run_id"]
    logged = Store().client.get_run(stopped["run_id"]).data.metrics
    names = {"epochs", "train_loss", "select_loss", "test_auc"} & set(stopped["metrics"])
    assert {name: logged[name] for name in names} == pytest.approx(
        {name: stopped["metrics"][name] for name in names}, rel=1e-3
    )


def test_another_average_trains_nothing_again_either(wide, cli):
    assert "skipping 1 runs" in cli(*wide["benchmarks"][2].split(), "--average", "user").err


def test_what_came_with_the_second_release_opens(monkeypatch):
    unpack(STORED / "formats-2.tar.xz", monkeypatch)
    assert read_quality(Path("data/barcelona"))["flaw"].to_dict() == {"p00002": "blurred"}
    assert Negatives.read(Path("others/negatives.parquet")).refit[1].tolist() == [0, 1]
    assert RankingModule.load_from_checkpoint("others/module.ckpt").scorer.users.embedding_dim == 8
    edited = Explainer.load("models/edited").model
    assert ([*edited.record.rules], edited.policy.half_life) == (
        ["some"],
        90,
    )


def test_an_edited_model_keeps_its_takedowns(wide, cli):
    assert cli("update", "models/edited", "data/barcelona", "--json").json["added"] == 0


@pytest.mark.parametrize(
    "path",
    ["data/barcelona/dataset.json", "data/barcelona/features.json", "models/elvis/manifest.json"],
)
def test_a_newer_file_is_refused(expected, cli, path):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | {"format": 99}))
    assert cli("update", "models/elvis", "data/barcelona").refused("format 99", "Upgrade")


def test_a_newer_checkpoint_run_or_study_is_refused(expected, cli):
    save_tensors(Path("checkpoint"), {"weights/w": torch.ones(1)}, {"format": "99"})
    with pytest.raises(InputError, match="Upgrade"):
        Checkpoint.load(Path("checkpoint"))
    store = Store()
    run_id = store.find(model="brie")[0].info.run_id
    store.client.set_tag(run_id, "puelvis.format", "99")
    assert cli("compare", run_id, run_id).refused("Upgrade")
    with closing(sqlite3.connect("mlruns/optuna.db")) as database, database:
        database.execute("UPDATE study_user_attributes SET value_json = '99' WHERE key = 'format'")
    assert cli(*expected["commands"]["tune"]).refused("Upgrade")
