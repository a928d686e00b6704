"""Tunes ELVis for each sampler alike on sets with known authors, and tests it with several seeds.

Every finished run is kept in OUT, so running this again goes on where it stopped.
`pu_figures.py` turns OUT into the tables and figures of docs/pu.md.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytorch_lightning as pl

import puelvis
from puelvis.core.settings import Protocol, Settings
from puelvis.data.split import make_split
from puelvis.io.files import atomic
from puelvis.training.job import Job
from puelvis.training.run import run

RATES = (1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1)
DIMS = (16, 64, 256)
MAX_EPOCHS = 20
FIXED = {"model": "elvis", "batch_size": 256}
PROTOCOL = Protocol(min_user_photos=1)  # Few users of snacks or landmarks have ten photos.


class StopAfter(pl.Callback):
    """Ends a refit at the chosen epoch, on the schedule of rates that validation saw."""

    def __init__(self, epochs: int) -> None:
        self.epochs = epochs

    def on_train_epoch_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        trainer.should_stop = trainer.current_epoch + 1 >= self.epochs


def best_of(ladder: tuple[Any, ...], start: Any, score: Callable[[Any], float]) -> Any:
    """Try `start` and its neighbours, and go on outward for as long as the outermost is best."""
    best, previous = ladder.index(start), None
    while best != previous:
        near = range(max(best - 1, 0), min(best + 2, len(ladder)))
        previous, best = best, max(near, key=lambda place: score(ladder[place]))
    return ladder[best]


class Arm:
    """One sampler on one dataset."""

    def __init__(self, dataset: puelvis.Dataset, sampler: str, out: Path, deadline: float) -> None:
        self.dataset, self.sampler, self.deadline = dataset, sampler, deadline
        self.folder = out / dataset.name / sampler.replace(":", ".")
        self.folder.mkdir(parents=True, exist_ok=True)

    def kept(self, name: str, compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        path = self.folder / f"{name}.json"
        if not path.exists():
            if time.monotonic() > self.deadline:
                sys.exit("Out of time. Run this again to go on.")
            began = time.process_time()
            found = compute() | {"cpu_seconds": round(time.process_time() - began, 1)}
            with atomic(path) as scratch:
                scratch.write_text(json.dumps(found))
            print(self.dataset.name, self.sampler, name, str(found)[:200], flush=True)
        return json.loads(path.read_text())

    def trial(self, lr: float, dim: int) -> dict[str, Any]:
        def validate() -> dict[str, Any]:
            asked = Settings(sampler=self.sampler, lr=lr, dim=dim, max_epochs=MAX_EPOCHS, **FIXED)
            split = make_split(self.dataset, PROTOCOL)
            result = run(Job(self.dataset, split, asked, PROTOCOL, "trial"))
            return {"lr": lr, "dim": dim, "epochs": result.epochs, **result.validation}

        return self.kept(f"trial-{lr:g}-{dim}", validate)

    def search(self) -> dict[str, Any]:
        def score(lr: float, dim: int) -> float:
            trial = self.trial(lr, dim)
            return trial["auc"] + trial["ndcg_at_10"]

        lr = best_of(RATES, 3e-3, lambda lr: score(lr, 64))
        return self.trial(lr, best_of(DIMS, 64, lambda dim: score(lr, dim)))

    def test(self, chosen: dict[str, Any], seed: int) -> None:
        def refit() -> dict[str, Any]:
            result = puelvis.train(
                self.dataset,
                sampler=self.sampler,
                lr=chosen["lr"],
                dim=chosen["dim"],
                epochs=MAX_EPOCHS,
                callbacks=[StopAfter(chosen["epochs"])],
                seed=seed,
                track=False,
                **FIXED,
                **PROTOCOL.given(),
            )
            result.cases.to_parquet(self.folder / f"seed-{seed}.parquet")
            return {name: chosen[name] for name in ("lr", "dim", "epochs")} | result.diagnostics

        self.kept(f"seed-{seed}", refit)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("datasets", type=Path, nargs="+")
    parser.add_argument("--samplers", nargs="+", default=["uniform", "pu"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="Start no run later.")
    asked = parser.parse_args()
    deadline = time.monotonic() + asked.seconds
    for folder in asked.datasets:
        dataset = puelvis.Dataset.load(folder)
        for sampler in asked.samplers:
            arm = Arm(dataset, sampler, asked.out, deadline)
            chosen = arm.search()
            for seed in range(asked.seeds):
                arm.test(chosen, seed)


if __name__ == "__main__":
    main()
