"""The learning rate's decay, which follows how far the Trainer has come."""

import math

import pytorch_lightning as pl
import torch
from torch.optim.lr_scheduler import LRScheduler


class Decay(LRScheduler):
    """Sets each group's rate to a `share` of its first one.

    It counts no steps of its own, so it is right under accumulation and limits on batches, and
    after resuming with another number of epochs.
    """

    share = 1.0

    def get_lr(self) -> list[float | torch.Tensor]:
        return [rate * self.share for rate in self.base_lrs]

    def move_to(self, share: float) -> None:
        self.share = share
        for group, rate in zip(self.optimizer.param_groups, self.get_lr(), strict=True):
            group["lr"] = rate


def cosine(trainer: pl.Trainer, epochs: int | None, batches: int, steps: int) -> float:
    """Return the rate's share after so many `batches` of this epoch, and `steps` in all.

    It reaches 0 where the Trainer stops, or after `epochs` if that is later. Under a Trainer
    without a limit it stays 1, since nothing would be learnt after its end.
    """
    per_epoch = trainer.num_training_batches
    done, limits = trainer.current_epoch * per_epoch + batches, []
    if trainer.max_epochs and trainer.max_epochs > 0:
        limits.append(done / (trainer.max_epochs * per_epoch))
    if trainer.max_steps > 0:
        limits.append(steps / trainer.max_steps)
    if not limits:
        return 1.0
    progress = min(max(limits), done / (epochs * per_epoch) if epochs else 1, 1)
    return (1 + math.cos(math.pi * progress)) / 2
