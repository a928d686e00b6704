"""Adam for sparse gradients too, their clipping, and the decay of the learning rate."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import pytorch_lightning as pl
import torch
from torch.optim.adam import adam
from torch.optim.lr_scheduler import LRScheduler


class LazyAdam(torch.optim.Optimizer):
    """Adam for dense gradients, and the same on the touched rows for sparse ones.

    torch.optim.SparseAdam takes no dense gradient, and is several times slower than the fused
    kernel that both kinds go through here. A group's rate is its `lr` times its `multiplier`, which
    stays when a tool such as Lightning's rate finder gives all groups one `lr`.
    """

    def __init__(self, groups: Iterable[Any], lr: float) -> None:
        super().__init__(groups, {"lr": lr})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            if parameters := [p for p in group["params"] if p.grad is not None]:
                self._update(parameters, group["lr"] * group.get("multiplier", 1))
        return loss

    @torch.no_grad()
    def _update(self, parameters: list[Any], lr: float) -> None:
        updates, to_write_back = [], list[Any]()
        for parameter in parameters:
            state, gradient = self.state[parameter], parameter.grad
            if not state:
                state["mean"] = torch.zeros_like(parameter)
                state["square"] = torch.zeros_like(parameter)
            state["step"] = state.get("step", torch.zeros(())).to(parameter.device)
            whole = updated = [parameter, state["mean"], state["square"]]
            if gradient.is_sparse:
                gradient = gradient.coalesce()
                rows, gradient = gradient.indices()[0], gradient.values()
                updated = [tensor.index_select(0, rows) for tensor in whole]
                to_write_back += zip(whole, [rows] * 3, updated, strict=True)
            updates.append((*updated, gradient.contiguous(), state["step"]))
        values, means, squares, gradients, steps = map(list, zip(*updates, strict=True))
        adam(
            values, gradients, means, squares, [], steps, fused=True, amsgrad=False,
            beta1=0.9, beta2=0.999, lr=lr, weight_decay=0, eps=1e-8, maximize=False,
        )  # fmt: skip
        for tensor, rows, part in to_write_back:
            tensor.index_copy_(0, rows, part)


@torch.no_grad()
def clip_gradients(parameters: Iterable[torch.Tensor], limit: float, *, by_value: bool) -> None:
    """Do what torch's `clip_grad_norm_` or `clip_grad_value_` does, to sparse gradients too."""
    gradients = []
    for parameter in parameters:
        if parameter.grad is not None and parameter.grad.is_sparse:
            parameter.grad = parameter.grad.coalesce()
            gradients.append(parameter.grad.values())
        elif parameter.grad is not None:
            gradients.append(parameter.grad)
    scale = (limit / (torch.nn.utils.get_total_norm(gradients) + 1e-6)).clamp_max(1)
    for gradient in gradients:
        if by_value:
            gradient.clamp_(-limit, limit)
        else:
            gradient.mul_(scale)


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


def cosine(trainer: pl.Trainer, epochs: int | None, batches: int) -> float:
    """Return the rate's share after so many `batches` of this epoch.

    It reaches 0 where the Trainer stops, or after `epochs` if that is later. Under a Trainer
    without a limit it stays 1, since nothing would be learnt after its end.
    """
    per_epoch = trainer.num_training_batches
    done, limits = trainer.current_epoch * per_epoch + batches, []
    if trainer.max_epochs and trainer.max_epochs > 0:
        limits.append(done / (trainer.max_epochs * per_epoch))
    if trainer.max_steps > 0:
        limits.append(trainer.global_step / trainer.max_steps)
    if not limits:
        return 1.0
    progress = min(max(limits), done / (epochs * per_epoch) if epochs else 1, 1)
    return (1 + math.cos(math.pi * progress)) / 2
