"""Our own model: it compares a candidate with the user's photos, and has no table of users."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from puelvis.core.arrays import spans
from puelvis.core.settings import Settings
from puelvis.data.train import Train
from puelvis.geometry.vectors import chunks, sample, unit
from puelvis.geometry.whitening import Whitening
from puelvis.models.base import Scorer, Users
from puelvis.models.projections import dropout

CELLS_AT_ONCE = 2**23
"""Similarities held at a time. A longer history is read in parts."""
SHORTEST = 1e-4
"""The least squared length that anything is divided by."""
_SHARPEST = 50
"""The exponential of this times a cosine still fits float32."""
_KNOB_PACE = 10
"""The four scalars have further to travel than a weight, so they move this much faster."""
_KNOBS_AT_START = (math.log(3), math.log(25), 0.7, 0.9)


class Taste(Scorer):
    """A soft maximum of the candidate's similarities to the user's photos, plus a bias.

    Both sides are first moved away from what is usual for their item, which leaves what the
    photographer chose. Untrained, it is already a whitened nearest-photo scorer.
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
    takes_root: Tensor

    def __init__(self, users: int, features: int, settings: Settings) -> None:
        super().__init__(users, features, settings)
        self.whitening = Whitening(features)
        self.register_buffer("takes_root", torch.tensor(False))
        self.hidden = nn.Linear(self.whitening.width, settings.dim)
        self.residual = nn.Linear(settings.dim, self.whitening.width)
        nn.init.zeros_(self.residual.weight)
        nn.init.zeros_(self.residual.bias)
        self.bias = nn.Parameter(torch.zeros(self.whitening.width))
        self.knobs = nn.Parameter(torch.tensor(_KNOBS_AT_START) / _KNOB_PACE)

    def prepare(self, train: Train) -> None:
        # Pooled ReLU features are bursty, like counts. Their square root evens them out.
        signs = (vectors.min() >= 0 for _, vectors in chunks(train.features, sample(train)))
        self.takes_root.fill_(all(signs))
        self.whitening.fit(train, self._evened, personal=True)

    def _evened(self, vectors: Tensor) -> Tensor:
        return vectors.clamp_min(0).sqrt_() if self.takes_root else vectors

    def encode(self, vectors: Tensor) -> Tensor:
        rate = self.settings.dropout * self.training
        white = dropout(self.whitening(self._evened(vectors)), rate / 3)
        return unit(white + self.residual(dropout(nn.functional.gelu(self.hidden(white)), rate)))

    def scalars(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the sharpness, the scale, and the shares of the two item means."""
        log_sharpness, log_scale, off_item, off_own_item = self.knobs * _KNOB_PACE
        return log_sharpness.exp().clamp_max(_SHARPEST), log_scale.exp(), off_item, off_own_item

    def score(self, users: Users, candidates: Tensor, mask: Tensor) -> Tensor:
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
        weights, mean_peak = _shares(users.history_mask), torch.zeros_like(bias)
        for span in spans(weights.shape[2], CELLS_AT_ONCE // mask.numel()):
            photos, around = users.history[:, span], users.history_item_means[:, span]
            dots = _shifted_dots(photos, off_own_item, around, candidates)
            dots = dots - off_item * (dots @ shares.mT)
            photo_length = _length(off_own_item, torch.linalg.vecdot(photos, around), around)
            peaks = dots * (sharpness / photo_length)[:, :, None]
            peaks = peaks.div_(candidate_length[:, None]).exp_()
            mean_peak = mean_peak + (weights[..., span] @ peaks).squeeze(1)
        likeness = mean_peak.where(users.history_mask.any(1, keepdim=True), 1).log() / sharpness
        return scale * likeness + bias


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
