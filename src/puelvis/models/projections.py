"""The user embedding and the photo projection that the published models share."""

import torch
from torch import Tensor, nn

from puelvis.core.settings import Settings
from puelvis.data.split import Train
from puelvis.geometry.style import Stages
from puelvis.geometry.vectors import mean_and_spread
from puelvis.models.base import Scorer
from puelvis.models.kernels import dropout, linear


class Projections(Scorer):
    """Puts users and photos into one space of `dim` dimensions."""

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

    def project(self, vectors: Tensor) -> Tensor:
        vectors = self.stages(vectors) if self.stages else vectors
        # Scaling the narrow output is the same, and spares a pass over the wide input.
        projected = linear(vectors, self.photos.weight, self.mean)
        return self.photos.bias.add(projected, alpha=1 / float(self.spread))

    def drop(self, values: Tensor) -> Tensor:
        return dropout(values, self.settings.dropout * self.training)


def xavier(layer: nn.Linear) -> nn.Linear:
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
