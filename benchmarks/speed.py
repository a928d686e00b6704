"""CPU seconds per epoch on one thread: the product beside the row-by-row yardstick."""

import time
import warnings
from collections.abc import Iterator
from itertools import islice

import torch
import yardstick
from common import city, machine, parser
from threadpoolctl import threadpool_limits

from puelvis.core.settings import Protocol, Settings
from puelvis.data.dataset import Dataset
from puelvis.data.folder import load_dataset
from puelvis.data.split import make_split
from puelvis.evaluation.cases import rank_cases
from puelvis.models.batch_scorer import BatchScorer, encode_all
from puelvis.reports.table import Table
from puelvis.training.datamodule import Batch, Needs, PhotoDataModule
from puelvis.training.fit import fit
from puelvis.training.resolve import resolve

DIM, BATCH, WARM_UP = 256, 820, 2
STEPS = {"yardstick": 5, "paper": 12, "blocked": 100}


class TimedData(PhotoDataModule):
    """Cuts an epoch short. Its time covers the drawing, Lightning and the optimiser."""

    def batches(self, epoch: int, rank: int = 0) -> Iterator[Batch]:
        self.marks = [time.process_time()]
        steps = WARM_UP + STEPS[self.needs.settings.batching]
        for batch in islice(super().batches(epoch, rank), steps):
            self.marks.append(time.process_time())
            yield batch

    @property
    def seconds_per_epoch(self) -> float:
        shuffling, timed = self.marks[1] - self.marks[0], self.marks[1 + WARM_UP :]
        return shuffling + (timed[-1] - timed[0]) / (len(timed) - 1) * self.batcher.steps


def measure(dataset: Dataset, batchings: list[str], samplers: list[str]) -> list[list[str]]:
    split = make_split(dataset, Protocol())
    positives, width = len(split.refit.train), dataset.features.width
    with warnings.catch_warnings(action="ignore"):  # The mapped file is read-only, and only read.
        features = torch.from_numpy(dataset.features.matrix)
    plain = yardstick.seconds_per_epoch(
        features, len(dataset.user_ids), positives, DIM, STEPS["yardstick"]
    )
    floor = yardstick.floor_per_epoch(positives, width, DIM, BATCH)
    rows = [
        ["yardstick", f"{plain:.1f}", "1.0", ""],
        ["floor", f"{floor:.2f}", f"{plain / floor:.1f}", ""],
    ]
    for batching in batchings:
        for sampler in samplers:
            asked = Settings(
                model="elvis",
                sampler=sampler,
                batching=batching,
                dim=DIM,
                batch_size=BATCH,
                epochs=1,
            )
            settings = resolve(asked, dataset)
            data = TimedData.on_split(dataset, split, Protocol(), "refit")
            data.bind(Needs(settings, listwise=False, history=False))
            start = time.process_time()
            next(data.batcher.epoch(0))
            once = time.process_time() - start
            scorer = fit(settings, data, 1)[0].scorer
            seconds = data.seconds_per_epoch
            data.release()
            rows.append(
                [
                    f"{batching}, {sampler}",
                    f"{seconds:.2f}",
                    f"{plain / seconds:.1f}",
                    f"{once:.1f}",
                ]
            )

    start = time.process_time()
    ranked = rank_cases(
        BatchScorer(scorer, encode_all(scorer, dataset.features), data.test_cases.people),
        data.test_cases,
    )
    rows.append(
        [f"scoring {len(ranked):,} test cases", "", "", f"{time.process_time() - start:.1f}"]
    )
    return [[dataset.label, *row] for row in rows]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--cities", nargs="+", default=["gijon", "london"])
    options.add_argument("--batchings", nargs="+", default=["paper", "blocked"])
    options.add_argument("--samplers", nargs="+", default=["uniform", "pu", "pu-calibrated"])
    arguments = options.parse_args()
    torch.set_num_threads(1)
    with threadpool_limits(1):
        datasets = (load_dataset(city(arguments, like)) for like in arguments.cities)
        rows = [
            row
            for dataset in datasets
            for row in measure(dataset, arguments.batchings, arguments.samplers)
        ]
    print(f"{machine()}; one thread; CPU seconds\n")
    print(Table(["city", "what", "per epoch", "times the yardstick", "once"], rows, 2).markdown())


if __name__ == "__main__":
    main()
