"""How well the cards of a results page follow a history, a topic, words, variety and a shape.

    python experiments/figures/picks_restaurants.py RESTAURANTS...

Each folder is an embedded dataset of invented restaurants, with a truth.csv that gives each photo's
`kind` and its place's `signature` dish. A card counts where its place has the dish, in under half
of its photos. Settings were chosen on the restaurants of seeds 0 to 2.
"""

import logging
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import puelvis
from puelvis.encoders.words import knows_words
from puelvis.geometry.direction import learn

DRAWS, SAVED, EXAMPLES, PAGE = 3, 3, 12, 20


class Restaurants:
    def __init__(self, folder: Path) -> None:
        options = {"model": "centroid", "all_data": True, "track": False}
        self.explainer = puelvis.train(folder, **options).explainer
        truth = pd.read_csv(folder / "truth.csv", index_col="photo")
        self.truth = truth.loc[self.explainer.model.catalogue["photo"]]
        self.shares = pd.crosstab(self.truth["item"], self.truth["kind"], normalize="index")
        self.signature = self.truth.groupby("item")["signature"].first()

    def covers(self, items: pd.Index, **options: object) -> pd.Series:
        answers = self.explainer.answer([("", item) for item in items], 1, **options)
        return pd.Series([answer.picks[0].photo for answer in answers], items)

    def shown(self, covers: pd.Series, dish: str) -> pd.Series:
        """Whether each card that counts shows the dish."""
        share = self.shares[dish][covers.index]
        return self.truth["kind"][covers[(share > 0) & (share < 0.5)]] == dish

    def following(self) -> dict[str, float]:
        """Ask for each dish in each way, and pool the cards."""
        rng, found = np.random.default_rng(0), dict[str, list[pd.Series]]()
        items, model = self.shares.index, self.explainer.model
        usual, rows = self.covers(items), model.catalogue["row"].to_numpy()

        def note(name: str, covers: pd.Series, dish: str) -> None:
            found.setdefault(f"{name}: cards that show the dish", []).append(
                self.shown(covers, dish)
            )
            kept = (covers == usual[covers.index])[self.shares[dish][covers.index] == 0]
            found.setdefault(f"{name}: places without it that keep their cover", []).append(kept)

        for dish in self.shares:
            note("nothing asked", usual, dish)
            if knows_words(model.encoder):
                note("words", self.covers(items, query=dish), dish)
            for _ in range(DRAWS):
                saved = rng.choice(items[self.signature == dish], SAVED, replace=False).tolist()
                note(
                    "three saved places",
                    covers := self.covers(items.drop(saved), history=saved),
                    dish,
                )
                stray = rng.choice(items[self.signature != dish])
                for name, before, history in ("alone", usual, []), ("beside those", covers, saved):
                    after = self.covers(covers.index, history=[*history, stray])
                    changed = after != before[after.index]
                    found.setdefault(f"cards that a stray item changes, {name}", []).append(changed)

                chosen = rng.choice(np.flatnonzero(self.truth["kind"] == dish), EXAMPLES, False)
                others = items.difference(self.truth["item"].iloc[chosen])
                liked = self.truth.index[chosen[:SAVED]]
                note("three liked photos", self.covers(others, liked=liked), dish)
                examples = model.embeddings[rows[chosen]]
                topic = learn(model.projection, examples, examples[:0], model.embeddings)
                self.explainer = puelvis.Explainer(replace(model, topics={"topic": topic}))
                note("a topic of twelve examples", self.covers(others, query="topic"), dish)
        self.explainer = puelvis.Explainer(model)
        return {name: pd.concat(parts).mean() for name, parts in sorted(found.items())}

    def variety(self) -> dict[str, float]:
        pages = {
            dish: places.index[:PAGE] for dish, places in self.signature.groupby(self.signature)
        }
        return {
            f"places known for a dish that show it, page_variety {variety}": pd.concat(
                self.truth["kind"][self.covers(page, page_variety=variety)] == dish
                for dish, page in pages.items()
            ).mean()
            for variety in (0, 0.5, 1)
        }

    def shape(self) -> dict[str, float]:
        photos = self.explainer.model.catalogue.set_index("photo")
        is_upright = photos["height"] > photos["width"]
        return {
            f"upright covers, {name}": is_upright[
                self.covers(self.shares.index, aspect=aspect)
            ].mean()
            for name, aspect in (("without a shape", None), ("at 16:9", "16:9"))
        }


if __name__ == "__main__":
    logging.getLogger("puelvis").setLevel(logging.ERROR)
    figures = {}
    for folder in map(Path, sys.argv[1:]):
        site = Restaurants(folder)
        figures[folder.name] = site.following() | site.variety() | site.shape()
    print(f"Invented restaurants:\n{pd.DataFrame(figures).round(3).to_string()}")
