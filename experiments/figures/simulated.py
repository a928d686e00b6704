"""What the figures on feedback share: real photos and preferences, and simulated visitors."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

import puelvis
from puelvis.site.feedback.learner import refit
from puelvis.site.feedback.summary import summarise
from puelvis.site.feedback.tables import read_feedback
from puelvis.site.model.model import SavedModel
from puelvis.site.picks.pipeline import precompute

CLICK_RATE = 0.05


def trained(folder: Path) -> SavedModel:
    """Visitors have uploaded nothing, so the scorer needs no training."""
    return puelvis.train(folder, model="centroid", all_data=True, track=False).explainer.model


def taught(model: SavedModel, feedback: pd.DataFrame) -> SavedModel:
    """Do what `puelvis learn` does, in memory."""
    return refit(model, {"figure": summarise(read_feedback(feedback).for_model(model))})


def dealt(model: SavedModel, each: int, seed: int) -> SavedModel:
    """Deal the photos at random into invented places, which differ as customers' photos do."""
    catalogue = model.catalogue.sample(frac=1, random_state=seed).reset_index(drop=True)
    places = [f"place {n // each:04}" for n in range(len(catalogue))]
    return precompute(replace(model, catalogue=catalogue.assign(item=places)))


def liking(folder: Path) -> pd.Series:
    """Return each photo's mean rating above the lowest, or its share of the votes."""
    if (folder / "ratings.csv").exists():
        return pd.read_csv(folder / "ratings.csv").groupby("photo")["rating"].mean() - 1
    votes = pd.read_csv(folder / "choices.csv")
    won, lost = (votes.groupby(side)["count"].sum() for side in ("winner", "loser"))
    return won / (won + lost)


@dataclass
class Visitors:
    """They click a cover in proportion to how well people liked it, 5% of the time on average."""

    model: SavedModel
    liked: pd.Series

    def __post_init__(self) -> None:
        self.photos, self.items = self.model.catalogue["photo"], self.model.catalogue["item"]
        liked = self.liked.reindex(self.photos).fillna(self.liked.mean())
        self.rates = CLICK_RATE * liked / liked.mean()
        by_item = self.rates.groupby(self.items.to_numpy())
        self.random, self.best = by_item.mean().mean(), by_item.max().mean()

    def way(self, rate: float) -> float:
        """Return the share of the way from a random cover's click rate to the best cover's."""
        return (rate - self.random) / (self.best - self.random)

    def covers(self, model: SavedModel) -> list[str]:
        answers = puelvis.Explainer(model).answer([("", item) for item in self.items.unique()], 1)
        return [answer.picks[0].photo for answer in answers]

    def rate(self, model: SavedModel) -> float:
        return self.rates[self.covers(model)].mean()

    def totals(self, impressions: int, rng: np.random.Generator) -> pd.DataFrame:
        clicks = rng.binomial(impressions, self.rates)
        return pd.DataFrame({"photo": self.photos, "impressions": impressions, "clicks": clicks})

    def log(
        self, model: SavedModel, count: int, explore: float, rng: np.random.Generator
    ) -> pd.DataFrame:
        """Serve so many cards of random items, and log them."""
        pairs = [(f"v{n}", item) for n, item in enumerate(rng.choice(self.items.unique(), count))]
        seed = str(rng.integers(2**62))
        answers = puelvis.Explainer(model).answer(pairs, 1, explore=explore, seed=seed)
        shown = [(answer.picks[0].photo, answer.picks[0].propensity) for answer in answers]
        log = pd.DataFrame(shown, columns=["photo", "propensity"])
        return log.assign(clicked=rng.random(count) < self.rates[log["photo"]].to_numpy())
