"""`pu-density` of docs/pu.md: a rule that also asks what everybody likes to photograph.

It is a plug-in and no part of the package, since it may cost accuracy on authorship.
"""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from scipy.special import expit
from scipy.stats import rankdata
from torch import Tensor
from torch.nn.functional import softplus

from puelvis import Loss
from puelvis.core.arrays import FloatArray, IntArray, unit
from puelvis.data.split import Train
from puelvis.geometry.style import style_vectors
from puelvis.geometry.vectors import chunks, gather, group_sums
from puelvis.sampling.base import Sampler, admit_all

_ANCHORS = 1024
_BANDWIDTH = 0.2
_PRIOR_PHOTOS = 5
"""The guess counts half for a user with this many photos beside the first, and less with more."""
_COPY = 0.999
"""From this cosine on, two photos are the same one."""


class DensityPU(Sampler):
    """A draw is probably liked when it has the user's style, or a subject that many photograph.

    Both signs are standard scores, so they mean the same for any encoder. The guess fades as a
    history grows, since the model then learns the user better than this rule knows them. The
    weight is meant as a label, for the loss `SoftBCE`.
    """

    density: Annotated[float, Field(ge=0)] = 1.0
    """How much the subject's density counts, where similarity to the user counts 1."""
    threshold: float = 1.0
    """The sum of the two at which a draw is as likely to be liked as not."""

    admits = admit_all

    def fit(self, train: Train) -> None:
        vectors = style_vectors(train)
        vectors -= vectors.mean(0)
        sums = group_sums(vectors, train.user, len(train.by_user))
        variances = ((sums @ (vectors.T @ vectors / len(vectors))) * sums).sum(1, keepdim=True)
        self._vectors = vectors.numpy()
        self._directions = (sums / variances.clamp_min(1e-12).sqrt()).numpy()
        ranks = rankdata(_subject_density(train))
        self._density = ((ranks - ranks.mean()) / len(ranks) * 12**0.5).astype(np.float32)
        self._trust = (_PRIOR_PHOTOS / (_PRIOR_PHOTOS + train.by_user.sizes - 1)).astype(np.float32)

    def weights(self, users: IntArray, photos: IntArray) -> FloatArray:
        similarity = np.einsum(
            "pw,pw->p", self._directions.take(users, axis=0), self._vectors.take(photos, axis=0)
        )
        evidence = similarity + self.density * self._density[photos] - self.threshold
        liked = self._trust[users] * expit(2 * evidence)
        return (1 - liked).clip(1e-4)  # A weight of 0 would be a masked slot.


class SoftBCE(Loss):
    """Binary cross-entropy, in which a draw of weight w is a negative by w and a positive by 1 - w.

    This is Elkan and Noto's use of unlabelled examples (2008). Without weights it is `bce`.
    """

    def __call__(self, positive: Tensor, negative: Tensor, weights: Tensor) -> Tensor:
        of_draws = softplus(negative) - (1 - weights) * negative
        is_drawn = weights > 0
        losses = (softplus(-positive)[:, None] + of_draws) / 2
        return (losses * is_drawn).sum() / is_drawn.sum().clamp_min(1)


def _subject_density(train: Train) -> FloatArray:
    """Return each photo's kernel density among a sample of the others. Copies of it don't count."""
    content = train.features.content
    sample = np.random.default_rng(0).permutation(len(train))[:_ANCHORS]
    sampled = unit(gather(train.features, sample)[:, content])
    mean = sampled.mean(0)
    anchors = unit(sampled - mean)

    def density(vectors: Tensor) -> Tensor:
        cosines = unit(unit(vectors[:, content]) - mean) @ anchors.T
        return ((cosines / _BANDWIDTH).exp() * (cosines < _COPY)).mean(1)

    return torch.cat([density(part) for _, part in chunks(train.features, train.photos)]).numpy()
