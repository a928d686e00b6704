"""How each built-in model encodes a photo and scores it, written once for torch and NumPy.

A model's class inherits its formula and trains it. A saved model runs the same formula on its
stored weights, without torch. `ops` holds the few operations that the two libraries do differently.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal

from puelvis.core.arrays import Array, length, namespace, spans, unit
from puelvis.core.settings import Settings
from puelvis.geometry.whitening import square_root

Reads = Literal["id", "history", "both", "nothing"]


@dataclass(frozen=True)
class Users:
    """The users of a batch, one a row."""

    index: Array
    """Shape (batch,): the row in a table of users, or -1 for one that training never saw."""
    history: Array
    """Shape (batch, photos, width): their own photos, encoded. Empty unless the model reads it."""
    history_mask: Array
    """Shape (batch, photos): false for padding."""
    history_item_means: Array
    """Shaped like `history`: the mean encoded photo of each one's item, or zero where unknown."""


class ReadsUsers:
    """What a scorer needs to be told about a user."""

    reads: Reads

    @property
    def reads_id(self) -> bool:
        return self.reads in ("id", "both")

    @property
    def reads_history(self) -> bool:
        return self.reads in ("history", "both")


class Formula:
    """The weights are attributes, under the names that the model's class gives them."""

    reads: Reads
    settings: Settings
    training: bool
    ops: Any


class _Projected(Formula):
    users: Any
    photos: Any
    stages: Any
    mean: Array
    spread: Array

    def project(self, vectors: Array) -> Array:
        vectors = self.stages(vectors) if self.stages else vectors
        return self.ops.standardised_linear(vectors, self.mean, self.spread, self.photos)

    def drop(self, values: Array) -> Array:
        return self.ops.dropout(values, self.settings.dropout * self.training)


class ElvisFormula(_Projected):
    """`Elvis.forward`, with the layer after the concatenation split into a user and a photo half.

    Each half is computed once, and only their sum for each pair. Pairs that share a user or a photo
    share its dropout mask too. Each still sees the published noise, so the expected loss and
    gradient are the published ones.
    """

    reads: Reads = "id"
    hidden: Any
    output: Any

    def encode(self, vectors: Array) -> Array:
        photo = self.drop(self.ops.relu(self.project(vectors)))
        return self.ops.linear(photo, self.hidden.weight[:, self.settings.dim :])

    def user_half(self, users: Users) -> Array:
        weight = self.hidden.weight[:, : self.settings.dim]
        user = self.drop(self.ops.relu(self.users(users.index)))
        return self.ops.linear(user, weight) + self.hidden.bias

    def score(self, users: Users, candidates: Array, mask: Array) -> Array:
        user = self.user_half(users)
        # Dropping a hidden unit is dropping its output weight, which is the far smaller tensor.
        weights = self.drop(namespace(user).broadcast_to(self.output.weight, user.shape))
        return self.ops.dots(self.ops.relu(candidates + user[:, None]), weights) + self.output.bias


class DotFormula(_Projected):
    """The user's embedding times the photo's projection."""

    reads: Reads = "id"

    def encode(self, vectors: Array) -> Array:
        return self.drop(self.project(vectors))

    def score(self, users: Users, candidates: Array, mask: Array) -> Array:
        return self.ops.dots(candidates, self.drop(self.users(users.index)))


class CentroidFormula(Formula):
    """The cosine to the mean of the user's photos, after whitening."""

    reads: Reads = "history"
    whitening: Any

    def encode(self, vectors: Array) -> Array:
        return unit(self.whitening(vectors))

    def score(self, users: Users, candidates: Array, mask: Array) -> Array:
        is_real = namespace(mask).asarray(users.history_mask, dtype=candidates.dtype)
        centroid = unit(is_real[:, None] @ users.history)
        return (centroid @ candidates.mT)[:, 0]


_PRIME = 16_777_213
"""Just under 2**24, so that every remainder is exact in float32."""


class RandomFormula(Formula):
    """A hash of the photo's vector and the user."""

    reads: Reads = "nothing"
    factors: Array

    def encode(self, vectors: Array) -> Array:
        xp = namespace(vectors)
        hashes = (vectors.view(xp.int32) * self.factors).sum(1) % _PRIME
        return xp.asarray(hashes[:, None], dtype=xp.float32)

    def score(self, users: Users, candidates: Array, mask: Array) -> Array:
        xp = namespace(candidates)
        state = xp.asarray(candidates[..., 0], dtype=xp.int64)
        for salt in int(self.factors[0]), 40_503, 7:
            state = (state * state + (users.index[:, None] + 2) * state + salt) % _PRIME
        return xp.asarray(state, dtype=xp.float32) / _PRIME


