"""The strong baseline that needs no training."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from torch import Tensor

from puelvis.core.settings import Settings
from puelvis.data.split import Train
from puelvis.geometry.style import whitening_for
from puelvis.geometry.vectors import unit
from puelvis.models.base import Scorer, Users


class Centroid(Scorer):
    """The cosine to the mean of the user's photos, after whitening."""

    reads = "history"
    loss = None
    space: ClassVar[Mapping[str, Sequence[Any]]] = {}

    def __init__(self, users: int, features: int, settings: Settings) -> None:
        super().__init__(users, features, settings)
        self.whitening = whitening_for(features, settings.stages)

    def prepare(self, train: Train) -> None:
        self.whitening.fit(train)

    def encode(self, vectors: Tensor) -> Tensor:
        return unit(self.whitening(vectors))

    def score(self, users: Users, candidates: Tensor, mask: Tensor) -> Tensor:
        centroid = unit(users.history_mask[:, None].to(candidates.dtype) @ users.history)
        return (centroid @ candidates.mT).squeeze(1)
