"""Losses. Each takes positive scores (batch,), negative scores (batch, slots) and their mask."""

import torch
from torch import Tensor
from torch.nn.functional import softplus


def bce(positive: Tensor, negative: Tensor, mask: Tensor) -> Tensor:
    """Binary cross-entropy, in which the positive counts once per negative."""
    return _mean((softplus(-positive)[:, None] + softplus(negative)) / 2, mask)


def bpr(positive: Tensor, negative: Tensor, mask: Tensor) -> Tensor:
    """Bayesian personalised ranking: the positive should beat each negative."""
    return _mean(softplus(negative - positive[:, None]), mask)


def softmax(positive: Tensor, negative: Tensor, mask: Tensor) -> Tensor:
    """Cross-entropy of picking the positive out of the whole list."""
    scores = torch.cat([positive[:, None], negative.masked_fill(~mask, -torch.inf)], dim=1)
    return _mean(scores.logsumexp(1) - positive, mask.any(1))


def _mean(values: Tensor, mask: Tensor) -> Tensor:
    return values.where(mask, 0).sum() / mask.sum().clamp_min(1)


LOSSES = {"bce": bce, "bpr": bpr, "softmax": softmax}
