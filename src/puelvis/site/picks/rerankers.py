"""The rerankers, which change the order that the scores give."""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from puelvis.core.arrays import FloatArray, IntArray, spans
from puelvis.core.config import Config
from puelvis.geometry.projection import BLOCK, unit
from puelvis.site.picks.stage import Reranker

if TYPE_CHECKING:
    from puelvis.site.picks.candidates import Candidates
    from puelvis.site.picks.index import Index
    from puelvis.site.picks.precompute import ChangedItems


class Last(Reranker):
    name = "last"
    speaks_alone = True
    person_above: float = 0.4
    """The chance of being mainly a person from which a photo comes last."""
    match_above: float = 0.9
    """The same for a photo that matches the search, and so is more likely about something else."""

    def load(self, index: Index) -> bool:
        flaws = self.model.catalogue["flaw"]
        flaw, names = flaws.mask(flaws == "").factorize()
        is_person = (index.column("person") > self.person_above) & (not self.model.policy.people)
        kinds = ["mainly a person", "put last by a rule", *(f"flawed ({name})" for name in names)]
        self.words = [f"{kind}, but nothing better is left" for kind in kinds]
        self._kind = np.select(
            [flaw >= 0, index.column("demoted"), is_person], [flaw + 2, 1, 0], -1
        )
        tier = self._kind.clip(max=2) + 1
        # Only the tiers that occur count, so that scores fall no further than they must.
        self._tier = np.append(0, np.cumsum(np.bincount(tier)[1:] > 0)).astype(np.int8)[tier]
        self._is_doubtful = (self._kind == 0) & (index.column("person") <= self.match_above)
        return bool(tier.any())

    def rerank(self, candidates: Candidates) -> None:
        tier = self._tier.take(candidates.photos)
        if "match" in candidates.columns:
            is_spared = self._is_doubtful.take(candidates.photos) & (
                candidates.columns["match"] > 0.5
            )
            tier = tier * ~is_spared
        if np.count_nonzero(tier):
            scores = candidates.score
            reach = np.maximum.reduce(scores, 1) - np.minimum.reduce(scores, 1)
            # Below whatever variety can do to the photos above.
            candidates.score = scores - tier * (reach[:, None] + (MAX_COST + 1) * candidates.spread)
            candidates.is_last = tier > 0
            candidates.say(self, candidates.is_last & self._is_doubtful.take(candidates.photos))

    def always_says(self) -> list[np.ndarray]:
        return [(self._kind == n) & ~self._is_doubtful for n in range(len(self.words))]


class Pins(Reranker):
    """Moderation outranks a pin, and so do a request's `exclude` and `among`."""

    name = "pins"
    words = ("pinned by the site",)
    speaks_alone = True

    def load(self, index: Index) -> bool:
        return bool(index.column("pinned").any())

    def rerank(self, candidates: Candidates) -> None:
        pinned = candidates.column("pinned") * candidates.is_wanted
        if np.count_nonzero(pinned):
            is_latest = (pinned == pinned.max(1, keepdims=True)) & (pinned > 0)
            candidates.force(is_latest)
            top = candidates.open_scores.max(1, keepdims=True) + candidates.spread
            candidates.score = np.where(is_latest, top, candidates.score)
            candidates.say(self, is_latest)


class Fallback(Reranker):
    name = "fallback"
    words = ("shown because nothing else is left",)
    speaks_alone = True

    class Options(Config):
        fallback: bool = Field(
            False,
            description="Where no pick is left, return the best photo that moderation allows, "
            "the user's own included.",
        )

    def rerank(self, candidates: Candidates) -> None:
        is_blank = (candidates.open_scores.max(1) == -np.inf) & candidates.is_shown.any(1)
        is_chosen = np.zeros(candidates.photos.shape, bool)
        if is_blank.any():
            # The user's own photo is a smaller evil than one that the caller has ruled out.
            has_wanted = candidates.is_wanted.any(1, keepdims=True)
            pool = np.where(has_wanted, candidates.is_wanted, candidates.is_shown)
            best = np.where(pool, candidates.score, -np.inf).argmax(1)
            is_chosen[is_blank, best[is_blank]] = True
            candidates.force(is_chosen)
        candidates.say(self, is_chosen)


_CARDS_IN_VIEW = 60


class PageVariety(Reranker):
    """Each card pays for resembling the covers before it, so the first cards keep their best."""

    name = "page_variety"
    words = ("unlike the covers before it",)
    cost: float = 72.0
    """At a `page_variety` of 1: a photo's cost, for its mean similarity to the earlier covers."""
    first_cards: float = 2.0
    """After so many cards, a quarter of the cost applies."""
    repeats_above: float = 0.05
    """A usual cover that is less similar to each earlier one repeats nothing, and stays."""

    class Options(Config):
        page_variety: float = Field(
            0,
            ge=0,
            le=1,
            description="How far the covers of one user's pairs avoid each other, from 0 to 1.",
        )

    def rerank(self, candidates: Candidates) -> None:
        pairs, scores = candidates.pairs, np.where(candidates.contenders, candidates.score, -np.inf)
        subjects = candidates.index.subjects.of(candidates.content)
        costs = np.broadcast_to(candidates.spread, (len(scores), 1))[:, 0]
        costs = costs * (self.cost * candidates.options.page_variety**2)
        firsts = scores.argmax(1)
        for n, place in enumerate(pairs.places.tolist()):
            covers = candidates.request.page.setdefault((self, candidates.user_ids[n]), {})
            while covers and next(reversed(covers)) >= place:  # Left by an earlier try.
                covers.popitem()
            usual = firsts[n]
            if before := list(islice(reversed(covers.values()), _CARDS_IN_VIEW)):
                earlier = np.array(before)
                if (earlier @ subjects[n, usual]).max() > self.repeats_above:
                    alike = subjects[n] @ earlier.mean(0)
                    cost = costs[n] * (len(before) / (len(before) + self.first_cards)) ** 2
                    firsts[n] = (scores[n] - cost * alike).argmax()
            # Its usual cover counts too, or the page's common dish would soon come back.
            covers[place] = (subjects[n, firsts[n]] + subjects[n, usual]) / 2
        candidates.say(self, candidates.put_first(firsts))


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
