"""What our own runs add to a Trainer: choosing the epoch, resuming, a warm start, and curves."""

import math
import signal
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pytorch_lightning as pl
import torch
from pytorch_lightning.loggers import Logger

from puelvis.core.console import Progress
from puelvis.core.errors import InputError, log
from puelvis.training.checkpoint import Checkpoint, FitState, save_tensors
from puelvis.training.job import WarmStart
from puelvis.training.module import ScorerModule
from puelvis.training.resources import CostMeter

PLATEAU_STEPS = 1500
"""A model of user ids may sit at chance this long before it learns. Nothing stops it sooner."""
_VALIDATIONS = 15
_PATIENCE = 5
_MUCH_NEW = 0.5
_LOG_EVERY = 5


class SelectEpoch(pl.Callback):
    """Notes the best epoch on validation, and stops the training once that lies far back.

    It validates about 15 times, or after `every_epoch`. Where the settings fix the epochs, the last
    one counts as the best.
    """

    def __init__(
        self, state: FitState, meter: CostMeter, best_weights: Path | None, every_epoch: bool
    ) -> None:
        self.state, self.meter = state, meter
        self.best_weights, self.every_epoch = best_weights, every_epoch

    def on_train_epoch_start(self, trainer: pl.Trainer, module: Any) -> None:
        number, last = trainer.current_epoch + 1, trainer.max_epochs or 1
        is_due = self.every_epoch or number == last or number % math.ceil(last / _VALIDATIONS) == 0
        trainer.check_val_every_n_epoch = 1 if is_due else number + 1
        self._is_validated = is_due and module.data.validation_cases is not None

    def on_validation_end(self, trainer: pl.Trainer, module: Any) -> None:
        is_trained = trainer.state.fn == "fit" and not trainer.sanity_checking
        number, state = trainer.current_epoch + is_trained, self.state
        logged = {n: float(trainer.callback_metrics[f"val_{n}"]) for n in module.validation}
        if trainer.sanity_checking and trainer.logger:  # Lightning logs nothing of that check.
            trainer.logger.log_metrics({f"val_{n}": v for n, v in logged.items()} | {"epoch": -1})
        if module.settings.epochs in (None, number) and _score(logged) > _score(state.best):
            state.best_epoch = number
            state.best = logged | {"cases": len(module.data.validation_cases)}
            if self.best_weights and trainer.is_global_zero:
                save_tensors(self.best_weights, module.weights())

    def on_train_epoch_end(self, trainer: pl.Trainer, module: Any) -> None:
        state, settings = self.state, module.settings
        state.losses.append(module.epoch_loss())
        state.epochs, state.cost = state.epochs + 1, self.meter.read()
        is_stale = state.epochs - state.best_epoch > max(settings.max_epochs / 2, _PATIENCE)
        may_stop = settings.epochs is None and self._is_validated
        if is_stale and may_stop and is_past_plateau(module, state.epochs):
            state.finished = trainer.should_stop = True
        state.finished |= state.epochs == trainer.max_epochs


def is_past_plateau(module: ScorerModule, epochs: int) -> bool:
    return module.scorer.reads != "id" or epochs * module.data.batcher.steps >= PLATEAU_STEPS


def _score(validation: dict[str, float]) -> float:
    """NDCG@10 alone is too noisy to stop on where items have hundreds of photos."""
    return validation["auc"] + validation["ndcg_at_10"] if validation else -math.inf


class SaveEpoch(pl.Callback):
    """Saves a checkpoint after each epoch, and shows the progress.

    Given a `resumed` checkpoint, it restores the optimiser.
    """

    def __init__(
        self, state: FitState, progress: Progress, path: Path | None, resumed: Checkpoint | None
    ) -> None:
        self.state, self.progress, self.path = state, progress, path
        self._slots = resumed.optimiser if resumed else {}

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        if self._slots:
            (adam,) = trainer.optimizers
            adam.load_state_dict(adam.state_dict() | {"state": self._slots})
            self._slots = {}

    def on_train_epoch_end(self, trainer: pl.Trainer, module: Any) -> None:
        if self.path and trainer.is_global_zero:
            slots = trainer.optimizers[0].state_dict()["state"]
            Checkpoint(self.state, module.weights(), slots).save(self.path)
        self.progress.advance(note=f"loss {self.state.losses[-1]:.4f}")


