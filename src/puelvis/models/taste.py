"""Our own model: it compares a candidate c with the user's photos p, and has no table of users.

    similarity(p, c) = cos(p - beta * mean of p's item, c - alpha * mean of the candidates)
    weight(p)        = softmax over p of focus * cos(mean of p's item, mean of the candidates)
    score(c)         = scale / sharpness * log sum_p weight(p) exp(sharpness * similarity(p, c))
                       + bias . c

Taking off what is usual for an item leaves what the photographer chose. `TasteFormula` computes
this, and `test_taste_is_the_formula_that_it_expands` holds it to these lines.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from puelvis.core.settings import Settings
from puelvis.data.split import Train
from puelvis.geometry.style import Style, Whitening, fit_discriminant, whitening_for
from puelvis.geometry.vectors import is_never_negative
from puelvis.geometry.whitening import square_root
from puelvis.models import kernels
from puelvis.models.base import Scorer
from puelvis.models.formulas import MAX_FOCUS, RATE_MULTIPLIER, TasteFormula, Users

_SCALARS_AT_START = (math.log(3), math.log(25), 0.7, 0.9)
"""The logarithms of the sharpness and the scale; alpha; beta."""


class Taste(TasteFormula, Scorer):
    """A photo is encoded by a whitening, fitted in closed form, and a residual MLP."""

    ops = kernels
    loss = "softmax"
    defaults = {"dim": 512, "dropout": 0.3, "max_epochs": 6, "block_size": 16, "redraw": True}
    space = {"lr": (2e-3, 1e-3, 3e-4), "dropout": (0.3, 0.6)}

    discriminant: bool = True
    """Learn from pairs of one user's photos which directions tell users apart."""
    focus: Annotated[float, Field(ge=0, le=MAX_FOCUS)] = 1.5
    """How much more a user's photos of like items count, at the start. At 0 all count alike."""
    enough_photos: Annotated[int, Field(ge=0)] = 20_000
    """With fewer photos by users of several reviews, the MLP is damped in proportion."""

    def __init__(self, users: int, features: int, settings: Settings) -> None:
        super().__init__(users, features, settings)
        self.whitening = whitening_for(features, settings.stages, discriminant=self.discriminant)
        self.register_buffer("takes_root", torch.zeros(()))  # Weight averaging takes no bool.
        self.register_buffer("damping", torch.ones(()), persistent=bool(self.enough_photos))
        self.hidden = nn.Linear(self.whitening.width, settings.dim)
        self.residual = nn.Linear(settings.dim, self.whitening.width)
        nn.init.zeros_(self.residual.weight)
        nn.init.zeros_(self.residual.bias)
        self.bias = nn.Parameter(torch.zeros(self.whitening.width))
        self.knobs = _fast_parameter(_SCALARS_AT_START)  # The stored name of `scalars`.
        self.learnt_focus = _fast_parameter([self.focus]) if self.focus else None

    def prepare(self, train: Train) -> None:
        if self.enough_photos:
            # Only these have a history to learn from, and the MLP soon knows a few by heart.
            reviews = np.bincount(train.user[train.first_of_review])
            self.damping.fill_(min((reviews[train.user] > 1).sum() / self.enough_photos, 1))
        if isinstance(self.whitening, Style):
            self.whitening.fit(train)
            return
        self.takes_root.copy_(is_never_negative(train).all())
        fit = fit_discriminant if self.discriminant else partial(Whitening.fit, personal=True)
        fit(self.whitening, train, partial(square_root, takes_root=self.takes_root))

    def score(self, users: Users, candidates: Tensor, mask: Tensor, terms: Any = None) -> Tensor:
        if candidates.stride(0) == 0:  # One list for all users: each product becomes a single one.
            candidates = candidates[0]
        # The exponential would blow up the rounding of bfloat16.
        with torch.autocast(candidates.device.type, enabled=False):
            return super().score(users, candidates, mask, terms)


def _fast_parameter(values: Sequence[float]) -> nn.Parameter:
    return nn.Parameter(torch.tensor(values) / RATE_MULTIPLIER)
