"""A Lightning logger that writes one phase's curves to a tracked run."""

from collections.abc import Mapping
from typing import Any

from pytorch_lightning.loggers import Logger

from puelvis.tracking.run import TrackedRun


class RunLogger(Logger):
    """Unlike MLFlowLogger it outlives an outage, since the run queues what the store refuses."""

    def __init__(self, run: TrackedRun, phase: str) -> None:
        super().__init__()
        self._run, self._loss = run, "select_loss" if phase == "select" else "train_loss"

    @property
    def name(self) -> str:
        return "pu-elvis"

    @property
    def version(self) -> str:
        return "run"

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """The run has them already, together with the protocol."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Log by epoch, counted from 1. Epoch 0 is the untrained model."""
        named = {self._name(name): value for name, value in metrics.items() if name != "epoch"}
        self._run.log(metrics=named, step=int(metrics.get("epoch", -1)) + 1)

    def _name(self, name: str) -> str:
        if name.startswith("val_"):
            return f"epoch_validation_{name.removeprefix('val_')}"
        return self._loss if name == "train_loss" else name
