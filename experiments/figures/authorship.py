"""How well `taste` finds a user's own photo under two encoders, on the photos that both have.

python experiments/figures/authorship.py SNACKS_SIGLIP SNACKS_FAST
"""

import sys

import puelvis


def main(*folders: str) -> None:
    datasets = list(map(puelvis.Dataset.load, folders))
    shared = datasets[0].photo_ids.intersection(datasets[1].photo_ids)
    parts = [dataset.subset(dataset.photo_ids.isin(shared)) for dataset in datasets]
    results = [puelvis.train(part, model="taste", min_user_photos=1, track=False) for part in parts]
    print(f"{len(shared):,} photos", *results, puelvis.compare(*results), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
