"""The paper's RND."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from puelvis.core.settings import Settings
from puelvis.models.base import Scorer, Users

_PRIME = 16_777_213
"""Just under 2**24, so that every remainder is exact in float32."""


class Random(Scorer):
    """A seeded hash of the photo's vector and the user: a random order that can be repeated."""

    reads = "nothing"
    loss = None
    space: ClassVar[Mapping[str, Sequence[Any]]] = {}
    factors: Tensor

    def __init__(self, users: int, features: int, settings: Settings) -> None:
        super().__init__(users, features, settings)
        self.register_buffer("factors", torch.randint(1, 2**16, (features,)))

    def encode(self, vectors: Tensor) -> Tensor:
        bits = vectors.contiguous().view(torch.int32)
        return ((bits * self.factors).sum(1, keepdim=True) % _PRIME).float()

    def score(self, users: Users, candidates: Tensor, mask: Tensor) -> Tensor:
        state = candidates.squeeze(-1).long()
        for salt in self.factors[:1].item(), 40_503, 7:
            state = (state * state + (users.index[:, None] + 2) * state + salt) % _PRIME
        return state.float() / _PRIME
