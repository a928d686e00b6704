"""MF-ELVis (Paz-Ruza et al., arXiv 2308.01196)."""

from collections.abc import Mapping
from typing import Any, ClassVar

from torch import Tensor

from puelvis.models.base import Users
from puelvis.models.kernels import dots
from puelvis.models.projections import Projections


class MFElvis(Projections):
    """The dot product of ELVis's two projections."""

    defaults: ClassVar[Mapping[str, Any]] = {"max_epochs": 20}
    published: ClassVar[Mapping[str, Any] | None] = {
        "lr": 5e-4,
        "dim": 256,
        "dropout": 0.0,
        "epochs": 100,
    }

    def encode(self, vectors: Tensor) -> Tensor:
        return self.drop(self.project(vectors))

    def score(self, users: Users, candidates: Tensor, mask: Tensor) -> Tensor:
        return dots(candidates, self.drop(self.users(users.index)))
