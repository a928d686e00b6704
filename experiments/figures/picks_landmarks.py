"""How relevant and how varied the picks are, on Flickr landmarks that people judged.

    python experiments/figures/picks_landmarks.py LANDMARKS [choose|report]

Settings were chosen on the part `choose`.
"""

import logging
import sys
from pathlib import Path

import pandas as pd
from shown_order import Authorship

import puelvis

SPLITS, USERS = 3, 200
ORDERS = {
    "the model's score": {"personal": 1, "variety": 0},
    "variety 0": {"variety": 0},
    "default picks": {},
}


def visitors_figures(lists: list[list[str]], judged: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for photos in lists:
        ten = judged.loc[photos[:10]]
        views = judged["view"][judged["item"] == ten["item"].iloc[0]].nunique()
        precision, recall = ten["relevant"].sum() / 10, ten["view"].nunique() / max(views, 1)
        f1 = 2 * precision * recall / max(precision + recall, 1e-9)
        rows.append((ten["relevant"][:3].sum() / 3, precision, recall, f1))
    return pd.DataFrame(rows, columns=["P@3", "P@10", "views@10", "F1@10"])


def main(folder: Path, part: str = "report") -> None:
    logging.getLogger("puelvis").setLevel(logging.ERROR)
    dataset = puelvis.Dataset.load(folder)
    judged = pd.read_csv(folder / "judgements.csv").merge(dataset.triads()).set_index("photo")
    judged = judged[judged["part"] == part]
    items, known = sorted(judged["item"].unique()), []
    for seed in range(SPLITS):
        result = puelvis.train(dataset, track=False, min_user_photos=1, split_seed=seed)
        users = dataset.user_ids.to_series().sample(USERS, random_state=seed)
        pairs = pd.MultiIndex.from_product([users, items], names=["user", "item"]).to_frame(False)
        cases = Authorship(result, items)
        for name, options in ORDERS.items():
            firsts = result.explainer.explain_many(pairs, 1, **options)["photo"].dropna()
            known.append((name, judged["relevant"][firsts].mean(), cases.auc(**options)))

    ranked = judged.sort_values("flickr_rank")
    lists = {"Flickr's order": [ranked.index[ranked["item"] == item].tolist() for item in items]}
    for name, variety in {"variety 0": 0, "default picks": None}.items():
        answers = result.explainer.answer([("", item) for item in items], 10, variety=variety)
        lists[name] = [[pick.photo for pick in answer.picks] for answer in answers]
    visitors = {name: visitors_figures(photos, judged) for name, photos in lists.items()}
    print(f"{len(items)} landmarks of `{part}`; {judged['relevant'].mean():.3f} are relevant\n")
    gaps = visitors["default picks"] - visitors["Flickr's order"]
    means = {name: figures.mean() for name, figures in visitors.items()}
    means |= {"default less Flickr's": gaps.mean(), "its standard error": gaps.sem()}
    print("A visitor:", pd.DataFrame(means).T.round(3), sep="\n", end="\n\n")
    table = pd.DataFrame(known, columns=["order", "first pick relevant", "authorship AUC"])
    print(f"A known user, over {SPLITS} splits:", table.groupby("order").mean().round(3), sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
