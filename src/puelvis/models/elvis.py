"""ELVis (Díez et al., 2020)."""

from collections.abc import Mapping
from typing import Any, ClassVar

from torch import Tensor, nn

from puelvis.core.settings import Settings
from puelvis.models.base import Users
from puelvis.models.kernels import dots, kept, linear, rectified_dots
from puelvis.models.projections import Projections, xavier

_FAR = 3e4
"""Beyond any unit's input, and within the range of float16."""


class Elvis(Projections):
    """An MLP over the user's embedding and the photo's projection, concatenated.

    The layer after the concatenation is a user half plus a photo half. Each half is computed once,
    and only their sum per pair. Pairs that share a user or a photo share its dropout mask too: each
    still sees the published noise, so the expected loss and gradient are the published ones.
    """

    # Two causes of the opening plateau: a user's row is updated only a few times an epoch, and half
    # of it starts below the ReLU's zero, where it gets no gradient.
    defaults: ClassVar[Mapping[str, Any]] = {
        "dropout": 0.2,
        "max_epochs": 30,
        "user_pace": 30.0,
        "user_start": 1.0,
    }
    published: ClassVar[Mapping[str, Any] | None] = {
        "lr": 5e-4,
        "dim": 256,
        "dropout": 0.2,
        "epochs": 100,
    }

    def __init__(self, users: int, features: int, settings: Settings) -> None:
        super().__init__(users, features, settings)
        self.hidden = xavier(nn.Linear(2 * settings.dim, settings.dim))
        self.output = xavier(nn.Linear(settings.dim, 1))

    def encode(self, vectors: Tensor) -> Tensor:
        photo_half = self.hidden.weight[:, self.settings.dim :]
        return linear(self.drop(self.project(vectors).relu()), photo_half)

    def score(self, users: Users, candidates: Tensor, mask: Tensor) -> Tensor:
        user = self._user_half(users)
        # Dropping a hidden unit is dropping its output weight, which is the far smaller tensor.
        weights = self.drop(self.output.weight.expand_as(user))
        return dots((candidates + user[:, None]).relu_(), weights) + self.output.bias

    def score_rows(self, users: Users, encoded: Tensor, rows: Tensor, mask: Tensor) -> Tensor:
        if type(self).score is not Elvis.score or not encoded.is_cpu:
            return super().score_rows(users, encoded, rows, mask)
        user, rate = self._user_half(users), self.settings.dropout * self.training
        if rate:  # A unit that is pushed far below the ReLU's zero is dropped.
            user = user.add(kept(user, rate).sub_(1), alpha=_FAR)
        weight = self.output.weight[0] / (1 - rate)
        return rectified_dots(encoded, rows, user, weight) + self.output.bias

    def _user_half(self, users: Users) -> Tensor:
        weight = self.hidden.weight[:, : self.settings.dim]
        return linear(self.drop(self.users(users.index).relu()), weight) + self.hidden.bias
