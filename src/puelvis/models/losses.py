"""What a loss is, and those that come with the package."""

import copy
import inspect
from abc import ABC, abstractmethod
from typing import Annotated, Any, ClassVar, Self

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import softplus

from puelvis.core.plugins import PlugIn, check_configured, configure, find
from puelvis.core.settings import Settings


class Loss(nn.Module, PlugIn, ABC):
    """Turns a batch's scores into the number that training lowers. Its parameters are learnt."""

    listwise: ClassVar[bool] = False
    """Whether it needs distinct negatives of the positive's own item alone, like a test case.

    A model whose own loss is listwise gets such lists under any loss.
    """
    gives_logits: ClassVar[bool] = False
    """Whether it makes a score the logit of authorship, which then has a mean squared error."""

    def __new__(cls, *arguments: Any, **settings: Any) -> Self:
        """Register parameters wherever they are made, in the class's body too."""
        loss = super().__new__(cls)
        nn.Module.__init__(loss)
        for name, part in inspect.getmembers_static(cls):
            if isinstance(part, nn.Parameter | nn.Module):
                registry: Any = loss._modules if isinstance(part, nn.Module) else loss._parameters
                vars(loss)[name] = registry[name] = copy.deepcopy(part)  # No two runs may share it.
        return loss

    def __init__(self, **settings: Any) -> None:
        configure(self, "loss", settings)

    @abstractmethod
    def __call__(self, positive: Tensor, negative: Tensor, weights: Tensor) -> Tensor:
        """Map scores of shape (batch,) and (batch, slots) to a scalar.

        `weights`, shaped like `negative`, come from the sampler. Both are 0 in a masked slot.
        """


class BCE(Loss):
    """Binary cross-entropy, in which the positive counts once per negative."""

    gives_logits = True

    def __call__(self, positive: Tensor, negative: Tensor, weights: Tensor) -> Tensor:
        return _mean((softplus(-positive)[:, None] + softplus(negative)) / 2, weights)


class BPR(Loss):
    """Bayesian personalised ranking: the positive should beat each negative."""

    def __call__(self, positive: Tensor, negative: Tensor, weights: Tensor) -> Tensor:
        return _mean(softplus(negative - positive[:, None]), weights)


class Softmax(Loss):
    """Cross-entropy of picking the positive out of the whole list."""

    listwise = True

    def __call__(self, positive: Tensor, negative: Tensor, weights: Tensor) -> Tensor:
        scores = torch.cat([positive[:, None], negative + weights.log()], dim=1)
        return _mean(scores.logsumexp(1) - positive, weights.any(1))


class NonNegativePU(Loss):
    """The non-negative PU risk (Kiryo et al., 2017), with the logistic loss.

    The draws count as unlabelled. What the positives among them add to their risk is estimated from
    the labelled positives, and taken off.
    """

    prior: Annotated[float, Field(gt=0, lt=1)] = 0.1
    """The share of the draws that the user might have taken."""

    def __call__(self, positive: Tensor, negative: Tensor, weights: Tensor) -> Tensor:
        of_positives = self.prior * _mean(softplus(-positive)[:, None], weights)
        hidden_positives = self.prior * _mean(softplus(positive)[:, None], weights)
        of_negatives = _mean(softplus(negative), weights) - hidden_positives
        # A risk below zero is overfitting. It then counts as zero, and the step only undoes it.
        undoing = (of_positives + of_negatives).detach() - of_negatives
        return torch.where(of_negatives >= 0, of_positives + of_negatives, undoing)


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp_min(1e-12)


LOSSES: dict[str, type[Loss]] = {"bce": BCE, "bpr": BPR, "softmax": Softmax, "nnpu": NonNegativePU}


def loss_class(loss: str | type[Loss]) -> type[Loss]:
    return find("loss", loss, LOSSES, Loss) if isinstance(loss, str) else loss


def make_loss(settings: Settings) -> Loss:
    loss = loss_class(str(settings.loss))(**settings.own("loss"))
    check_configured(loss, settings.own("loss"))
    return loss
