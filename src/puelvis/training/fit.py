"""Runs one phase of fitting, from its checkpoint if it has one."""

import logging
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy

from puelvis.core.errors import InputError
from puelvis.core.progress import Progress
from puelvis.core.settings import Hardware
from puelvis.io.tensors import save_tensors
from puelvis.models import model_class
from puelvis.models.base import Scorer
from puelvis.training.checkpoint import Checkpoint, Course
from puelvis.training.datamodule import PhotoDataModule
from puelvis.training.module import RankingModule

log = logging.getLogger(__name__)

PLATEAU_STEPS = 1500
"""A model of user ids may sit at chance this long before it learns. Nothing stops it sooner."""
_VALIDATIONS = 15
_PATIENCE = 5
BLOCKED_HINT = "This uses the paper's batching. --batching blocked is several times faster."


@dataclass(frozen=True)
class Epoch:
    """What an observer is told after each epoch."""

    phase: str
    number: int
    loss: float | None
    validation: dict[str, float]
    past_plateau: bool


Observer = Callable[[Epoch], None]


def fit(
    data: PhotoDataModule,
    epochs: int,
    *,
    hardware: Hardware | None = None,
    folder: Path | None = None,
    observer: Observer | None = None,
    keep_best: bool = False,
) -> tuple[Scorer, Course]:
    """Train a new scorer for `epochs`. In the select phase, validation may stop it sooner.

    `folder` holds the checkpoint and, with `keep_best`, the best epoch's weights.safetensors.
    """
    settings, train = data.settings, data.train
    torch.manual_seed(settings.seed)
    model = model_class(settings.model)
    scorer = model(len(train.by_user) if model.reads == "id" else 0, train.features.width, settings)
    module = RankingModule(scorer, data)
    referee = _Referee(module, epochs, folder, observer, keep_best)
    if checkpoint := referee.path and Checkpoint.load(referee.path):
        scorer.load_state_dict(checkpoint.weights)
        module.optimiser_state, referee.course = checkpoint.optimiser, checkpoint.course
        data.first_epoch = checkpoint.course.epochs
        log.info(f"Resuming {data.phase} after epoch {data.first_epoch}.")
        del checkpoint
    else:
        scorer.prepare(train)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pytorch_lightning")
        module.trainer = trainer = _trainer(
            hardware or Hardware(), referee, epochs - data.first_epoch
        )
        if epochs and not referee.course.finished:
            trainer.fit(module, datamodule=data)
        elif not epochs and data.phase == "select":
            referee.close_epoch(None)
    # The trainer and the optimiser refer to each other, and would hold their memory for long.
    module.free_optimiser()
    return scorer.cpu().eval(), referee.course


def device_for(hardware: Hardware) -> str:
    has_gpu = torch.cuda.is_available()
    if hardware.accelerator == "cuda" and not has_gpu:
        raise InputError("--accelerator cuda: PyTorch finds no GPU on this machine.")
    return "cuda" if has_gpu and hardware.accelerator != "cpu" else "cpu"


def _trainer(hardware: Hardware, referee: pl.Callback, epochs: int) -> pl.Trainer:
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    logging.getLogger("lightning_fabric").setLevel(logging.ERROR)
    alone, device = hardware.processes == 1, device_for(hardware)
    return pl.Trainer(
        accelerator=device,
        devices=hardware.devices,
        num_nodes=hardware.nodes,
        strategy="auto" if alone else DDPStrategy(broadcast_buffers=False),
        # Left to itself, Lightning takes the workers of one cluster job for one training.
        plugins=[LightningEnvironment()] if alone else None,
        deterministic="warn" if device == "cuda" else None,
        max_epochs=epochs,
        callbacks=[referee],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        use_distributed_sampler=False,
    )


class _Referee(pl.Callback):
    """After each epoch: validates, decides whether to go on, reports, and saves the checkpoint."""

    def __init__(
        self,
        module: RankingModule,
        epochs: int,
        folder: Path | None,
        observer: Observer | None,
        keep_best: bool,
    ) -> None:
        self.module, self.data, self.epochs, self.observer = module, module.data, epochs, observer
        self.path = folder and folder / f"{self.data.phase}.safetensors"
        self.best_path = folder / "weights.safetensors" if folder and keep_best else None
        self.course = Course()
        self.chooses_epochs = self.data.phase == "select" and module.settings.epochs is None

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        settings = self.data.settings
        city = self.data.dataset.label
        label = f"{city} {settings.model}+{settings.sampler}, {self.data.phase} epochs"
        hint = BLOCKED_HINT if settings.batching == "paper" else ""
        self.progress = Progress(label, self.epochs, self.course.epochs, if_long=hint)
        # A model that reads the user's photos is of use untrained, and training may only harm it.
        if self.chooses_epochs and not self.course.best and self.module.scorer.reads == "history":
            self.close_epoch(None)

    def on_train_epoch_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        loss = self.module.finish_epoch()
        self.course.epochs += 1
        self.course.losses.append(loss)
        self.close_epoch(loss)
        trainer.should_stop = self.course.finished
        if trainer.is_global_zero:
            self.progress.advance(note=f"loss {loss:.4f}")

    def close_epoch(self, loss: float | None) -> None:
        course, is_leader = self.course, self.module.trainer.is_global_zero
        course.finished = course.epochs >= self.epochs
        is_due = course.finished or course.epochs % math.ceil(self.epochs / _VALIDATIONS) == 0
        validation = self.module.validate() if is_due and self.data.phase == "select" else {}
        may_be_chosen = validation and (self.chooses_epochs or course.finished)
        if may_be_chosen and (not course.best or _merit(validation) > _merit(course.best)):
            course.best_epoch, course.best = course.epochs, validation
            if self.best_path and is_leader:
                save_tensors(self.best_path, self.module.scorer.state_dict())

        past_plateau = self.module.scorer.reads != "id" or (
            course.epochs > 0 and course.epochs * self.data.batcher.steps >= PLATEAU_STEPS
        )
        is_stale = course.epochs - course.best_epoch > max(self.epochs / 2, _PATIENCE)
        course.finished |= bool(self.chooses_epochs and validation and past_plateau and is_stale)
        if self.path and is_leader and course.epochs:
            weights, adam = self.module.scorer.state_dict(), self.module.adam.state_dict()
            Checkpoint(course, weights, adam["state"]).save(self.path)
        if self.observer and is_leader:
            self.observer(Epoch(self.data.phase, course.epochs, loss, validation, past_plateau))


def _merit(validation: dict[str, float]) -> float:
    """NDCG@10 alone is too noisy to stop on where items have hundreds of photos."""
    return validation["auc"] + validation["ndcg_at_10"]
