"""The paper's RND."""

import torch

from puelvis.core.settings import Settings
from puelvis.models.base import Scorer
from puelvis.models.formulas import RandomFormula


class Random(RandomFormula, Scorer):
    """A seeded hash of the photo's vector and the user: a random order that can be repeated."""

    loss = None
    space = {}

    def __init__(self, users: int, features: int, settings: Settings) -> None:
        super().__init__(users, features, settings)
        self.register_buffer("factors", torch.randint(1, 2**16, (features,)))
