"""Our own model: it compares a candidate with the user's photos, and has no table of users."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from puelvis.core.arrays import spans
from puelvis.core.settings import Settings
from puelvis.data.split import Train
from puelvis.geometry.style import Style, fit_discriminant
from puelvis.geometry.vectors import Whitening, is_never_negative, square_root, unit
from puelvis.models.base import Scorer, Users
from puelvis.models.kernels import dropout

CELLS_AT_ONCE = 2**23
"""Similarities held at a time. A longer history is read in parts."""
SHORTEST = 1e-4
"""The least squared length that anything is divided by."""
_SHARPEST = 50
"""The exponential of this times a cosine still fits float32."""
_MAX_FOCUS = 10
_RATE_MULTIPLIER = 10
"""The scalars have further to travel than a weight, so they move this much faster."""
_SCALARS_AT_START = (math.log(3), math.log(25), 0.7, 0.9)


class Taste(Scorer):
    """A soft maximum of the candidate's similarities to the user's photos, plus a bias.

    Both sides are first moved away from what is usual for their item, which leaves what the
    photographer chose. Much of it is fitted in closed form, before any epoch.
    """

    reads = "history"
    loss = "softmax"
    defaults: ClassVar[Mapping[str, Any]] = {
        "dim": 512,
        "dropout": 0.3,
        "max_epochs": 6,
        "block_size": 16,
        "redraw": True,
    }
    space: ClassVar[Mapping[str, Sequence[Any]]] = {"lr": (2e-3, 1e-3, 3e-4), "dropout": (0.3, 0.6)}

    discriminant: bool = True
    """Learn from pairs of one user's photos which directions tell users apart."""
    focus: Annotated[float, Field(ge=0, le=_MAX_FOCUS)] = 1.5
    """How much more a user's photos of like items count, at the start. At 0 all count alike."""
    enough_photos: Annotated[int, Field(ge=0)] = 20_000
    """With fewer photos by users of several reviews, the MLP is damped in proportion."""

    takes_root: Tensor
    damping: Tensor

    def __init__(self, users: int, features: int, settings: Settings) -> None:
        super().__init__(users, features, settings)
        self.whitening = (
            Style(settings.stages, discriminant=self.discriminant)
            if settings.stages
            else Whitening(features)
        )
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
        fit(self.whitening, train, self._rooted)

    def _rooted(self, vectors: Tensor) -> Tensor:
        return square_root(vectors, self.takes_root)

    def encode(self, vectors: Tensor) -> Tensor:
        rate = self.settings.dropout * self.training
        white = dropout(self.whitening(self._rooted(vectors)), rate / 3)
        change = self.residual(dropout(nn.functional.gelu(self.hidden(white)), rate))
        return unit(white + self.damping * change)

    def scalars(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the sharpness, the scale, and the shares of the two item means."""
        log_sharpness, log_scale, off_item, off_own_item = self.knobs * _RATE_MULTIPLIER
        return log_sharpness.exp().clamp_max(_SHARPEST), log_scale.exp(), off_item, off_own_item

    def item_focus(self) -> Tensor:
        if self.learnt_focus is None:
            return torch.zeros(())
        return (self.learnt_focus[0] * _RATE_MULTIPLIER).clamp(-_MAX_FOCUS, _MAX_FOCUS)

    def _history_weights(self, users: Users, usual: Tensor) -> Tensor:
        """Return (batch, 1, photos): a photo counts more, the more its item is like this one."""
        if self.learnt_focus is None:
            return _shares(users.history_mask)
        around = users.history_item_means
        lengths = around.norm(dim=2).clamp_min(SHORTEST**0.5)
        cosines = (unit(usual.detach()) @ around.mT).squeeze(1) / lengths
        weights = (self.item_focus() * cosines).exp() * users.history_mask
        return (weights / weights.sum(1, keepdim=True).clamp_min(1e-12))[:, None]

    def score(self, users: Users, candidates: Tensor, mask: Tensor) -> Tensor:
        # The exponential would blow up the rounding of bfloat16.
        with torch.autocast(candidates.device.type, enabled=False):
            return self._score(users, candidates, mask)

    def _score(self, users: Users, candidates: Tensor, mask: Tensor) -> Tensor:
        sharpness, scale, off_item, off_own_item = self.scalars()
        if candidates.stride(0) == 0:  # One list for all users: each product becomes a single one.
            candidates = candidates[0]
        shares = _shares(mask)
        usual = shares @ candidates
        toward_usual, bias = (
            torch.cat([usual, self.bias.expand_as(usual)], 1) @ candidates.mT
        ).unbind(1)

        # cos(photo - off_own_item * its item's mean, candidate - off_item * the candidates' mean),
        # expanded into dot products, so that the candidates are read and never rewritten.
        candidate_length = _length(off_item, toward_usual, usual)
        weights, mean_peak = self._history_weights(users, usual), torch.zeros_like(bias)
        for span in spans(weights.shape[2], CELLS_AT_ONCE // mask.numel()):
            photos, around = users.history[:, span], users.history_item_means[:, span]
            dots = _shifted_dots(photos, off_own_item, around, candidates)
            dots = dots - off_item * (dots @ shares.mT)
            photo_length = _length(off_own_item, torch.linalg.vecdot(photos, around), around)
            peaks = dots * (sharpness / photo_length)[:, :, None]
            peaks = peaks.div_(candidate_length[:, None]).exp_()
            mean_peak = mean_peak + (weights[..., span] @ peaks).squeeze(1)
        similarity = mean_peak.where(users.history_mask.any(1, keepdim=True), 1).log() / sharpness
        return scale * similarity + bias


def _fast_parameter(values: Sequence[float]) -> nn.Parameter:
    return nn.Parameter(torch.tensor(values) / _RATE_MULTIPLIER)


def _shares(mask: Tensor) -> Tensor:
    """Return the (batch, 1, n) weights that average over each row's real entries."""
    return (mask / mask.sum(1, keepdim=True).clamp_min(1))[:, None]


def _shifted_dots(vectors: Tensor, share: Tensor, means: Tensor, candidates: Tensor) -> Tensor:
    """Return (vectors - share * means) . candidates, in whichever order is the cheaper."""
    if torch.is_grad_enabled():  # Lists are short, and the share's gradient needs both products.
        return vectors @ candidates.mT - share * (means @ candidates.mT)
    return vectors.sub(means, alpha=float(share)) @ candidates.mT


def _length(share: Tensor, dot: Tensor, mean: Tensor) -> Tensor:
    """Return |v - share * mean| for a unit vector v, given v . mean."""
    squared = 1 - 2 * share * dot + (share * mean.norm(dim=-1)).square()
    return squared.clamp_min(SHORTEST).sqrt()
