"""Takes the picks: the best first, no near-duplicate twice, spread over clusters and authors."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from puelvis.core.arrays import FloatArray, IntArray, spans
from puelvis.core.config import Config
from puelvis.geometry.projection import BLOCK, unit
from puelvis.site.picks.stage import Reranker

if TYPE_CHECKING:
    from puelvis.site.picks.candidates import Candidates
    from puelvis.site.picks.precompute import ChangedItems

MAX_COST = 64
"""The most that variety takes from a photo's score, in standard deviations."""
_CLUSTERS, _CLUSTERED = 16, 256
_ONE_CLUSTER = 0.6
"""However few the clusters, groups are joined within this share of the item's mean gap."""


class Variety(Reranker):
    """Picks are taken one at a time, so that a short list is the start of a longer one."""

    name = "variety"
    words = ("adds variety",)
    default: float = 0.5
    repeat_cost: float = 2 / 3
    """At a variety of 1, what an author's second photo costs, for each earlier pick."""
    cluster_repeats: int = 2
    """A cluster's second photo counts as so many repeats."""
    rises_until: int = 8
    """So the first picks go by their score, and later ones by variety."""
    max_repeats: int = 12

    class Options(Config):
        variety: float | None = Field(
            None,
            ge=0,
            le=1,
            description="How far to spread one item's picks over subjects and authors, 0 to 1.",
        )

    def precompute(self, items: ChangedItems) -> None:
        cluster, projection = items.writable("cluster", np.int32(0)), self.model.projection
        for item in items:
            if projection is None:
                cluster[item.photos] = np.arange(len(item.photos))
            elif (votes := item["votes"]).any():
                content = unit(projection.content(item.embeddings[votes]))
                cluster[item.photos[votes]] = clusters(content, item["typicality"][votes])

    def is_used(self, options: frozenset[str]) -> bool:
        return True

    def rerank(self, candidates: Candidates) -> None:
        variety = self.default if candidates.options.variety is None else candidates.options.variety
        groups, left = candidates.groups, candidates.open_scores
        starts = np.arange(0, left.size, left.shape[1])
        in_a_row, cost = groups.reshape(3, -1, 1), self.repeat_cost * variety * candidates.spread
        best = left.argmax(1) + starts
        cells, plain, scores = [best], [best], [left.take(best)]
        repeats = np.zeros(left.shape)
        for earlier in range(1, min(candidates.request.k, left.shape[1])):
            is_same = groups == in_a_row.take(best, axis=1)
            left[is_same[2]] = -np.inf
            repeats += is_same[0] + self.cluster_repeats * is_same[1]
            np.minimum(repeats, self.max_repeats, out=repeats)
            now = left - cost * min(earlier, self.rises_until) * repeats
            cells.append(best := now.argmax(1) + starts)
            plain.append(left.argmax(1) + starts)
            scores.append(now.take(best))
        candidates.cells = chosen = np.array(cells).T
        candidates.picks = {"photo": candidates.photos.take(chosen), "score": np.array(scores).T}
        candidates.is_pick = candidates.picks["score"] > -np.inf
        candidates.said_of_picks[self, 0] = chosen != np.array(plain).T


def clusters(content: FloatArray, typicality: FloatArray) -> IntArray:
    """Group an item's photos by what they show, with average linkage on a sample of them.

    All that are less typical than the average count as one cluster. They differ the most from the
    rest, so variety would otherwise seek out people and stray subjects.
    """
    from scipy.cluster.hierarchy import fcluster, linkage  # Slow to import, and no pick needs it.

    sample = content[:_CLUSTERED]
    if len(sample) == 1:
        return np.zeros(1, int)
    gaps = (1 - sample @ sample.T)[np.triu_indices(len(sample), 1)].clip(0)
    tree = linkage(gaps, "average")
    cut = max(tree[: 1 - _CLUSTERS, 2].max(initial=0), _ONE_CLUSTER * gaps.mean())
    cluster = fcluster(tree, cut, "distance")
    nearest = [(content[span] @ sample.T).argmax(1) for span in spans(len(content), BLOCK)]
    return np.where(typicality < 0, 0, cluster[np.concatenate(nearest)])
