"""How many first picks a retraining with 2% more photos changes, and how accurate it is.

A random 2% of the training photos' reviews are the week's new ones. All three models are tested on
the same cases. Only users with no new photo are asked, about items drawn at random.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import puelvis
from puelvis.core.settings import Protocol
from puelvis.data.split import make_split
from puelvis.evaluation import paired
from puelvis.io.output import Table

NEW, PAIRS = 0.02, 3000


def measure(dataset: puelvis.Dataset, model: str) -> list[str]:
    rng, split = np.random.default_rng(0), make_split(dataset, Protocol())
    part = np.zeros(len(dataset), dtype=int)
    part[split.select.held_out], part[split.refit.held_out] = 1, 2
    dataset = replace(dataset, part=part)
    reviews = np.unique(dataset.review[part == 0])
    is_new = np.isin(dataset.review, reviews[rng.random(len(reviews)) < NEW / np.mean(part == 0)])

    shared = {"model": model, "min_user_photos": 1, "track": False}
    with TemporaryDirectory() as folder:
        older = puelvis.train(dataset.subset(~is_new), out=folder, **shared)
        warm = puelvis.train(dataset, from_=folder, **shared)
    fresh = puelvis.train(dataset, **shared)

    unchanged = dataset.user_ids[np.setdiff1d(dataset.user, dataset.user[is_new])]
    pairs = pd.DataFrame(
        {"user": rng.choice(unchanged, PAIRS), "item": rng.choice(dataset.item_ids, PAIRS)}
    )
    before, *after = (
        result.explainer.explain_many(pairs, k=1)["photo"].fillna("")
        for result in (older, warm, fresh)
    )
    # `compare` wants one split, and --from has no validation fold. The test cases are the same.
    cases = [result.cases.query("counted").reset_index(drop=True) for result in (warm, fresh)]
    assert cases[0]["photo"].equals(cases[1]["photo"])
    ours, afresh = (paired.values([each], "auc") for each in cases)
    (gap,) = paired.estimates([ours - afresh], cases[0], measure="auc")
    return [
        dataset.label,
        model,
        f"{is_new.mean():.1%}",
        *(f"{(picks != before).mean():.1%}" for picks in after),
        f"{ours.mean():.3f}, {afresh.mean():.3f}",
        f"{gap.mean:+.3f} [{gap.low:+.3f}, {gap.high:+.3f}]",
    ]


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("datasets", nargs="+", type=Path)
    options.add_argument("--models", nargs="+", default=["taste"])
    arguments = options.parse_args()
    datasets = map(puelvis.Dataset.load, arguments.datasets)
    rows = [measure(dataset, model) for dataset in datasets for model in arguments.models]
    header = ["set", "model", "new photos", "changed with --from", "changed afresh"]
    print(Table([*header, "AUC: --from, afresh", "difference"], rows, 2).markdown())


if __name__ == "__main__":
    main()
