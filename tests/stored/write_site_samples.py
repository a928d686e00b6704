"""Writes what a live site stores: moderated models, a registry, its served copy and a checkpoint.

Run it in an empty folder when a format changes, and add the archive beside the older ones, which
must never be rewritten. The folder's path ends up in the samples, so choose a neutral one.
"""

import json
import sys
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytorch_lightning as pl
import torch

from puelvis import Dataset, Explainer, PhotoDataModule, RankingModule
from puelvis.cli import main as cli
from puelvis.site.edits.forgetting import note
from puelvis.site.registry.mirror import Mirror

PHOTOS, WIDTH = 180, 24
TRAIN = "train site --all-data --dim 8 --epochs 2"
POLICY = "--show-if status=approved --boost-column likes --half-life 300"
OPTIONS = [{}, {"personal": 1, "variety": 0}, {"variety": 1, "liked": ["p003", "p044"]}]


def run(command):
    cli.run(command.split())


def write_site():
    """Most photos show their item, and every ninth a person. Returns the table."""
    rng, number = np.random.default_rng(0), np.arange(PHOTOS)
    user, item = rng.integers(30, size=PHOTOS), number % 5
    shows = rng.normal(size=(6, WIDTH))[np.where(number % 9, item, 5)]
    vectors = shows + 0.4 * rng.normal(size=(30, WIDTH))[user] + 0.6 * rng.normal(size=shows.shape)
    table = pd.DataFrame(
        {
            "user": [f"u{n}" for n in user],
            "item": [f"i{n}" for n in item],
            "photo": [f"p{n:03}" for n in number],
            "status": np.where(number % 11 == 7, "rejected", "approved"),
            "likes": number * 37 % 101,
            "caption": [f"Photo {n}" for n in number],
            "date": np.datetime64("2020-01-01") + number * 11 % 599,
        }
    )
    Path("site").mkdir()
    Path("site/items.csv").write_text("item,name\ni0,Casa Pepe\n")
    np.save("site/features.npy", vectors.astype(np.float32))
    table.to_csv("site/triads.csv", index=False)
    return table


def answers(folder):
    explainer = Explainer.load(folder)
    picks = [
        [user, item, options, [[p.photo, p.score, p.reason] for p in found]]
        for user in ("u3", "u11", "visitor")
        for item in ("i0", "i1", "i2", "i3", "i4")
        for options in OPTIONS
        for found in [explainer.explain(user, item, 99, **options)]
    ]
    return {"picks": picks, "scores": explainer.score("u3", np.load("site/features.npy")).tolist()}


def write_checkpoint():
    trainer = pl.Trainer(max_epochs=2, logger=False, enable_checkpointing=False)
    trainer.fit(module := RankingModule("elvis", dim=8), PhotoDataModule(Dataset.load("site")))
    trainer.save_checkpoint("module.ckpt")
    with torch.no_grad():
        return module.scorer.eval().encode(torch.from_numpy(np.load("site/features.npy")[:3]))


def main(archive):
    table = write_site()
    people = " ".join(table["photo"][:72:9])
    for name in ("taste", "elvis"):
        run(f"{TRAIN} --model {name} {POLICY} --no-track --out {name}")
        run(f"avoid {name} {people} --keep p001 --name people")
        run(f"remove-photo {name} p010")
        run(f"forget-user {name} u5")
    run("topic taste p001 p006 p011 p016 --name dish")
    run("avoid taste p002 p017 --name dull --soft")
    table.assign(rating=table["likes"])[["photo", "user", "rating"]].to_csv("marks.csv")
    run("learn taste marks.csv --name editors")
    run("update taste site --boost-column likes:0.5")
    run("remove-photo taste p013")
    run("remove-photo taste p013 --undo")
    run("update taste site")
    run("pin taste p012")
    note(Path("taste"), "logs", Path("clicks"))

    run(f"{TRAIN} --from elvis --register site@live")
    table.loc[21, "status"] = "rejected"
    table.to_csv("site/triads.csv", index=False)
    run(f"{TRAIN} --from models:/site@live --register site@candidate")
    run("remove-photo models:/site@live p026")
    live, candidate = Mirror("models:/site@live"), Mirror("models:/site@candidate")
    candidate.sync()
    versions = {"models:/site/2": answers(candidate.folder)}
    live.sync()
    versions["models:/site/1"] = answers(live.folder)
    run(f"avoid {live.folder} p061 --keep p006 p011 p016 p041 --name local")

    folders = {str(folder): answers(folder) for folder in ("taste", "elvis", live.folder)}
    expected = {"folders": folders, "versions": versions, "encoded": write_checkpoint().tolist()}
    Path("expected.json").write_text(json.dumps(expected))
    left_out = ("lock", "/code", "site@candidate", "/registered")
    with tarfile.open(archive, "x:xz") as tar:
        for name in ("site", "taste", "elvis", "mlruns", "module.ckpt", "expected.json"):
            tar.add(name, filter=lambda entry: None if entry.name.endswith(left_out) else entry)


if __name__ == "__main__":
    main(sys.argv[1])
