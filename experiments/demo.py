"""The whole study in small: a search, a benchmark on six synthetic cities, and a gallery.

It writes reports/ and mlruns/ in the working folder, whatever lies under data/.
"""

import os
import sys

# Large batches at a higher rate learn as much here as the defaults do, in far fewer steps.
QUICK = {"model": "elvis", "dim": 64, "epochs": 30, "batch_size": 512}
SPACE = {"lr": [1e-3, 3e-3], "user_pace": [30, 100]}


def demo() -> None:
    import puelvis
    from puelvis.studies.discovery import find_cities

    cities = find_cities(samples=True).sources
    search = puelvis.tune(cities["barcelona"], space=SPACE, metric="auc", **QUICK)
    found = puelvis.benchmark(list(cities.values()), out="reports", **QUICK)
    if found.failure:
        raise puelvis.InputError(found.failure.message)

    models = {sampler: f"mlruns/demo/{sampler}" for sampler in ("uniform", "pu")}
    for sampler, out in models.items():
        settings = search.best | {"sampler": sampler}
        puelvis.train(cities["gijon"], all_data=True, track=False, out=out, **settings)
    # The page is to show what the models learnt of each user, and not what a place is known for.
    gallery = puelvis.gallery(list(models.values()), out="reports/gallery.html", typical=0)
    print(f"{found}\nGallery: {gallery}")


if __name__ == "__main__":
    print("Searching, and then comparing PU with non-PU on six small synthetic cities.", flush=True)
    # The matrices are too small for a second thread to help.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    from puelvis.core.console import guarded

    sys.exit(guarded(demo))