class StartWarm(pl.Callback):
    """Gives a new module an older model's weights, and changes them only as far as the data has.

    The shared weights learn at a rate in proportion to the share of new photos. A user with new
    photos has their row learnt afresh, and every other user's row stays as it is.
    """

    def __init__(self, start: WarmStart, module: ScorerModule) -> None:
        train = module.data.train
        is_new = ~start.was_trained[train.dataset_photos]
        grown = 1 - (start.trained_photos or len(train)) / len(train)
        module.shared_multiplier = new_share = max(float(is_new.mean()), grown)
        if new_share > _MUCH_NEW:
            log.warning(f"{new_share:.0%} of the photos are new: a fresh model may be better.")

        ids, older_ids = module.data.dataset.user_ids[train.dataset_users], start.users.dropna()
        rows = pd.Series(older_ids.index, older_ids).reindex(ids, fill_value=-1).to_numpy()
        is_kept = (rows >= 0) & (np.bincount(train.user, is_new) == 0)
        tables = module.scorer.user_tables(len(ids))
        weights = {name: torch.tensor(weight) for name, weight in start.weights.items()}
        for name, table in tables.items():
            fresh, older = table.weight.detach().clone(), weights[f"{name}.weight"]
            if fresh.shape[1:] == older.shape[1:]:
                fresh[is_kept] = older[rows[is_kept]].float()
                weights[f"{name}.weight"] = fresh
        try:
            module.load_weights(weights)
        except RuntimeError as error:
            problem = "--from: these settings change the model's shape. Leave them out."
            raise InputError(problem) from error
        self._tables = [table.weight for table in tables.values()]
        self._may_move = torch.from_numpy(~is_kept)[:, None]

    def on_after_backward(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        """Adam leaves a row alone for as long as all its gradients have been zero."""
        self._may_move = self._may_move.to(module.device)
        for gradient in (table.grad for table in self._tables if table.grad is not None):
            if gradient.is_sparse:
                gradient._values().mul_(self._may_move[gradient._indices()[0]])
            else:
                gradient.mul_(self._may_move)


class StopOnSigterm(pl.Callback):
    """Replaces Lightning's handler of SIGTERM in a training of several processes.

    That one broadcasts from within the handler, and so deadlocks with a process that is in another
    collective call. Lightning puts the original handler back when the training ends.
    """

    def __init__(self) -> None:
        self._original = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        def stop(number: int, frame: Any) -> None:
            if launcher := trainer.strategy.launcher:
                launcher.kill(number)
            if not callable(self._original):
                raise SystemExit(128 + number)
            self._original(number, frame)

        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, stop)

    def on_validation_start(self, trainer: pl.Trainer, module: Any) -> None:
        self.on_train_start(trainer, module)  # The untrained model may be validated first.


class CurveLogger(Logger):
    """Hands a phase's curves on every few seconds, since a store is slower than a small epoch."""

    name, version = "pu-elvis", "run"

    def __init__(self, log_curves: Callable[[Any], None], phase: str) -> None:
        super().__init__()
        self._log_curves, self._sent_at = log_curves, time.monotonic()
        self._loss = "select_loss" if phase == "select" else "train_loss"
        self._points: list[tuple[str, float, int]] = []

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """The run has them already, together with the protocol."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Log by epoch, counted from 1. Epoch 0 is the untrained model."""
        epoch = int(metrics.get("epoch", -1)) + 1
        self._points += [(self._curve(n), v, epoch) for n, v in metrics.items() if n != "epoch"]
        if time.monotonic() > self._sent_at + _LOG_EVERY:
            self.finalize("running")

    def finalize(self, status: str) -> None:
        points, self._points, self._sent_at = self._points, [], time.monotonic()
        if points:
            self._log_curves(points)

    def _curve(self, name: str) -> str:
        if name.startswith("val_"):
            return f"epoch_validation_{name.removeprefix('val_')}"
        return self._loss if name == "train_loss" else name
