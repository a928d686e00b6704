"""ELVis (Díez et al., 2020), which predicts whether a user took a photo.

    user  -> Embedding(d) ---------+
                                   +-> ReLU, dropout, Linear(2d, d), ReLU, dropout, Linear(d, 1)
    photo -> Linear(features, d) --+

The sigmoid that ends the paper's network is part of the loss, binary cross-entropy.
"""

import torch
from torch import Tensor, nn

from puelvis.core.settings import Settings
from puelvis.models import kernels
from puelvis.models.base import Projections, xavier
from puelvis.models.formulas import ElvisFormula, Users


class Elvis(ElvisFormula, Projections):
    """`forward` is the paper's network.

    Training and serving run an equal but far faster form of it, `ElvisFormula`. The test
    `test_elvis_equals_the_plain_concatenating_network` holds the two together. A subclass that
    overrides `forward` is trained through its own, pair by pair.
    """

    def __init__(self, users: int, features: int, settings: Settings) -> None:
        super().__init__(users, features, settings)  # It makes `self.users` and `self.photos`.
        self.hidden = xavier(nn.Linear(2 * settings.dim, settings.dim))
        self.output = xavier(nn.Linear(settings.dim, 1))

    def forward(self, users: Tensor, vectors: Tensor) -> Tensor:
        """Return a logit for each pair of a user's number and a photo's vector."""
        joined = torch.cat([self.users(users), self.photos(self.standardise(vectors))], dim=-1)
        hidden = self.hidden(self.drop(joined.relu()))
        return self.output(self.drop(hidden.relu())).squeeze(-1)

    published = {"lr": 5e-4, "dim": 256, "dropout": 0.2, "epochs": 100}
    # Two causes of the opening plateau: a user's row is updated only a few times an epoch, and half
    # of it starts below the ReLU's zero, where it gets no gradient.
    defaults = {"dropout": 0.2, "max_epochs": 30, "user_pace": 30.0, "user_start": 1.0}

    @property
    def _has_own_forward(self) -> bool:
        return type(self).forward is not Elvis.forward and type(self).score is Elvis.score

    def encode(self, vectors: Tensor) -> Tensor:
        return vectors if self._has_own_forward else super().encode(vectors)

    def score(self, users: Users, candidates: Tensor, mask: Tensor) -> Tensor:
        if not self._has_own_forward:
            return super().score(users, candidates, mask)
        each_user = users.index.repeat_interleave(mask.shape[1])
        return self(each_user, candidates.flatten(0, 1)).view(mask.shape)

    def score_rows(self, users: Users, encoded: Tensor, rows: Tensor, mask: Tensor) -> Tensor:
        if self._has_own_forward or type(self).score is not Elvis.score or not encoded.is_cpu:
            return super().score_rows(users, encoded, rows, mask)
        rate = self.settings.dropout * self.training
        return kernels.elvis_head(encoded, rows, self.user_half(users), self.output, rate)
