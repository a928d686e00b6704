"""Trains ELVis on simulated uploads, and judges it by people's real ratings of unseen photos.

Each dataset's folder holds a ratings.csv. Its photos are dealt into six parts. The first chooses
each method's rate and epochs. Each of the others is the test of one run, which trains on the rest.
The method "oracle" leaves out exactly the hidden favourites. Finished runs are kept in OUT.
"""

from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import pytorch_lightning as pl
import torch
from pu_arms import METHODS, Arm, arguments

import puelvis
from puelvis.core.arrays import BoolArray, FloatArray, IntArray
from puelvis.io.tables import TableOptions
from puelvis.sampling import sampler_class
from puelvis.studies.premise import Simulation, read_ratings, simulate

MAX_EPOCHS = 12
DIM = 64
UPLOADS = (2, 5, 10, 20)
FAVOURITES, PARTS, ITEMS = 0.3, 6, 40


def site_without(part: int, dataset: puelvis.Dataset, ratings: pd.DataFrame) -> Simulation:
    rng = np.random.default_rng(part)
    lengths = np.resize(UPLOADS, ratings["person"].max() + 1)
    site = simulate(dataset, ratings[ratings["part"] != part], lengths, rng)
    # Most themes have one or two photos, whose copies would be each other's only negatives.
    items = pd.Index([f"{item:02}" for item in range(ITEMS)])
    dealt = rng.permutation(len(site.dataset)) % ITEMS
    return site._replace(dataset=replace(site.dataset, item=dealt, item_ids=items))


def among_rated(name: str, site: Simulation) -> type[puelvis.Sampler]:
    """Offer a sampler only what the person rated and did not upload.

    So the truth of every draw is known, and no rule gains by spotting a copy of an upload.
    """
    pairs = site.unlabelled
    offered = np.ones((len(site.dataset.user_ids), site.source.max() + 1), dtype=bool)
    offered[pairs["user"]] = False
    offered[pairs["user"], pairs["photo"]] = ~pairs["favourite"] if name == "oracle" else True

    class AmongRated(sampler_class("uniform" if name == "oracle" else name)):  # type: ignore[misc]
        def admits_grid(self, users: IntArray, photos: IntArray) -> BoolArray:
            is_offered = offered[users[:, :, None], site.source[photos][:, None, :]]
            return super().admits_grid(users, photos) & is_offered

    return AmongRated


def agreement(scores: FloatArray, rated: FloatArray) -> FloatArray:
    """Of each person's pairs of differently rated photos, the share that the scores put right."""
    is_above = rated[:, :, None] > rated[:, None, :]
    right = (1 + np.sign(scores[:, :, None] - scores[:, None, :])) / 2
    return (right * is_above).sum((1, 2)) / is_above.sum((1, 2))


class Judge(pl.Callback):
    """Scores the unseen photos for every uploader after each second epoch, up to the last."""

    def __init__(
        self, dataset: puelvis.Dataset, site: Simulation, unseen: pd.DataFrame, last: int
    ) -> None:
        people = site.unlabelled.groupby("person")[["user", "uploads"]].first()
        rated = unseen.pivot(index="person", columns="photo", values="rating")
        rated = rated[rated.index.isin(people.index) & (rated.nunique(axis="columns") > 1)]
        self.people, self.last = people.loc[rated.index], last
        self.vectors = torch.from_numpy(dataset.features[rated.columns.to_numpy()])
        # Each person's rated photos first, which keeps the arrays of pairs small.
        self.own = np.argsort(rated.isna().to_numpy(), axis=1)[:, : rated.count(axis=1).max()]
        self.rated = np.take_along_axis(rated.to_numpy(), self.own, axis=1)
        self.by_epoch: dict[int, pd.DataFrame] = {}

    @torch.no_grad()
    def on_train_epoch_end(self, trainer: pl.Trainer, module: Any) -> None:
        epoch = trainer.current_epoch + 1
        trainer.should_stop = epoch >= self.last
        if epoch % 2:
            return
        scorer, users = module.scorer.eval(), torch.tensor(self.people["user"].to_numpy())
        candidates = scorer.encode(self.vectors).expand(len(users), -1, -1)
        mask, nothing = torch.ones(candidates.shape[:2], dtype=torch.bool), torch.empty(0)
        scores = scorer.score(puelvis.Users(users, nothing, nothing, nothing), candidates, mask)
        askers = {"agreement": scores.numpy(), "wrong_person": np.roll(scores.numpy(), 1, axis=0)}
        self.by_epoch[epoch] = self.people[["uploads"]].assign(
            **{
                name: agreement(np.take_along_axis(theirs, self.own, axis=1), self.rated)
                for name, theirs in askers.items()
            }
        )


