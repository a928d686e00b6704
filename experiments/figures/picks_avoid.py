"""How well `avoid` hides a kind of photo among snacks, from examples or from words.

    python experiments/figures/picks_avoid.py SNACKS LABELS.csv

LABELS.csv is from `label_people.py`, so the photos of people are model-labelled. Words are tried
where SNACKS is embedded with an encoder that knows words.
"""

import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from people import mainly_a_person

import puelvis
from puelvis.encoders.words import knows_words
from puelvis.site.edits import decisions

DRAWS, EXAMPLES = 10, 10
FRUIT = ["apple", "banana", "grape", "orange", "pineapple", "strawberry", "watermelon"]
ABSENT = ["a menu", "a receipt", "a car park", "a bathroom", "a bicycle", "a map", "a steak"]


def hidden(model: Path, kind: pd.Series, examples: list[str], texts: list[str]) -> dict[str, float]:
    catalogue = decisions.teach(model, "rule", "kind", examples, texts=texts)[1].catalogue
    puelvis.avoid(model, name="kind", undo=True)
    found = catalogue.set_index("photo")["avoided"][kind.index].drop(examples)
    return {"of their kind": found[kind].mean(), "of the rest": found[~kind].mean()}


def main(folder: Path, labels: Path, model: Path) -> None:
    logging.getLogger("puelvis").setLevel(logging.ERROR)
    # A rule does not depend on the scorer, so this one needs no training.
    dataset = puelvis.Dataset.load(folder)
    puelvis.train(dataset, model="centroid", all_data=True, track=False, out=model)
    is_person, item = mainly_a_person(labels), dataset.triads().set_index("photo")["item"]
    rng, people = np.random.default_rng(0), is_person.index[is_person]
    draws = [rng.choice(people, EXAMPLES, replace=False).tolist() for _ in range(DRAWS)]
    rules = {"ten examples of people": [(is_person, examples, []) for examples in draws]}
    for name, kinds, count in [
        ("two unrelated", 2, 1),
        ("three of a snack", 1, 3),
        ("ten of a snack", 1, 10),
    ]:
        chosen = [rng.choice(dataset.item_ids, kinds, replace=False) for _ in range(DRAWS)]
        rules[name] = [
            (
                item.isin(snacks),
                [
                    p
                    for s in snacks
                    for p in rng.choice(item.index[item == s], count, replace=False)
                ],
                [],
            )
            for snacks in chosen
        ]
    if knows_words(dataset.encoder):
        rules |= {
            "a person": [(is_person, [], ["a person"])],
            "each snack's name": [(item == name, [], [name]) for name in dataset.item_ids],
            "fruit": [(item.isin(FRUIT), [], ["fruit"])],
            "things that are no snacks": [(item == "", [], [words]) for words in ABSENT],
        }
    shares = {
        name: pd.DataFrame(hidden(model, *rule) for rule in tries).mean()
        for name, tries in rules.items()
    }
    print(f"`avoid` hides\n{pd.DataFrame(shares).T.round(3)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(sys.argv[2]), Path(scratch))
