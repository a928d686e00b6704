"""ELVis (Díez et al., 2020)."""

from collections.abc import Mapping
from typing import Any, ClassVar

from torch import Tensor, nn
from torch.nn.functional import linear

from puelvis.core.settings import Settings
from puelvis.models.base import Users
from puelvis.models.kernels import rectified_dots
from puelvis.models.projections import Projections, xavier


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
        user_half = self.hidden.weight[:, : self.settings.dim]
        user = linear(self.drop(self.users(users.index).relu()), user_half, self.hidden.bias)
        # Dropping a hidden unit is dropping its output weight, which is the far smaller tensor.
        weights = self.drop(self.output.weight.expand_as(user))
        return rectified_dots(candidates, user, weights) + self.output.bias
