"""What picks cost inside `Explainer`, in CPU seconds, on random vectors.

python benchmarks/picks.py [requests|takedown|giant]
"""

import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from common import machine

import puelvis
from puelvis.saved import edits

RNG = np.random.default_rng(0)


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def trained(users: np.ndarray, items: np.ndarray, width: int, out: Path) -> pd.DataFrame:
    """Training changes the weights, and not the work, so there is none."""
    table = pd.DataFrame({"user": users, "item": items, "photo": range(len(users))}).astype("str")
    dataset = puelvis.Dataset.from_frame(table, RNG.random((len(table), width), np.float32))
    result = puelvis.train(dataset, epochs=0, all_data=True, track=False)
    making = seconds(lambda: result.model)
    saving = seconds(result.explainer.save, out)
    print(
        f"{len(table):,} photos: assembled in {making:.1f} s, indexed and saved in {saving:.1f} s"
    )
    return table


def requests(out: Path) -> None:
    """Items of 100 photos, and users of 5."""
    table = trained(RNG.integers(6000, size=30_000), np.arange(30_000) % 300, 512, out)
    explainer = puelvis.Explainer.load(out)
    pairs = pd.DataFrame({name: RNG.choice(table[name], 30_000) for name in ("user", "item")})
    singles = pairs[:3000].to_numpy().tolist()
    pages = [
        [(user, item) for _, item in singles[n : n + 30]]
        for n, (user, _) in enumerate(singles[:300])
    ]
    for _ in range(2):  # The first round faults the mapped pages in.
        one = seconds(lambda: [explainer.explain(*pair) for pair in singles]) / len(singles)
        card = seconds(lambda: [explainer.answer(page) for page in pages]) / len(pages) / 30
    print(f"explain: {one * 1e6:.0f} us; a page of 30: {card * 1e6:.0f} us a card")
    print(
        f"explain_many: {len(pairs) / seconds(explainer.explain_many, pairs):,.0f} pairs a second"
    )


def takedown(out: Path) -> None:
    trained(RNG.integers(80_000, size=300_000), RNG.integers(6000, size=300_000), 256, out)
    print(f"load {seconds(puelvis.Explainer.load, out):.2f} s")
    print(f"remove-photo {seconds(edits.remove_photos, out, ['7']):.2f} s")
    print(f"load again {seconds(puelvis.Explainer.load, out):.2f} s")
    print(f"forget-user {seconds(edits.forget_users, out, ['7']):.2f} s")


def giant(out: Path) -> None:
    """A user with 20,000 photos, and an item with 50,000 by others."""
    users = np.append(np.zeros(20_000, int), 1 + RNG.integers(9000, size=50_000))
    trained(users, np.append(1 + RNG.integers(500, size=20_000), np.zeros(50_000, int)), 1024, out)
    print(f"explain {seconds(puelvis.Explainer.load(out).explain, '0', '0'):.2f} s")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB")


if __name__ == "__main__":
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        {work.__name__: work for work in (requests, takedown, giant)}[sys.argv[1]](Path(scratch))