def judged(
    dataset: puelvis.Dataset, ratings: pd.DataFrame, part: int, last: int, **settings: Any
) -> dict[int, pd.DataFrame]:
    site = site_without(part, dataset, ratings)
    sampler = among_rated(settings.pop("sampler"), site)
    judge = Judge(dataset, site, ratings[ratings["part"] == part], last)
    # A person rated a quarter of the photos, so a block must be large to hold some of them.
    settings |= {"epochs": MAX_EPOCHS, "block_size": 32, "seed": part}
    puelvis.train(
        site.dataset, sampler=sampler, all_data=True, track=False, callbacks=[judge], **settings
    )
    return judge.by_epoch


def validate(dataset: puelvis.Dataset, ratings: pd.DataFrame, arm: Arm, lr: float) -> dict:
    by_epoch = judged(dataset, ratings, 0, MAX_EPOCHS, **arm.settings(lr, DIM))
    means = {epoch: people["agreement"].mean() for epoch, people in by_epoch.items()}
    best = max(means, key=means.__getitem__)
    return {"lr": lr, "dim": DIM, "epochs": best, "agreement": means[best]}


def test(dataset: puelvis.Dataset, ratings: pd.DataFrame, arm: Arm, best: dict, part: int) -> dict:
    by_epoch = judged(dataset, ratings, part, best["epochs"], **arm.settings(best["lr"], DIM))
    by_epoch[best["epochs"]].to_parquet(arm.folder / f"part-{part}.parquet")
    return {name: best[name] for name in ("lr", "dim", "epochs")}


def dealt_ratings(dataset: puelvis.Dataset) -> pd.DataFrame:
    ratings = read_ratings(dataset.folder / "ratings.csv", dataset, FAVOURITES, TableOptions())
    parts = np.random.default_rng(0).permutation(len(dataset)) % PARTS
    return ratings.assign(part=parts[ratings["photo"]])


def subject_only(dataset: puelvis.Dataset) -> puelvis.Dataset:
    """Keep only the encoder's last stage, which is the kind of vector that the paper has."""
    vectors = dataset.features[:][:, dataset.features.content]
    name = f"{dataset.name}-subject"
    return puelvis.Dataset.from_frame(dataset.triads(), vectors, name=name, folder=dataset.folder)


def main() -> None:
    parser = arguments(__doc__, [*METHODS, "oracle"])
    parser.add_argument("--subject", action="store_true", help="Use only the last stage.")
    asked = parser.parse_args()
    whole = map(puelvis.Dataset.load, asked.datasets)
    for dataset, method in product(
        map(subject_only, whole) if asked.subject else whole, asked.methods
    ):
        arm, ratings = Arm(dataset.name, method, asked), dealt_ratings(dataset)
        trials = [
            arm.kept(f"trial-{lr:g}", partial(validate, dataset, ratings, arm, lr))
            for lr in asked.rates
        ]
        best = max(trials, key=lambda trial: trial["agreement"])
        for part in range(1, PARTS):
            arm.kept(f"part-{part}", partial(test, dataset, ratings, arm, best, part))


if __name__ == "__main__":
    main()
