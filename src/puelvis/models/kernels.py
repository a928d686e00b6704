"""The two operations on the (batch, candidates, width) tensor, which is by far a step's largest.

Autograd's own backward for them builds transposed copies, which took longer than all the rest of
a step. These build one tensor, in the layout in which it is read.
"""

from typing import Any

import torch
from torch import Tensor


def dots(candidates: Tensor, weights: Tensor) -> Tensor:
    """Return each candidate's dot product with its row of (batch, width) weights."""
    return _Dots.apply(candidates, weights)


def rectified_dots(candidates: Tensor, shifts: Tensor, weights: Tensor) -> Tensor:
    """Return dots(relu(candidates + shifts[:, None]), weights)."""
    return _RectifiedDots.apply(candidates, shifts, weights)


class _Dots(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, candidates: Tensor, weights: Tensor) -> Tensor:
        context.save_for_backward(candidates, weights)
        return (weights[:, None] @ candidates.mT).squeeze(1)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        (candidates, weights), (gradient,) = context.saved_tensors, gradients
        return gradient[..., None] * weights[:, None], (gradient[:, None] @ candidates).squeeze(1)


class _RectifiedDots(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, candidates: Tensor, shifts: Tensor, weights: Tensor) -> Tensor:
        hidden = (candidates + shifts[:, None]).relu_()
        context.save_for_backward(hidden, weights)
        return (weights[:, None] @ hidden.mT).squeeze(1)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (hidden, weights), (gradient,) = context.saved_tensors, gradients
        of_weights = (gradient[:, None] @ hidden).squeeze(1)
        # Nothing reads the hidden layer after this, so its memory becomes its gradient.
        of_hidden = hidden.sign_().mul_(gradient[..., None]).mul_(weights[:, None])
        return of_hidden, of_hidden.sum(1), of_weights
