"""CPU seconds per epoch of ELVis on one thread, beside the row-by-row yardstick and a release.

Each version works in a process of its own. They and the yardstick take turns, round after round,
so that a machine whose speed drifts slows them all alike.
"""

import os
import sys
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from itertools import islice, product
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
import yardstick
from common import city, machine, parser
from tabulate import tabulate

from puelvis import Dataset, PhotoDataModule
from puelvis.core.settings import Settings
from puelvis.training.resolve import resolve
from puelvis.training.run import fit

DIM, BATCH, WARM_UP = 256, 820, 2
STEPS = {"paper": 4, "blocked": 40}


class TimedData(PhotoDataModule):
    """Cuts an epoch short. Its time covers the drawing, Lightning and the optimiser."""

    def batches(self, epoch: int, rank: int = 0) -> Iterator[Any]:
        self.marks = [time.process_time()]
        steps = WARM_UP + STEPS[self.needs.settings.batching]
        for batch in islice(super().batches(epoch, rank), steps):
            self.marks.append(time.process_time())
            yield batch

    @property
    def seconds_per_epoch(self) -> float:
        shuffling, timed = self.marks[1] - self.marks[0], self.marks[1 + WARM_UP :]
        step = (timed[-1] - timed[0]) / (len(timed) - 1)
        return max(shuffling - step, 0) + step * self.batcher.steps


load = cache(Dataset.load)


@cache
def data_of(folder: Path, asked: Settings) -> TimedData:
    """Kept between rounds, with its fitted sampler."""
    data = TimedData(load(folder), phase="refit")
    if asked.batching == "paper":  # Its negatives are drawn once for all epochs.
        fit(resolve(asked, data.dataset), data, 0)
        next(data.batcher.epoch(0))
    return data


def epoch_seconds(folder: Path, row: dict[str, str]) -> float:
    asked = Settings(model="elvis", dim=DIM, batch_size=BATCH, epochs=1, **row)
    data = data_of(folder, asked)
    fit(resolve(asked, data.dataset), data, 1)
    return data.seconds_per_epoch


def worker(source: Path | None) -> ProcessPoolExecutor:
    """Start a process on one thread that imports the package from `source`."""
    before = sys.path.copy()
    sys.path[:0] = [str(source)] if source else []
    pool = ProcessPoolExecutor(1, get_context("spawn"))
    pool.submit(torch.set_num_threads, 1).result()
    sys.path[:] = before
    return pool


def measure(folder: Path, rows: list[dict[str, str]], release: Path | None, rounds: int) -> list:
    dataset = load(folder)
    positives = len(PhotoDataModule(dataset, phase="refit").train)
    with warnings.catch_warnings(action="ignore"):  # The mapped file is read-only, and only read.
        features = torch.from_numpy(dataset.features.matrix)
    plain = yardstick.epoch_seconds(features, len(dataset.user_ids), positives, DIM)
    workers = {"today": worker(None)} | ({"release": worker(release / "src")} if release else {})
    seconds = defaultdict(list)
    for _ in range(rounds):
        seconds["yardstick", "today"].append(next(plain))
        floor = yardstick.floor_per_epoch(positives, features.shape[1], DIM, BATCH)
        seconds["floor", "today"].append(floor)
        for row, (version, pool) in product(rows, workers.items()):
            if version == "today" or "precision" not in row:
                found = pool.submit(epoch_seconds, folder, row).result()
                seconds[", ".join(row.values()), version].append(found)
    seconds["yardstick", "today"].append(next(plain))
    for pool in workers.values():
        pool.shutdown()

    def cells(name: str, version: str) -> list[float | None]:
        if not seconds.get((name, version)):
            return [None, None]
        mean = fmean(seconds[name, version])
        return [mean, fmean(seconds["yardstick", "today"]) / mean]

    names = dict.fromkeys(name for name, _ in seconds)
    return [[dataset.label, n, *cells(n, "today"), *cells(n, "release")] for n in names]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--cities", nargs="+", default=["gijon", "london"])
    options.add_argument("--batchings", nargs="+", default=["paper", "blocked"])
    options.add_argument("--samplers", nargs="+", default=["uniform", "pu", "pu-calibrated"])
    options.add_argument("--rounds", type=int, default=3)
    options.add_argument("--release", type=Path, help="A checkout to compare with.")
    arguments = options.parse_args()
    os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
    torch.set_num_threads(1)
    rows = [
        {"batching": batching, "sampler": sampler}
        for batching, sampler in product(arguments.batchings, arguments.samplers)
    ]
    rows.append({"batching": "blocked", "sampler": "uniform", "precision": "bf16-mixed"})
    print(f"{machine()}; one thread; CPU seconds an epoch\n")
    heads = ["city", "what", "seconds", "times the yardstick", "release: seconds", "times"]
    for like in arguments.cities:
        table = measure(city(arguments, like), rows, arguments.release, arguments.rounds)
        print(tabulate(table, heads, "pipe", floatfmt=["", "", ".2f", ".1f", ".2f", ".1f"]), "\n")


if __name__ == "__main__":
    main()
