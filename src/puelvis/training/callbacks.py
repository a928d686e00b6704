"""What our own runs add to a Trainer, one small job each. They share a `FitState`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import pytorch_lightning as pl

from puelvis.core.console import Progress
from puelvis.training.checkpoint import Checkpoint, FitState, save_tensors
from puelvis.training.module import RankingModule

PLATEAU_STEPS = 1500
"""A model of user ids may sit at chance this long before it learns. Nothing stops it sooner."""
BLOCKED_HINT = "This uses the paper's batching. --batching blocked is several times faster."
_VALIDATIONS = 15
_PATIENCE = 5


@dataclass(frozen=True)
class Epoch:
    """What an observer is told after each epoch."""

    number: int
    validation: dict[str, float]
    """Empty where this epoch was not validated."""
    past_plateau: bool


Observer = Callable[[Epoch], None]


class Step(pl.Callback):
    """A callback that acts once an epoch is over and validated."""

    def __init__(self, state: FitState) -> None:
        self.state = state

    def on_train_epoch_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self.after_epoch(trainer, cast(RankingModule, module))

    def after_epoch(self, trainer: pl.Trainer, module: RankingModule) -> None:
        raise NotImplementedError


class CountEpochs(Step):
    """Comes first, so that the others find the state up to date."""

    def after_epoch(self, trainer: pl.Trainer, module: RankingModule) -> None:
        self.state.losses.append(module.epoch_loss())
        self.state.epochs += 1
        self.state.finished = self.state.epochs == trainer.max_epochs


class KeepBest(pl.Callback):
    """Validates about 15 times, and notes the best epoch; or only the last, if that is fixed."""

    def __init__(self, state: FitState, weights: Path | None, every_epoch: bool = False) -> None:
        self.state, self.weights, self.every_epoch = state, weights, every_epoch

    def on_train_epoch_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        number, last = trainer.current_epoch + 1, trainer.max_epochs or 1
        is_due = number == last or number % math.ceil(last / _VALIDATIONS) == 0
        trainer.check_val_every_n_epoch = 1 if is_due or self.every_epoch else number + 1
        self.state.latest = {}

    def on_validation_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        module, state = cast(RankingModule, module), self.state
        is_trained = trainer.state.fn == "fit" and not trainer.sanity_checking
        number = trainer.current_epoch + is_trained
        logged = {name: trainer.callback_metrics[f"val_{name}"] for name in module.validation}
        state.latest = {name: float(value) for name, value in logged.items()}
        state.latest["cases"] = len(module.data.validation_cases or ())
        if trainer.sanity_checking and trainer.logger:  # Lightning logs nothing of that check.
            untrained = {f"val_{name}": float(value) for name, value in logged.items()}
            trainer.logger.log_metrics(untrained | {"epoch": -1})
        if module.settings.epochs in (None, number) and _score(state.latest) > _score(state.best):
            state.best_epoch, state.best = number, state.latest
            if self.weights and trainer.is_global_zero:
                save_tensors(self.weights, module.scorer.state_dict())


def _score(validation: dict[str, float]) -> float:
    """NDCG@10 alone is too noisy to stop on where items have hundreds of photos."""
    return validation["auc"] + validation["ndcg_at_10"] if validation else -math.inf


def _is_past_plateau(state: FitState, module: RankingModule) -> bool:
    return module.scorer.reads != "id" or state.epochs * module.data.batcher.steps >= PLATEAU_STEPS


class StopWhenStale(Step):
    """Stops once the best epoch lies further back than half of those allowed, and than five."""

    def after_epoch(self, trainer: pl.Trainer, module: RankingModule) -> None:
        state, patience = self.state, max(module.settings.max_epochs / 2, _PATIENCE)
        is_stale = state.epochs - state.best_epoch > patience
        if state.latest and is_stale and _is_past_plateau(state, module):
            state.finished = trainer.should_stop = True


class SaveState(Step):
    """Saves a checkpoint after each epoch. Resuming from one, it restores the optimiser."""

    def __init__(self, state: FitState, path: Path, resumed: Checkpoint | None) -> None:
        super().__init__(state)
        self.path, self._slots = path, resumed.optimiser if resumed else {}

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        (adam,) = trainer.optimizers
        adam.load_state_dict(adam.state_dict() | {"state": self._slots})
        self._slots = {}

    def after_epoch(self, trainer: pl.Trainer, module: RankingModule) -> None:
        if trainer.is_global_zero:
            slots = trainer.optimizers[0].state_dict()["state"]
            Checkpoint(self.state, module.scorer.state_dict(), slots).save(self.path)


class ShowProgress(Step):
    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        data, settings = cast(RankingModule, module).data, cast(RankingModule, module).settings
        label = f"{data.dataset.label} {settings.model}+{settings.sampler}, {data.phase} epochs"
        hint = BLOCKED_HINT if settings.batching == "paper" else ""
        self.progress = Progress(label, trainer.max_epochs or 0, self.state.epochs, if_long=hint)

    def after_epoch(self, trainer: pl.Trainer, module: RankingModule) -> None:
        if trainer.is_global_zero:
            self.progress.advance(note=f"loss {self.state.losses[-1]:.4f}")


class Observe(Step):
    """Tells an observer, such as a search's pruner, which may raise to end the run."""

    def __init__(self, state: FitState, observer: Observer) -> None:
        super().__init__(state)
        self.observer = observer

    def after_epoch(self, trainer: pl.Trainer, module: RankingModule) -> None:
        if trainer.is_global_zero:
            state = self.state
            self.observer(Epoch(state.epochs, state.latest, _is_past_plateau(state, module)))
