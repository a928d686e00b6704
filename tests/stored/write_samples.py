"""Writes a small sample of everything that users store, as this version writes it.

Run it in an empty folder when a format changes, and add the archive beside the older ones, which
must never be rewritten. The folder's path ends up in the samples, so choose a neutral one.
"""

import json
import sys
import tarfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

sys.path.insert(0, str(Path(__file__).parents[1]))

import numpy as np
import pandas as pd
import pytorch_lightning as pl
from builders import random_triads, random_vectors

from puelvis import Explainer, PhotoDataModule, RankingModule
from puelvis.cli import main as cli
from puelvis.core.arrays import Groups
from puelvis.data.cities import Negatives
from puelvis.data.features import write_features
from puelvis.data.folder import load_dataset, write_triads
from puelvis.data.quality import Quality, quality_table, write_quality
from puelvis.encoders.stored import Shards
from puelvis.models import MODELS
from puelvis.tracking.store import Store
from puelvis.training.checkpoint import Checkpoint

PLUG_INS = """
import torch

from puelvis import Sampler, Scorer


class Odd(Sampler):
    def admits(self, users, photos):
        return (users + photos) % 2 == 1


class Cosine(Scorer):
    loss = "bpr"
    defaults = {"user_pace": 10}

    def __init__(self, users, features, settings):
        super().__init__(users, features, settings)
        self.users = torch.nn.Embedding(users, settings.dim)
        self.photos = torch.nn.Linear(features, settings.dim)

    def encode(self, vectors):
        return torch.nn.functional.normalize(self.photos(vectors), dim=1)

    def score(self, users, candidates, mask):
        user = torch.nn.functional.normalize(self.users(users.index), dim=1)
        return 5 * torch.einsum("bd,bcd->bc", user, candidates)
"""
SMALL = "--min-user-photos 1 --max-epochs 4"
TRAIN = "train data/barcelona --min-user-photos 1"
SEARCHES = [f"tune --trials 2 --dim 8 {SMALL}", f"tune --trials 2 --model taste {SMALL}"]
BENCHMARKS = [
    f"benchmark {SMALL}",
    f"benchmark --models centroid taste+uniform brie+pu-calibrated mine:Cosine+mine:Odd {SMALL}",
    "benchmark --models taste+uniform --no-tuned --min-user-photos 1",
]
STOPPED = {
    f"{TRAIN} --seed 1": "select",
    f"{TRAIN} --seed 2 --model taste --epochs 4": "refit",
    f"{TRAIN} --seed 3 --model elvis --sampler pu --max-epochs 5": "select",
    f"{TRAIN} --seed 4 --model mine:Cosine --sampler mine:Odd --epochs 4": "refit",
}
"""Trainings that are stopped after the second epoch of a phase."""


def run(command):
    cli.run(command.split())


def newest_run():
    store = Store()
    return store.client.search_runs([store.experiment_id], order_by=["start_time DESC"])[0]


def answers(folder, dataset):
    explainer = Explainer.load(folder)
    return {
        "picks": {
            user: {p.photo: p.score for p in explainer.explain(user, "1")} for user in ("3", "new")
        },
        "scores": explainer.score("3", dataset.features[:5]).tolist(),
    }


def stop_early(command, phase):
    """Return what the command gives when it is left alone, and the run that was stopped."""
    run(command)
    unbroken, save = newest_run().data.metrics, Checkpoint.save

    def save_and_stop(checkpoint, path):
        save(checkpoint, path)
        if path.stem == phase and checkpoint.state.epochs == 2:
            raise SystemExit

    with patch.object(Checkpoint, "save", save_and_stop), suppress(SystemExit):
        run(command)
    return {"phase": phase, "run_id": newest_run().info.run_id, "metrics": unbroken}


def write_others(dataset):
    """Write a checkpoint of Lightning's, and a list of published negatives."""
    trainer = pl.Trainer(max_epochs=1, logger=False, enable_checkpointing=False)
    trainer.fit(RankingModule("elvis", dim=8), PhotoDataModule(dataset))
    trainer.save_checkpoint("others/module.ckpt")
    lists = Groups.of_sizes(np.array([1, 0, 1], np.int32), np.array([1, 2]))
    Negatives(pd.Index(["a", "b"]), lists, lists).write(Path("others/negatives.parquet"))


def is_kept(entry):
    return None if entry.name.endswith(("lock", "pyc", "png", "__pycache__", "/code")) else entry


def main(archive):
    folder, table = Path("data/barcelona"), random_triads(0)
    write_features(folder, [random_vectors(len(table))], table["photo"].tolist(), 12, "noise")
    write_triads(folder, table, "synthetic")
    Shards(Path("pieces"), "noise").add([], {"a.jpg": random_vectors(1)[0]})
    Path("mine.py").write_text(PLUG_INS)
    write_quality(folder, quality_table([Quality("p00002", "blurred", 1)]))
    dataset = load_dataset(folder)

    models = {name: name for name in MODELS} | {"plug-in": "mine:Cosine", "edited": "taste"}
    for name, model in models.items():
        run(f"{TRAIN} --model {model} --dim 8 --epochs 2 --out models/{name}")
    run("remove-photo models/edited p00007")
    run("forget-user models/edited 5")
    run("avoid models/edited p00010 p00011 --name some")
    run("update models/edited data/barcelona --half-life 90")
    write_others(dataset)
    for command in (*SEARCHES, *BENCHMARKS):
        run(command)
    expected = {
        "fingerprint": dataset.fingerprint,
        "models": {name: answers(Path("models", name), dataset) for name in models},
        "searches": SEARCHES,
        "benchmarks": BENCHMARKS,
        "stopped": {command: stop_early(command, phase) for command, phase in STOPPED.items()},
    }
    Path("expected.json").write_text(json.dumps(expected, indent=1))
    with tarfile.open(archive, "x:xz") as tar:
        for name in ("data", "models", "mlruns", "pieces", "others", "mine.py", "expected.json"):
            tar.add(name, filter=is_kept)


if __name__ == "__main__":
    main(sys.argv[1])
