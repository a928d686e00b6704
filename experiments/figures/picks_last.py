"""How often an unsuitable photo is the cover, where it is one of an item's three.

    python experiments/figures/picks_last.py SNACKS LABELS.csv

LABELS.csv is from `label_people.py`, so the people are model-labelled. The adverts, menus and
thumbnails are synthetic. No head was fitted on these photos or on these generators.
"""

import logging
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from adverts import menu_or_receipt, other_advert
from people import held_out, mainly_a_person
from PIL import Image

import puelvis

PLACES = 50
MAKERS = {
    "advert": other_advert,
    "menu": menu_or_receipt,
    "thumbnail": lambda photo, rng: photo.reduce(int(rng.integers(2, 4))),
}


def main(snacks: Path, labels: Path, site: Path) -> None:
    rng = np.random.default_rng(0)
    is_person = mainly_a_person(labels).reindex(held_out(puelvis.Dataset.load(snacks))).dropna()
    people, others = (rng.permutation(is_person.index[is_person == x]) for x in (True, False))
    photos = (Image.open(snacks / photo).convert("RGB") for photo in others)
    pairs = [(next(photos), next(photos)) for _ in range(PLACES)]
    thirds = {"person": [Image.open(snacks / photo) for photo in people[:PLACES]]}
    thirds |= {kind: [make(next(photos), rng) for _ in pairs] for kind, make in MAKERS.items()}
    for kind, pictures in thirds.items():
        for number, (third, pair) in enumerate(zip(pictures, pairs, strict=False)):
            (folder := site / f"{kind} {number}").mkdir()
            for name, picture in zip(("third", "one", "two"), (third, *pair), strict=True):
                picture.convert("RGB").save(folder / f"{name}.jpg", quality=92)

    puelvis.embed(site)
    model = puelvis.train(site, model="centroid", all_data=True, track=False).explainer.model
    unmoved = {"small_below": 0, "person_above": 1, "text_above": 1}
    stages = tuple(stage | unmoved if stage["stage"] == "last" else stage for stage in model.stages)
    asked, found = pd.DataFrame({"user": "", "item": model.catalogue["item"].unique()}), {}
    for name, each in {
        "if none came last": replace(model, stages=stages),
        "default": model,
    }.items():
        covers = puelvis.Explainer(each).explain_many(asked, 1)
        is_third = covers["photo"].str.endswith("third.jpg")
        found[name] = is_third.groupby(covers["item"].str.split().str[0]).mean()
    print(f"{PLACES} places of each kind:\n{pd.DataFrame(found).round(2)}")


if __name__ == "__main__":
    logging.getLogger("puelvis").setLevel(logging.ERROR)
    with TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(sys.argv[2]), Path(scratch))
