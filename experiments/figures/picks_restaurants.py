"""What the covers of invented restaurants show, and how often each of their reasons is true.

    python experiments/figures/picks_restaurants.py RESTAURANTS... [--as VARIANT...]

Each folder is an embedded dataset of invented restaurants, with a truth.csv that gives each photo's
`kind` and its place's `signature` dish. Settings were chosen on the restaurants of seeds 0 to 2.
"""

import argparse
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import puelvis
from puelvis.data.triads import NO_USER
from puelvis.encoders.words import knows_words
from puelvis.geometry.projection import learn_line

SAVED, EXAMPLES, PAGE, USERS = 3, 12, 20, 100
ABSENT = ("sushi", "steak", "noodles", "soup", "lobster", "a car")
PROLIFIC_PLACES, PROLIFIC_PHOTOS = 40, 20


def variants(dataset: puelvis.Dataset, truth: pd.DataFrame, name: str) -> Iterator[puelvis.Dataset]:
    """Yield the sites on which one column of the figures is measured."""
    if name == "ten places":
        yield from (dataset.subset(dataset.item // 10 == site) for site in range(20))
    elif name == "no uploaders":
        yield replace(dataset, user=np.arange(len(dataset)), user_ids=NO_USER + dataset.photo_ids)
    elif name == "unknown encoder":
        yield replace(dataset, encoder=None)
    elif name == "prolific author":
        # One author takes photos from other places, and floods each of the first with one dish.
        item, user, rng = dataset.item.copy(), dataset.user.copy(), np.random.default_rng(0)
        for place, dish in enumerate(rng.choice(truth["kind"], PROLIFIC_PLACES)):
            spare = np.flatnonzero((truth["kind"] == dish) & (item >= PROLIFIC_PLACES))
            moved = rng.permutation(spare)[:PROLIFIC_PHOTOS]
            item[moved], user[moved] = place, len(dataset.user_ids)
        users = dataset.user_ids.append(pd.Index(["~prolific"]))
        flooded = replace(dataset, item=item, user=user, user_ids=users)
        yield flooded.subset(item < PROLIFIC_PLACES)
    else:
        yield dataset


class Site:
    """Adds to `found` a list of outcomes for each figure."""

    def __init__(self, dataset: puelvis.Dataset, truth: pd.DataFrame, found: dict) -> None:
        options = {"model": "centroid", "all_data": True, "track": False}
        self.explainer, self.found = puelvis.train(dataset, **options).explainer, found
        self.photos = self.explainer.model.catalogue.set_index("photo").assign(kind=truth["kind"])
        self.kind, self.items = self.photos["kind"], pd.Index(self.explainer.index.items)
        self.signature = truth.groupby("item")["signature"].first()[self.items]
        self.authors = (
            self.photos.groupby(["item", "kind"])["author"].nunique().unstack(fill_value=0)
        )
        customers = self.photos[self.photos["author"] != "~prolific"]
        self.shares = pd.crosstab(customers["item"], customers["kind"], normalize="index")
        self.shares = self.shares.reindex_like(self.authors).fillna(0)
        self.usual, self.rng = self.covers(self.items), np.random.default_rng(0)

    def note(self, figure: str, outcomes: Iterable[float]) -> None:
        self.found[figure].extend(outcomes)

    def covers(self, items: pd.Index, user: str = "", **options: object) -> pd.DataFrame:
        answers = self.explainer.answer(
            [(user, item) for item in items], 1, fallback=True, **options
        )
        covers = pd.DataFrame([vars(answer.picks[0]) for answer in answers], items)
        return covers.assign(kind=self.kind[covers["photo"]].to_numpy())

    def claims(self, covers: pd.DataFrame, code: str) -> Iterator[tuple[str, str, dict]]:
        """Yield the item, the cover's kind and the evidence of each reason with this code."""
        for item, kind, reasons in covers[["kind", "reasons"]].itertuples():
            yield from ((item, kind, reason) for reason in reasons if reason["code"] == code)

    def known_for(self) -> None:
        share = np.array(
            [self.shares.loc[item].get(dish, 0) for item, dish in self.signature.items()]
        )
        authors = self.photos.groupby("item")["author"].nunique()[self.items]
        counts = (authors >= 6) & (share >= 0.4)
        self.note("dish: a random photo", share[counts])
        for typical in (0, 0.5, 1):
            covers = self.covers(self.items, typical=typical)
            self.note(f"dish: typical {typical}", (covers["kind"] == self.signature)[counts])
            self.note(f"appeal: typical {typical}", self.photos["appeal"][covers["photo"]])
        claimed = {item: reason for item, _, reason in self.claims(self.usual, "known_for")}
        self.note("known_for: claimed", [item in claimed for item in self.items[counts]])
        for item, reason in claimed.items():
            said, true = reason["authors"], self.authors.at[item, self.usual.at[item, "kind"]]
            self.note("known_for: true subject", [true == self.authors.loc[item].max()])
            self.note("known_for: count not too high", [said <= true])
            self.note("known_for: count within 1 or 20%", [abs(said - true) <= max(1, true / 5)])
        self.note("covers without any reason", (self.usual["why"] == ""))

    def note_dish(self, name: str, covers: pd.DataFrame, dish: str) -> None:
        """A card counts where its place has the dish, in under half of its photos."""
        share = self.shares[dish][covers.index]
        self.note(
            f"{name}: cards with the dish",
            (covers["kind"] == dish)[share.between(0, 0.5, "neither")],
        )

    def history(self, dish: str) -> None:
        self.note_dish("nothing asked", self.usual, dish)
        known = self.items[self.signature == dish]
        for count in (1, SAVED):
            if len(known) >= count:
                saved = self.rng.choice(known, count, replace=False).tolist()
                covers = self.covers(self.items.drop(saved), history=saved)
                self.note_dish(f"{count} saved", covers, dish)
                claims = [kind == dish for _, kind, _ in self.claims(covers, "history")]
                self.note(f"{count} saved: true", claims)
                said = covers["why"][covers["kind"] == dish].str.contains("saved")
                self.note(f"{count} saved: claimed where shown", said)

    def search(self, name: str, dish: str, items: pd.Index, query: str) -> None:
        covers = self.covers(items, query=query)
        has_dish = self.authors[dish][items] > 0
        is_kept = covers["photo"] == self.usual["photo"][items]
        self.note(f"{name}: true", [kind == dish for _, kind, _ in self.claims(covers, "query")])
        self.note(f"{name}: places with the dish show it", (covers["kind"] == dish)[has_dish])
        self.note(f"{name}: others keep their cover", is_kept[~has_dish])

    def topic(self, dish: str) -> None:
        if (self.kind == dish).sum() < 2 * EXAMPLES:
            return
        before, model = self.explainer, self.explainer.model
        chosen = self.photos[self.kind == dish].sample(EXAMPLES, random_state=self.rng)
        examples = model.embeddings[chosen["row"].to_numpy()]
        others = self.items.difference(chosen["item"])
        if len(others):
            self.note_dish("3 liked", self.covers(others, liked=chosen.index[:SAVED]), dish)
            topic = learn_line(model.projection, examples, examples[:0], model.embeddings)
            self.explainer = puelvis.Explainer(replace(model, topics={"topic": (topic,)}))
            self.search("topic", dish, others, "topic")
            self.explainer = before

    def taste(self) -> None:
        users = self.photos["author"].drop_duplicates()
        for user in users.sample(min(USERS, len(users) // 8), random_state=0):
            covers = self.covers(self.items[self.rng.permutation(len(self.items))[:PAGE]], user)
            claims = [kind == self.kind[r["photo"]] for _, kind, r in self.claims(covers, "taste")]
            self.note("taste: true", claims)
            self.note("taste: claimed", covers["reason"].notna())

    def page(self) -> None:
        for dish, places in self.signature.groupby(self.signature):
            for variety in (0, 1):
                covers = self.covers(places.index[:PAGE], page_variety=variety)
                self.note(
                    f"a page of one dish shows it: page_variety {variety}", covers["kind"] == dish
                )
        for name, covers in (("any", self.usual), ("16:9", self.covers(self.items, aspect="16:9"))):
            self.note(f"upright covers: aspect {name}", covers["height"] > covers["width"])

    def measure(self, has_users: bool) -> None:
        self.known_for()
        self.page()
        if has_users:
            self.taste()
        for dish in self.authors:
            self.history(dish)
            self.topic(dish)
        if knows_words(self.explainer.encoder):
            for dish in self.authors:
                self.search("words", dish, self.items, dish)
            for words in ABSENT:
                matches = self.covers(self.items, query=words)["match"]
                self.note("words: claimed for what the site lacks", matches > 0.5)


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("folders", nargs="+", type=Path)
    names = ["400 places", "ten places", "no uploaders", "prolific author", "unknown encoder"]
    flags.add_argument("--as", dest="variants", nargs="+", choices=names, default=names[:1])
    given, figures = flags.parse_args(), {}
    logging.getLogger("puelvis").setLevel(logging.ERROR)
    for name in given.variants:
        found = defaultdict(list)
        for folder in given.folders:
            dataset = puelvis.Dataset.load(folder)
            truth = pd.read_csv(folder / "truth.csv", index_col="photo").loc[dataset.photo_ids]
            for site in variants(dataset, truth, name):
                Site(site, truth, found).measure(site.has_users)
        figures[name] = {k: f"{np.mean(v):.3f} ({len(v)})" for k, v in found.items() if v}
    print("Invented restaurants: means, and of how many.")
    print(pd.DataFrame(figures).sort_index().to_string())


if __name__ == "__main__":
    main()
