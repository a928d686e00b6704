"""What `learn` gains on real clicks, beside counting them.

    python experiments/figures/upworthy.py UPWORTHY [FIRST_SEED]

UPWORTHY holds totals.csv: the impressions and clicks of the cards of a news site's randomised
tests. A test is an item, and a card a photo. The cards' pictures are missing and their vectors are
random, so this measures what is learnt from a photo's own clicks, and tests no pixels.

Some impressions of each card are drawn to learn from, and the covers are judged on the rest.
"""

import logging
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import puelvis

DRAWS = 3


def measure(cards: pd.DataFrame, model: Path, seed: int) -> dict[tuple[str, str], float]:
    """Return each method's gain in click rate over a random cover, in percent."""
    rng, gains = np.random.default_rng(seed), {}
    uneven = np.exp(rng.uniform(np.log(20), np.log(2000), len(cards))).astype(int)
    for name, count in {"100": 100, "500": 500, "1,500": 1500, "20 to 2,000": uneven}.items():
        clicks = rng.hypergeometric(cards["clicks"], cards["impressions"] - cards["clicks"], count)
        drawn = cards.assign(impressions=count, clicks=clicks)
        rate = (cards["clicks"] - clicks) / (cards["impressions"] - count)
        random = rate.groupby(cards["item"]).mean().mean()

        puelvis.learn(model, drawn[["photo", "impressions", "clicks"]])
        answers = puelvis.Explainer.load(model).answer([("", i) for i in cards["item"].unique()], 1)
        scores = {
            "learn": cards["photo"].isin([answer.picks[0].photo for answer in answers]),
            "counting": drawn["clicks"] / drawn["impressions"],
            "shrunk counts": shrunk_rates(drawn),
        }
        for method, score in scores.items():
            is_best = score == score.groupby(cards["item"]).transform("max")
            chosen = rate[is_best].groupby(cards["item"]).mean().mean()
            gains[name, method] = 100 * (chosen / random - 1)
    return gains


def shrunk_rates(cards: pd.DataFrame, prior_clicks: int = 15) -> pd.Series:
    """Add some clicks to each card, at the rate of its test."""
    sums = cards.groupby("item")[["clicks", "impressions"]].transform("sum")
    usual = (sums["clicks"] + 0.5) / sums["impressions"]
    return (cards["clicks"] + prior_clicks) / (cards["impressions"] + prior_clicks / usual)


if __name__ == "__main__":
    logging.getLogger("puelvis").setLevel(logging.ERROR)
    cards = pd.read_csv(Path(sys.argv[1], "totals.csv"))
    first = int(sys.argv[2]) if len(sys.argv) > 2 else 100
    vectors = np.random.default_rng(0).standard_normal((len(cards), 32), np.float32)
    dataset = puelvis.Dataset.from_frame(cards[["item", "photo"]].assign(user=cards.index), vectors)
    with TemporaryDirectory() as folder:
        model = Path(folder, "model")
        puelvis.train(dataset, model="centroid", all_data=True, track=False, out=model)
        table = pd.DataFrame([measure(cards, model, seed) for seed in range(first, first + DRAWS)])
    print(f"Gain over a random cover, in percent, by impressions a card, over {DRAWS} draws")
    print(table.agg(["mean", "sem"]).T.round(2).to_string())
