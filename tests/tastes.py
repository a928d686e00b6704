"""A site whose visitors' taste is planted, and the feedback that they give."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from builders import triads
from sites import model_of

from puelvis import Dataset, Explainer
from puelvis.site.feedback.learner import refit
from puelvis.site.feedback.summary import summarise
from puelvis.site.feedback.tables import read_feedback


@dataclass
class TasteSite:
    table: pd.DataFrame
    vectors: np.ndarray
    merit: np.ndarray
    """Linear in the vectors, with a standard deviation of 1."""

    def dataset(self, count=None, **options):
        return Dataset.from_frame(self.table[:count], self.vectors[:count], **options)

    def model(self, appeal=None):
        model = model_of(self.dataset())
        if appeal is None:
            return model
        by_photo = pd.Series(appeal, self.table["photo"])[model.catalogue["photo"]]
        return replace(model, catalogue=model.catalogue.assign(appeal=by_photo.to_numpy("f4")))

    def marks(self, rating=None, **columns):
        rating = self.merit if rating is None else rating
        return pd.DataFrame({"photo": self.table["photo"], "rating": rating, **columns})

    def rates(self):
        return 0.05 * np.exp(0.5 * self.merit)

    def totals(self, rates, impressions, seed=0):
        clicks = np.random.default_rng(seed).binomial(impressions, rates, len(self.table))
        return self.table[["photo"]].assign(impressions=impressions, clicks=clicks)

    def log(self, rates, count, seed=0, start=0):
        """Impressions of covers that were drawn at random."""
        rng = np.random.default_rng(seed)
        shown = rng.integers(len(self.table), size=count)
        sizes = self.table.groupby("item")["photo"].transform("size").to_numpy()
        return pd.DataFrame(
            {
                "photo": self.table["photo"].to_numpy()[shown],
                "clicked": rng.random(count) < rates[shown],
                "propensity": 1 / sizes[shown],
                "time": pd.Timestamp("2025-01-01") + pd.to_timedelta(start + np.arange(count), "s"),
            }
        )

    def covers(self, model, user=""):
        """Return the place in `table` of each item's cover."""
        answers = Explainer(model).answer([(user, item) for item in self.table["item"].unique()], 1)
        return pd.Index(self.table["photo"]).get_indexer([a.picks[0].photo for a in answers])

    def way(self, model, merit=None, user=""):
        """Return the share of the way from a random cover's merit to the best one's."""
        merit = pd.Series(self.merit if merit is None else merit)
        by_item = merit.groupby(self.table["item"].to_numpy())
        usual = by_item.mean().mean()
        return (merit[self.covers(model, user)].mean() - usual) / (by_item.max().mean() - usual)


def taste_site(items=60, each=5, width=16, seed=0):
    rng, count = np.random.default_rng(seed), items * each
    vectors = rng.normal(size=(count, width)).astype(np.float32)
    merit = vectors[:, :4].sum(1) / 2
    authors, places = [f"a{n}" for n in range(count)], [f"i{n % items}" for n in range(count)]
    return TasteSite(triads(authors, places, likes=rng.permutation(count)), vectors, merit)


def taught(model, **tables):
    summaries = {name: summarise(read_feedback(t).for_model(model)) for name, t in tables.items()}
    return refit(model, summaries)
