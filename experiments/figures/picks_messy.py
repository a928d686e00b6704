"""Junk, repeats and the user's own shot among the picks, on the site of `messy_site.py`.

python experiments/figures/messy_site.py SNACKS MESSY && puelvis embed MESSY
python experiments/figures/picks_messy.py MESSY
"""

import logging
import sys

import pandas as pd

import puelvis

USERS = 300


def figures(picks: pd.DataFrame, truth: pd.DataFrame) -> dict[str, float]:
    """`picks` is indexed by pair."""
    picks = picks.join(truth[["shot", "kind"]], on="photo")
    theirs = pd.MultiIndex.from_frame(truth[["user", "shot"]])
    is_theirs = pd.Series(
        pd.MultiIndex.from_frame(picks[["user", "shot"]]).isin(theirs), picks.index
    )
    lists = picks.groupby(level=0)
    return {
        "junk first": lists["kind"].first().str.startswith("junk").mean(),
        "a repeat in five": (lists["shot"].nunique() < lists.size()).mean(),
        "their own shot in five": is_theirs.groupby(level=0).any().mean(),
    }


def main(folder: str) -> None:
    logging.getLogger("puelvis").setLevel(logging.ERROR)
    dataset = puelvis.Dataset.load(folder)
    truth = dataset.triads().join(dataset.columns)
    explainer = puelvis.train(dataset, track=False, all_data=True).explainer
    users = ["", *dataset.user_ids.to_series().sample(frac=1, random_state=0)[:USERS]]
    pairs = pd.MultiIndex.from_product([users, dataset.item_ids], names=["user", "item"])
    plain = []
    for item, photos in truth.groupby("item"):
        for user in users:
            others = photos[photos["user"] != user]
            best = explainer.score(user, dataset.features[others.index]).argsort()[:-6:-1]
            plain += [(f"{user} {item}", user, photo) for photo in others["photo"].iloc[best]]
    lists = {
        "the model's score": pd.DataFrame(plain, columns=["pair", "user", "photo"]).set_index(
            "pair"
        ),
        "variety 0": explainer.explain_many(pairs.to_frame(), 5, variety=0),
        "default picks": explainer.explain_many(pairs.to_frame(), 5),
    }
    table = {name: figures(picks, truth.set_index("photo")) for name, picks in lists.items()}
    print(f"{len(dataset):,} photos, {len(pairs):,} lists")
    print(pd.DataFrame(table).T.map("{:.1%}".format))


if __name__ == "__main__":
    main(sys.argv[1])