RATE_MULTIPLIER = 10
"""Taste's scalars are stored divided by this, so that they learn faster than a weight."""
MAX_FOCUS = 10
_MAX_SHARPNESS = 50
"""The exponential of this times a cosine still fits float32."""
_MIN_LENGTH = 1e-2
_CELLS_AT_ONCE = 2**22
"""Similarities held at a time. A longer history is read in parts."""


class TasteFormula(Formula):
    """The formula at the top of `taste.py`, with each cosine expanded into dot products.

    So the candidates are never rewritten, and appear only on the right of an `@`.
    """

    reads: Reads = "history"
    whitening: Any
    hidden: Any
    residual: Any
    takes_root: Array
    damping: Array
    bias: Array
    knobs: Array
    learnt_focus: Array

    def encode(self, vectors: Array) -> Array:
        ops, rate = self.ops, self.settings.dropout * self.training
        white = ops.dropout(self.whitening(square_root(vectors, self.takes_root)), rate / 3)
        change = self.residual(ops.dropout(ops.gelu(self.hidden(white)), rate))
        return unit(white + self.damping * change)

    def scalars(self) -> tuple[Array, Array, Array, Array]:
        """Return the sharpness, the scale, alpha and beta."""
        xp = namespace(self.knobs)
        log_sharpness, log_scale, alpha, beta = self.knobs * RATE_MULTIPLIER
        return xp.exp(log_sharpness).clip(max=_MAX_SHARPNESS), xp.exp(log_scale), alpha, beta

    def item_terms(self, candidates: Array, mask: Array) -> tuple[Array, Array]:
        """Return what no user changes: each list's mean, and its dots with that and the bias."""
        xp, item_mean = namespace(mask), self._shares(mask) @ candidates
        probes = xp.concat([item_mean, xp.broadcast_to(self.bias, item_mean.shape)], axis=1)
        return item_mean, probes @ candidates.mT

    def score(self, users: Users, candidates: Array, mask: Array, terms: Any = None) -> Array:
        xp, shares = namespace(mask), self._shares(mask)
        sharpness, scale, alpha, beta = self.scalars()
        item_mean, products = terms or self.item_terms(candidates, mask)
        along_mean, bias = products[:, 0], products[:, 1]
        candidate_length = _shifted_length(alpha, along_mean, item_mean)

        weights, mean_peak = self._history_weights(users, item_mean), xp.zeros_like(bias)
        for span in spans(weights.shape[2], _CELLS_AT_ONCE // math.prod(mask.shape)):
            photos, means = users.history[:, span], users.history_item_means[:, span]
            if self.training:  # Lists are short, and the gradient of beta needs both products.
                dots = photos @ candidates.mT - beta * (means @ candidates.mT)
            else:
                dots = (photos - beta * means) @ candidates.mT
            dots = dots - alpha * (dots @ shares.mT)
            photo_length = _shifted_length(beta, xp.linalg.vecdot(photos, means), means)
            exponents = dots * (sharpness / photo_length)[:, :, None]
            exponents /= candidate_length[:, None]
            mean_peak = mean_peak + (weights[..., span] @ xp.exp(exponents))[:, 0]
        has_photos = users.history_mask.any(1)[:, None]
        similarity = xp.log(xp.where(has_photos, mean_peak, 1)) / sharpness
        return scale * similarity + bias

    def _history_weights(self, users: Users, item_mean: Array) -> Array:
        """Return (batch, 1, photos): a photo counts more, the more its item is like this one."""
        if self.learnt_focus is None:
            return self._shares(users.history_mask)
        means, direction = users.history_item_means, unit(self.ops.detach(item_mean))
        cosines = (direction @ means.mT)[:, 0] / length(means).clip(_MIN_LENGTH)
        focus = (self.learnt_focus[0] * RATE_MULTIPLIER).clip(-MAX_FOCUS, MAX_FOCUS)
        weights = namespace(means).exp(focus * cosines) * users.history_mask
        return (weights / weights.sum(1)[:, None].clip(1e-12))[:, None]

    def _shares(self, mask: Array) -> Array:
        """Return the (batch, 1, n) weights that average over each row's real entries."""
        is_real = namespace(mask).asarray(mask, dtype=self.bias.dtype)
        return (is_real / is_real.sum(1)[:, None].clip(1))[:, None]


def _shifted_length(share: Array, dot: Array, mean: Array) -> Array:
    """Return |v - share * mean| for a unit vector v, given v . mean."""
    squared = 1 - 2 * share * dot + (share * length(mean)) ** 2
    return namespace(dot).sqrt(squared.clip(_MIN_LENGTH**2))
