"""The work on one item that no user changes: how typical each photo is, and its view.

Time and memory grow with the number of photos, and not with its square.
"""

from typing import NamedTuple

import numpy as np

from puelvis.core.arrays import BoolArray, FloatArray, IntArray, spans
from puelvis.geometry.projection import Projection, unit

BACKGROUND = 512
"""Photos of the whole catalogue that stand for what any item's photos may show."""
_AGREEING_AUTHORS = 10
_NEAREST_ELSEWHERE = 10
_ELSEWHERE_WEIGHT = 0.75
_VOTERS = 1024
_VIEWS, _CLUSTERED = 16, 256
_ONE_VIEW = 0.6
"""However few the views, groups are joined within this share of the item's mean gap."""
BLOCK = 2048
"""Photos compared at a time."""


class Photos(NamedTuple):
    """One item's photos, in an order that is random but that a few more photos do not upset."""

    embeddings: FloatArray
    author: IntArray
    is_sound: BoolArray
    """False for a photo with a flaw."""
    pixel_hash: IntArray
    """A perceptual hash of 64 bits, or 0 where unknown."""


def agreement(
    photos: Photos, shot: IntArray, elsewhere: FloatArray, projection: Projection
) -> FloatArray:
    """Return how well other authors' photos agree with each, standardised within the item.

    That is the mean similarity to the nearest photo of each of the most agreeing other authors.
    What resembles the content from `elsewhere` too, as people do, says nothing about this item.
    """
    content = unit(projection.content(photos.embeddings))
    voters = np.flatnonzero(photos.is_sound)[:_VOTERS]
    voters = voters[np.argsort(photos.author[voters], kind="stable")]
    authors, firsts = np.unique(photos.author[voters], return_index=True)
    votes, found = content[voters], np.zeros(len(content))
    for span in spans(len(found), BLOCK):
        if len(authors):
            near = content[span] @ votes.T
            near[shot[span, None] == shot[voters]] = 0  # A re-upload is no second opinion.
            nearest = np.maximum.reduceat(near, firsts, axis=1)
            if len(authors) > 1:  # A lone author's photos can only agree with each other.
                nearest[photos.author[span, None] == authors] = -1
            found[span] = _mean_of_top(nearest, max(min(_AGREEING_AUTHORS, len(authors) - 1), 1))
        if len(elsewhere):
            common = _mean_of_top(content[span] @ elsewhere.T, _NEAREST_ELSEWHERE)
            found[span] -= _ELSEWHERE_WEIGHT * common
    return (found - found.mean()) / (found.std() + 1e-6)


def _mean_of_top(values: FloatArray, count: int) -> FloatArray:
    count = min(count, values.shape[1])
    values.partition(-count, axis=1)
    return values[:, -count:].sum(1) / count


def views(photos: Photos, typicality: FloatArray, projection: Projection) -> IntArray:
    """Group the photos by their content, with average linkage on a sample of them.

    All that are less typical than the average count as one view. They differ the most from the
    rest, so variety would otherwise seek out people and stray subjects.
    """
    from scipy.cluster.hierarchy import fcluster, linkage  # Slow to import, and no pick needs it.

    content = unit(projection.content(photos.embeddings))
    sample = content[:_CLUSTERED]
    if len(sample) == 1:
        return np.zeros(1, int)
    gaps = (1 - sample @ sample.T)[np.triu_indices(len(sample), 1)].clip(0)
    tree = linkage(gaps, "average")
    cut = max(tree[: 1 - _VIEWS, 2].max(initial=0), _ONE_VIEW * gaps.mean())
    view = fcluster(tree, cut, "distance")
    nearest = [(content[span] @ sample.T).argmax(1) for span in spans(len(content), BLOCK)]
    return np.where(typicality < 0, 0, view[np.concatenate(nearest)])
