"""The share of same-item pairs that appeal alone orders as people did.

    python experiments/figures/appeal.py DATASET [MORE ...]

Each dataset is embedded, and has people's choices.csv or ratings.csv beside its table. Every
second pair of choices, or every second item, was used to choose appeal's settings.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from puelvis import Dataset
from puelvis.encoders.attributes import head_scores, photo_attributes


def preferences(dataset: Dataset) -> pd.DataFrame:
    """Return pairs of winner and loser, and whether each took part in choosing settings."""
    if (path := dataset.folder / "choices.csv").exists():
        votes = pd.read_csv(path)
        against = votes.set_axis(["loser", "winner", "against"], axis=1)
        pairs = votes.merge(against).query("count > against")
        return pairs.assign(chose=np.arange(len(pairs)) % 2 == 0)
    ratings = pd.read_csv(dataset.folder / "ratings.csv").groupby("photo")["rating"].mean()
    photos = dataset.triads().join(ratings, on="photo").assign(chose=dataset.item % 2 == 0)
    pairs = photos.merge(photos, on=["item", "chose"]).query("rating_x > rating_y")
    return pairs.rename(columns={"photo_x": "winner", "photo_y": "loser"})


def agreement(dataset: Dataset) -> dict[str, float]:
    content = head_scores(dataset.encoder, dataset.features)[:, 0]
    scores = photo_attributes(dataset).assign(content=content).set_index(dataset.photo_ids)
    pairs, names = preferences(dataset), ["colour", "content", "appeal"]
    winners, losers = (scores.loc[pairs[side], names].to_numpy() for side in ("winner", "loser"))
    agrees, chose = pd.DataFrame(winners > losers, columns=names), pairs["chose"].to_numpy()
    return {
        **agrees.mean(),
        "on the half that chose": agrees["appeal"][chose].mean(),
        "on the other half": agrees["appeal"][~chose].mean(),
    }


if __name__ == "__main__":
    rows = {Path(folder).name: agreement(Dataset.load(folder)) for folder in sys.argv[1:]}
    print(pd.DataFrame(rows).T.round(3).to_string())
