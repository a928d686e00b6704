"""Tunes ELVis for each sampler alike on sets with known authors, and tests it with several seeds.

Every finished run is kept in OUT, so running this again goes on where it stopped.
pu_tables.py turns OUT into a table of docs/pu.md.
"""

from functools import partial
from itertools import product
from typing import Any

import pytorch_lightning as pl
from pu_arms import METHODS, Arm, arguments

import puelvis
from puelvis.core.settings import Protocol, Settings
from puelvis.data.split import make_split
from puelvis.training.job import Job
from puelvis.training.run import run

MAX_EPOCHS = 20
PROTOCOL = Protocol(min_user_photos=1)  # Few users of snacks or landmarks have ten photos.


class StopAfter(pl.Callback):
    """Ends a refit at the chosen epoch, on the schedule of rates that validation saw."""

    def __init__(self, epochs: int) -> None:
        self.epochs = epochs

    def on_train_epoch_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        trainer.should_stop = trainer.current_epoch + 1 >= self.epochs


def validate(dataset: puelvis.Dataset, arm: Arm, lr: float, dim: int) -> dict[str, Any]:
    asked = Settings(max_epochs=MAX_EPOCHS, **arm.settings(lr, dim))
    result = run(Job(dataset, make_split(dataset, PROTOCOL), asked, PROTOCOL, "trial"))
    return {"lr": lr, "dim": dim, "epochs": result.epochs, **result.validation}


def refit(dataset: puelvis.Dataset, arm: Arm, best: dict[str, Any], seed: int) -> dict[str, Any]:
    result = puelvis.train(
        dataset,
        epochs=MAX_EPOCHS,
        callbacks=[StopAfter(best["epochs"])],
        seed=seed,
        track=False,
        **arm.settings(best["lr"], best["dim"]),
        **PROTOCOL.given(),
    )
    assert result.cases is not None
    result.cases.to_parquet(arm.folder / f"seed-{seed}.parquet")
    return {name: best[name] for name in ("lr", "dim", "epochs")} | result.diagnostics


def main() -> None:
    parser = arguments(__doc__, METHODS)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--dims", type=int, nargs="+", default=[64, 256])
    asked = parser.parse_args()
    for dataset, method in product(map(puelvis.Dataset.load, asked.datasets), asked.methods):
        arm = Arm(dataset.name, method, asked)
        trials = [
            arm.kept(f"trial-{lr:g}-{dim}", partial(validate, dataset, arm, lr, dim))
            for lr, dim in product(asked.rates, asked.dims)
        ]
        best = max(trials, key=lambda trial: trial["auc"] + trial["ndcg_at_10"])
        for seed in range(asked.seeds):
            arm.kept(f"seed-{seed}", partial(refit, dataset, arm, best, seed))


if __name__ == "__main__":
    main()
