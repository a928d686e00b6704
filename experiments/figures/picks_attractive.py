"""How often people agree with the reason `appeal`, on an embedded dataset with a ratings.csv.

python experiments/figures/picks_attractive.py DATASET
"""

import sys
from pathlib import Path

import pandas as pd

import puelvis

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    explainer = puelvis.train(folder, model="centroid", all_data=True, track=False).explainer
    picks = explainer.explain_many(pd.DataFrame({"user": "", "item": explainer.index.items}), 999)
    ratings = pd.read_csv(folder / "ratings.csv").groupby("photo")["rating"].mean()
    rating = picks["photo"].map(ratings)
    is_above = rating > rating.groupby(picks["item"]).transform("mean")
    is_claimed = picks["reasons"].str.contains('"appeal"')
    print(f"Rated above their item's mean: {is_above.mean():.0%} of all {len(picks)} photos,")
    print(f"and {is_above[is_claimed].mean():.0%} of the {is_claimed.sum()} with the reason.")
