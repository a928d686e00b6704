"""The user embedding and the photo projection that the published models share."""

import torch
from torch import Tensor, nn

from puelvis.core.settings import Settings
from puelvis.data.train import Train
from puelvis.geometry.style import Stages
from puelvis.geometry.vectors import mean_and_spread
from puelvis.models.base import Scorer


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
        if self.stages:
            return self.photos(self.stages(vectors))
        # Standardising the narrow output is the same, and spares a pass over the wide input.
        weight = self.photos.weight
        shift = self.photos.bias - weight @ (self.mean / self.spread)
        return torch.addmm(shift, vectors, weight.T, alpha=1 / float(self.spread))

    def drop(self, values: Tensor) -> Tensor:
        return dropout(values, self.settings.dropout * self.training)


def dropout(values: Tensor, rate: float) -> Tensor:
    """Dropout from uniform numbers, which a CPU draws several times faster than Bernoulli's."""
    if not rate:
        return values
    return values * torch.rand(values.shape, device=values.device).ge_(rate).div_(1 - rate)


def xavier(layer: nn.Linear) -> nn.Linear:
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
