"""What a model is, and the layers that the published models share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from puelvis.core.plugins import PlugIn, configure
from puelvis.core.settings import Settings
from puelvis.data.split import Train
from puelvis.geometry.style import Stages
from puelvis.geometry.vectors import mean_and_spread
from puelvis.models import kernels
from puelvis.models.formulas import Reads, ReadsUsers, Users
from puelvis.models.losses import Loss


class Scorer(nn.Module, ReadsUsers, PlugIn, ABC):
    """Scores an item's photos for a user. One LightningModule trains any of them."""

    reads: Reads = "id"
    """How it knows a user. One whom it cannot know gets the non-personal order.

    With "both" a history is enough, so `users.index` may be -1.
    """
    loss: ClassVar[str | type[Loss] | None] = "bce"
    """Its loss unless another is asked for. None for a model that needs no training."""
    defaults: ClassVar[Mapping[str, Any]] = {}
    """The settings in which it differs from the general defaults."""
    published: ClassVar[Mapping[str, Any] | None] = None
    """The settings of --preset paper, for a model that has a published recipe."""
    space: ClassVar[Mapping[str, Sequence[Any]] | None] = None
    """What `tune` searches, in place of the paper's grid."""

    def __init__(self, users: int, features: int, settings: Settings) -> None:
        """`users` is the number of user ids to learn, and `features` the vectors' width."""
        super().__init__()
        self.settings, self.built_for = settings, (users, features)
        configure(self, "model", settings.own("model"))

    def user_tables(self, users: int) -> dict[str, nn.Embedding]:
        """Return, by name, the embeddings that have a row for each of so many users."""
        return {
            name: layer
            for name, layer in self.named_modules()
            if isinstance(layer, nn.Embedding) and layer.num_embeddings == users and self.reads_id
        }

    def prepare(self, train: Train) -> None:
        """Fit what needs no gradient. Keep it in buffers, so that it is saved."""

    @abstractmethod
    def encode(self, vectors: Tensor) -> Tensor:
        """Map (photos, features) to (photos, width): all the work that is done once per photo."""

    @abstractmethod
    def score(self, users: Users, candidates: Tensor, mask: Tensor) -> Tensor:
        """Map encoded (batch, candidates, width) to (batch, candidates); higher is better.

        `mask` is false for padding, which must not affect the other scores. Do not write to the
        tensors: rows may share their memory.
        """

    def score_rows(self, users: Users, encoded: Tensor, rows: Tensor, mask: Tensor) -> Tensor:
        """Score a training batch, whose (batch, candidates) are `rows` of (photos, width)."""
        return self.score(users, nn.functional.embedding(rows, encoded), mask)


class Projections(Scorer):
    """An embedding of users and a linear projection of photos, both of `dim` dimensions."""

    ops = kernels
    mean: Tensor
    spread: Tensor

    def __init__(self, users: int, features: int, settings: Settings) -> None:
        super().__init__(users, features, settings)
        self.stages = Stages(settings.stages) if settings.stages and settings.standardise else None
        features = self.stages.width if self.stages else features
        self.users = nn.Embedding(users, settings.dim, sparse=settings.sparse_updates)
        self.photos = xavier(nn.Linear(features, settings.dim))
        nn.init.xavier_uniform_(self.users.weight).data += settings.user_start
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("spread", torch.ones(()))

    def prepare(self, train: Train) -> None:
        if self.stages:
            self.stages.fit(train)
        elif self.settings.standardise:
            self.mean, self.spread = mean_and_spread(train)

    def standardise(self, vectors: Tensor) -> Tensor:
        """Under the paper's preset this changes nothing."""
        return self.stages(vectors) if self.stages else (vectors - self.mean) / self.spread


def xavier(layer: nn.Linear) -> nn.Linear:
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
