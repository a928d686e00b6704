"""The share of unchanged users' first picks that change when `--from` takes in 2% more photos.

python experiments/picks_steady.py DATASET...
"""

import logging
import sys
import tempfile

import numpy as np
import pandas as pd

import puelvis

PAIRS = 4000


def main(folder: str) -> None:
    dataset, rng = puelvis.Dataset.load(folder), np.random.default_rng(0)
    is_old = rng.random(len(dataset)) > 0.02
    with tempfile.TemporaryDirectory() as model:
        old = puelvis.train(dataset.subset(is_old), track=False, all_data=True, out=model).explainer
        new = puelvis.train(dataset, track=False, all_data=True, from_=model).explainer
    users = dataset.user_ids[np.setdiff1d(dataset.user, dataset.user[~is_old])]
    pairs = pd.DataFrame(
        {"user": rng.choice(users, PAIRS), "item": rng.choice(old.index.items, PAIRS)}
    )
    for name, personal in {"default picks": None, "the model's score": 1, "a visitor's": 0}.items():
        before, after = (
            e.explain_many(pairs, 1, personal=personal)["photo"].fillna("") for e in (old, new)
        )
        print(f"{dataset.name}, {name}: {(before != after).mean():.1%}")


if __name__ == "__main__":
    logging.getLogger("puelvis").setLevel(logging.ERROR)
    for argument in sys.argv[1:]:
        main(argument)
