"""How well `taste` finds a user's own photo. Two encoders are compared on their shared photos.

python experiments/figures/authorship.py SNACKS [SNACKS_UNDER_ANOTHER]
"""

import sys

import puelvis
from puelvis.evaluation import paired


def main(*folders: str) -> None:
    datasets = list(map(puelvis.Dataset.load, folders))
    shared = datasets[0].photo_ids.intersection(datasets[-1].photo_ids)
    parts = [dataset.subset(dataset.photo_ids.isin(shared)) for dataset in datasets]
    results = [puelvis.train(part, model="taste", min_user_photos=1, track=False) for part in parts]
    print(f"{len(shared):,} photos", *(result.intervals.round(3) for result in results), sep="\n")
    if len(results) == 1:
        return
    # `compare` would refuse the two datasets, though their cases are the same.
    first, second = ([result.cases.query("counted")] for result in results)
    for measure in paired.JUDGED:
        gains = paired.values(first, measure) - paired.values(second, measure)
        print(
            len(first[0]), "cases:", measure, *paired.estimates([gains], first[0], measure=measure)
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
