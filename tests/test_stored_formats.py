"""What an earlier release stored still opens whole, and what a later one stored is refused."""

import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
import torch

from puelvis import Explainer, InputError
from puelvis.data.folder import load_dataset
from puelvis.models.tensors import save_tensors
from puelvis.photos.pieces import Pieces
from puelvis.tracking.store import Store
from puelvis.training.checkpoint import Checkpoint

ARCHIVES = sorted(Path(__file__).with_name("stored").glob("*.tar.xz"))
assert ARCHIVES


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def expected(request):
    with tarfile.open(request.param) as archive:
        archive.extractall(filter="data")
    return json.loads(Path("expected.json").read_text())


def test_the_dataset_and_every_model_give_their_scores(expected):
    dataset = load_dataset(Path("data/barcelona"))
    assert dataset.fingerprint == expected["fingerprint"]
    assert Pieces(Path("pieces"), "noise").photos == ["a.jpg"]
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
