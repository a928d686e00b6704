"""How well `avoid` hides the photos of snacks that are mainly a person, from ten examples.

    python experiments/figures/picks_avoid.py SNACKS LABELS.csv

LABELS.csv has `photo` and the model-labelled `is_person`, as for `picks_appeal.py`.
"""

import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import puelvis
from puelvis.saved import edits

DRAWS, EXAMPLES = 10, 10


def main(folder: Path, labels: Path, model: Path) -> None:
    logging.getLogger("puelvis").setLevel(logging.ERROR)
    # A rule does not depend on the scorer, so this one needs no training.
    puelvis.train(folder, model="centroid", all_data=True, track=False, out=model)
    kind = pd.read_csv(labels, index_col="photo")["is_person"]
    rng, rows = np.random.default_rng(0), []
    for _ in range(DRAWS):
        examples = rng.choice(kind.index[kind], EXAMPLES, replace=False).tolist()
        catalogue = edits.teach(model, "rule", "kind", examples)[1].catalogue
        hidden = catalogue.set_index("photo")["avoided"][kind.index].drop(examples)
        rows.append({"of their kind": hidden[kind].mean(), "of the rest": hidden[~kind].mean()})
        puelvis.avoid(model, name="kind", undo=True)
    print(f"{len(kind)} labelled photos. `avoid` hides\n{pd.DataFrame(rows).mean().round(3)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(sys.argv[2]), Path(scratch))
