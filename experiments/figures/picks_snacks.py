"""People among a visitor's picks on snacks, and how well `avoid` hides them.

    python experiments/figures/picks_snacks.py SNACKS LABELS.csv

The first run lists the photos that it needs in LABELS.csv. `label_people.py` model-labels them,
and the second run gives the figures.
"""

import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import puelvis
from puelvis.saved import avoiding

SAMPLE, DRAWS, EXAMPLES = 700, 20, 10
KINDS = {"mainly a person": 0.25, "with a person of any note": 0.1}
"""The least share of the picture that a person's box covers."""


def hidden_shares(model: Path, kind: pd.Series) -> pd.Series:
    """Draw examples of a kind, and return the shares of its others and of the rest hidden."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(DRAWS):
        examples = rng.choice(kind.index[kind], EXAMPLES, replace=False).tolist()
        catalogue = avoiding.avoid(model, "kind", examples, [], encode=None).catalogue
        hidden = catalogue.set_index("photo")["avoided"][kind.index].drop(examples)
        rows.append({"of their kind": hidden[kind].mean(), "of the rest": hidden[~kind].mean()})
        avoiding.undo(model, "kind")
    return pd.DataFrame(rows).mean()


def main(folder: Path, path: Path, model: Path) -> None:
    logging.getLogger("puelvis").setLevel(logging.ERROR)
    # Neither a visitor's order nor a rule depends on the scorer, so this one needs no training.
    explainer = puelvis.train(folder, model="centroid", track=False, out=model).explainer
    lists = [explainer.explain("", item, 10) for item in explainer.index.items]
    firsts = [pick.photo for picks in lists for pick in picks]
    sample = pd.read_csv(folder / "triads.csv").sample(frac=1, random_state=0)["photo"][:SAMPLE]
    labels = pd.read_csv(path, index_col="photo")["person"] if path.exists() else pd.Series()
    labels = labels.reindex(labels.dropna().index.union([*firsts, *sample]).unique())
    if labels.isna().any():
        labels.rename("person").to_csv(path, index_label="photo")
        sys.exit(f"Run: python experiments/figures/label_people.py {folder} {path}")
    for name, least in KINDS.items():
        is_kind = labels >= least
        print(
            f"{name}: {is_kind[sample].mean():.1%} of the photos, and "
            f"{is_kind[firsts].mean():.1%} of a visitor's first ten. `avoid` hides"
        )
        print(hidden_shares(model, is_kind[sample]).round(3).to_string())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(sys.argv[2]), Path(scratch))
