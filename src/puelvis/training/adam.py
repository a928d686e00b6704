"""Adam that updates only the rows of an embedding table that a batch used."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam


class LazyAdam(torch.optim.Optimizer):
    """Adam for dense gradients, and the same on the touched rows for sparse ones.

    torch.optim.SparseAdam takes no dense gradient, and is several times slower than the fused
    kernel that both kinds go through here.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float) -> None:
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        (group,) = self.param_groups
        updates, gradients, steps, to_write_back = [], [], [], []
        for parameter in group["params"]:
            if (gradient := parameter.grad) is None:
                continue
            state = self.state[parameter]
            if not state:
                state["step"] = torch.zeros((), device=parameter.device)
                state["mean"], state["square"] = (
                    torch.zeros_like(parameter),
                    torch.zeros_like(parameter),
                )
            whole = updated = (parameter, state["mean"], state["square"])
            if gradient.is_sparse:
                gradient = gradient.coalesce()
                rows, gradient = gradient.indices()[0], gradient.values()
                updated = tuple(tensor.index_select(0, rows) for tensor in whole)
                to_write_back.append((rows, whole, updated))
            updates.append(updated)
            gradients.append(gradient.contiguous())
            steps.append(state["step"].to(parameter.device))
            state["step"] = steps[-1]
        if updates:
            values, means, squares = map(list, zip(*updates, strict=True))
            adam(
                values, gradients, means, squares, [], steps, fused=True, amsgrad=False,
                beta1=0.9, beta2=0.999, lr=group["lr"], weight_decay=0, eps=1e-8, maximize=False,
            )  # fmt: skip
        for rows, whole, updated in to_write_back:
            for tensor, part in zip(whole, updated, strict=True):
                tensor.index_put_((rows,), part)
        return loss
