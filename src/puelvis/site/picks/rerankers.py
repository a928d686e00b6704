"""The rerankers, which change the order that the scores give."""

from hashlib import blake2b
from itertools import islice

import numpy as np
from pydantic import Field

from puelvis.core.arrays import BoolArray, FloatArray, IntArray, spans, unit
from puelvis.core.settings import Config
from puelvis.geometry.projection import BLOCK
from puelvis.site.picks.index import Index
from puelvis.site.picks.request import Candidates, Id, Share
from puelvis.site.picks.stage import ChangedItems, Reason, Reranker

_LAST_KINDS = (
    "much smaller than its item's other photos",
    "mainly a person",
    "an advert, a menu or other text",
    "of a kind that a soft rule names",
    "flawed",
)
_KIND_OF = {"person": 2, "text": 3}
"""A photo's kind is 0, or its position in `_LAST_KINDS` counted from 1. Later kinds are worse."""


class Last(Reranker):
    """Moves unsuitable photos to the end of their list, in a tier for each kind."""

    name = "last"
    small_below: float = 0.6
    """A photo is small below this share of its item's median side."""
    large_enough: int = 720
    """A photo whose mean side has this many pixels is never small."""
    person_above: float = 0.5
    """The chance of being mainly a person from which a photo comes last."""
    text_above: float = 0.5
    """The same for adverts, menus, receipts and photos with text over them."""
    obeys_query: bool = True
    """Whether people, or text, keep their place where they match a query that asks for them."""
    match_above: float = 0.0
    """Under any query, a match is not taken for a person up to this chance."""

    def load(self, index: Index) -> bool:
        person = index.column("person")
        marks = [
            self._is_small(index),
            (person > self.person_above) & (not self.model.policy.people),
            index.column("text") > self.text_above,
            index.column("demoted"),
            (self.model.catalogue["flaw"] != "").to_numpy(),
        ]
        self.kind = np.zeros(len(person), np.int8)
        for kind, is_of_kind in enumerate(marks, 1):
            self.kind[is_of_kind] = kind
        # Only the kinds that occur get a tier, so that scores fall no further than they must.
        tiers = np.append(0, np.cumsum(np.bincount(self.kind)[1:] > 0))
        self._tier = tiers.astype(np.int8)[self.kind]
        self._is_doubtful = (self.kind == _KIND_OF["person"]) & (person <= self.match_above)
        return bool(self.kind.any())

    def _is_small(self, index: Index) -> BoolArray:
        side = np.sqrt(index.column("width") * index.column("height").astype(float))
        counted = index.only_shown(np.flatnonzero(side))
        # Of two middle photos, the larger one is the median.
        ordered = counted[np.lexsort((side[counted], index.item[counted]))]
        sizes = np.bincount(index.item[counted], minlength=len(index.items))
        median = np.append(side[ordered], 0)[sizes.cumsum() - (sizes + 1) // 2]
        least = (self.small_below * median[index.item]).clip(0, self.large_enough)
        return (side > 0) & (side < least)

    def cause(self, photo: int) -> str | None:
        return _LAST_KINDS[self.kind[photo] - 1] if self.kind[photo] else None

    def rerank(self, candidates: Candidates) -> None:
        tier = self._tier.take(candidates.photos)
        if candidates.query and np.count_nonzero(tier):
            is_spared = self._is_doubtful.take(candidates.photos)
            for name in candidates.query.asks_for if self.obeys_query else ():
                is_spared |= self.kind.take(candidates.photos) == _KIND_OF[name]
            tier = tier * ~(is_spared & candidates.is_match)
        if np.count_nonzero(tier):
            scores = candidates.score
            reach = np.maximum.reduce(scores, 1) - np.minimum.reduce(scores, 1)
            # Below whatever variety can do to the photos above.
            candidates.score = scores - tier * (reach[:, None] + (MAX_COST + 1) * candidates.spread)
            candidates.is_last = tier > 0


_PINNED = Reason("chosen by the site", {"code": "pinned"})


class Pins(Reranker):
    """Puts a pinned photo first, unless moderation, `exclude` or `among` has ruled it out."""

    name = "pins"

    def load(self, index: Index) -> bool:
        return bool(index.column("pinned").any())

    def rerank(self, candidates: Candidates) -> None:
        pinned = candidates.column("pinned") * candidates.is_wanted
        if np.count_nonzero(pinned):
            is_latest = (pinned == pinned.max(1, keepdims=True)) & (pinned > 0)
            candidates.force(is_latest)
            top = candidates.open_scores.max(1, keepdims=True) + candidates.spread
            candidates.score = np.where(is_latest, top, candidates.score)
            candidates.claims.append((_PINNED, is_latest))


class Fallback(Reranker):
    """Fills a card that would be blank."""

    name = "fallback"

    class Options(Config):
        fallback: bool = Field(
            False,
            description="Where no pick is left, return the best photo that moderation allows, "
            "the user's own included.",
        )

    def rerank(self, candidates: Candidates) -> None:
        is_blank = (candidates.open_scores.max(1) == -np.inf) & candidates.is_shown.any(1)
        if is_blank.any():
            # Rather the user's own photo than one that the caller has excluded.
            has_wanted = candidates.is_wanted.any(1, keepdims=True)
            pool = np.where(has_wanted, candidates.is_wanted, candidates.is_shown)
            best = np.where(pool, candidates.score, -np.inf).argmax(1)
            is_chosen = np.zeros(candidates.photos.shape, bool)
            is_chosen[is_blank, best[is_blank]] = True
            candidates.force(is_chosen)


_CARDS_IN_VIEW = 60


class PageVariety(Reranker):
    """Penalises a cover for resembling the covers before it, so the first cards keep their best."""

    name = "page_variety"
    cost: float = 72.0
    """The penalty for each unit of mean similarity to earlier covers, at a `page_variety` of 1."""
    first_cards: float = 2.0
    """After this many cards, a quarter of the cost applies."""
    repeats_above: float = 0.05
    """The usual cover stays if its similarity to every earlier cover is below this."""

    class Options(Config):
        page_variety: Share = Field(0, description="How far a user's covers differ, 0 to 1.")

    def rerank(self, candidates: Candidates) -> None:
        pairs, scores = candidates.pairs, np.where(candidates.contenders, candidates.score, -np.inf)
        subjects = candidates.index.subjects.of(candidates.content)
        costs = np.broadcast_to(candidates.spread, (len(scores), 1))[:, 0]
        costs = costs * (self.cost * candidates.options.page_variety**2)
        firsts = scores.argmax(1)
        for n, position in enumerate(pairs.positions.tolist()):
            covers = candidates.request.page.setdefault((self, candidates.user_ids[n]), {})
            while covers and next(reversed(covers)) >= position:  # Left by a rejected pass.
                covers.popitem()
            usual = firsts[n]
            if before := list(islice(reversed(covers.values()), _CARDS_IN_VIEW)):
                earlier = np.array(before)
                if (earlier @ subjects[n, usual]).max() > self.repeats_above:
                    alike = subjects[n] @ earlier.mean(0)
                    cost = costs[n] * (len(before) / (len(before) + self.first_cards)) ** 2
                    firsts[n] = (scores[n] - cost * alike).argmax()
            # Its usual cover counts too, or the page's common dish would soon come back.
            covers[position] = (subjects[n, firsts[n]] + subjects[n, usual]) / 2
        candidates.put_first(firsts)


class Explore(Reranker):
    """Gives some first picks to other photos, by their chance of being better than the cover."""

    name = "explore"
    uncertainty: float = 1.5
    """The standard deviation of a photo's true score, before any feedback."""
    uniform_share: float = 0.3
    """The share of exploring that is uniform, so that a log can evaluate any other policy."""

    class Options(Config):
        explore: Share = Field(0, description="The share of first picks to spend on learning.")
        seed: Id = Field(
            "", max_length=200, description="The same seed, user and item give the same draw."
        )

    def load(self, index: Index) -> bool:
        catalogue = self.model.catalogue
        learnt = catalogue.get("uncertainty", np.nan)
        spreads = np.broadcast_to(np.asarray(learnt, np.float32), len(catalogue))
        self._variances = np.nan_to_num(spreads, nan=self.uncertainty) ** 2
        return True

    def is_used(self, options: frozenset[str]) -> bool:
        return "explore" in options

    def rerank(self, candidates: Candidates) -> None:
        chances = self.chances(candidates)
        # Sampling by exponential clocks. A photo's draw is a hash of its own id, so a visitor's
        # cover stays when other photos come and go.
        with np.errstate(divide="ignore"):
            firsts = (-np.log(_uniform_draws(candidates)) / chances).argmin(1)
        candidates.put_first(firsts)
        candidates.columns["propensity"] = chances

    def chances(self, candidates: Candidates) -> FloatArray:
        is_open = candidates.contenders
        best = np.arange(len(is_open)), candidates.open_scores.argmax(1)
        variances = self._variances.take(candidates.photos)
        behind = (candidates.score[best][:, None] - candidates.score) / candidates.spread
        behind /= np.sqrt(variances + variances[best][:, None] + 1e-9)
        is_better = is_open / (1 + np.exp((1.7 * behind).clip(0, 50)))  # Nearly the normal's tail.
        explored = (1 - self.uniform_share) * is_better / is_better.sum(1, keepdims=True)
        explored += self.uniform_share * is_open / is_open.sum(1, keepdims=True)
        chances = candidates.options.explore * explored
        chances[best] = 0
        chances[best] = 1 - chances.sum(1)
        return chances


def _uniform_draws(candidates: Candidates) -> FloatArray:
    """Return a uniform number between 0 and 1 for each candidate."""
    if not (seed := candidates.options.seed):
        return np.random.default_rng().uniform(1e-300, 1, candidates.photos.shape)
    names = (repr((seed, user)).encode() for user in candidates.user_ids)
    visitors = np.frombuffer(b"".join(blake2b(n, digest_size=8).digest() for n in names), "<u8")
    bits = candidates.column("key") ^ visitors[:, None]
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):  # SplitMix64's mixer.
        bits = (bits ^ bits >> shift) * np.uint64(factor)
    return (((bits ^ bits >> 31) >> 12) + 0.5) / 2**52


MAX_COST = 64
"""The most that variety takes from a photo's score, in standard deviations."""
_MAX_CLUSTERS, _CLUSTER_SAMPLE = 16, 256
_MIN_CUT = 0.6
"""Clusters are always joined within this share of the item's mean distance."""


class Variety(Reranker):
    """Takes the picks greedily, with a penalty for repeating an author or a cluster."""

    name = "variety"
    default: float = 0.5
    repeat_cost: float = 2 / 3
    """The penalty for one repeat at a variety of 1, times the number of earlier picks."""
    cluster_repeats: int = 2
    """How many repeats a repeated cluster counts as. A repeated author counts as one."""
    rises_until: int = 8
    """The number of earlier picks from which the penalty stops rising."""
    max_repeats: int = 12

    class Options(Config):
        variety: Share | None = Field(
            None, description="How far to spread an item's picks over subjects and authors, 0 to 1."
        )

    def precompute(self, items: ChangedItems) -> None:
        cluster, projection = items.writable("cluster", np.int32(0)), self.model.projection
        for item in items:
            if (votes := item["votes"]).any():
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
        cells, scores = [best], [left.take(best)]
        repeats = np.zeros(left.shape)
        for earlier in range(1, min(candidates.request.k, left.shape[1])):
            is_same = groups == in_a_row.take(best, axis=1)
            left[is_same[2]] = -np.inf
            repeats += is_same[0] + self.cluster_repeats * is_same[1]
            np.minimum(repeats, self.max_repeats, out=repeats)
            now = left - cost * min(earlier, self.rises_until) * repeats
            cells.append(best := now.argmax(1) + starts)
            scores.append(now.take(best))
        candidates.cells = chosen = np.array(cells).T
        candidates.picks = {"photo": candidates.photos.take(chosen), "score": np.array(scores).T}
        candidates.is_pick = candidates.picks["score"] > -np.inf


def clusters(content: FloatArray, typicality: FloatArray) -> IntArray:
    """Group an item's photos by what they show, with average linkage on a sample of them.

    All that are less typical than the average count as one cluster. They differ the most from the
    rest, so variety would otherwise seek out people and stray subjects.
    """
    from scipy.cluster.hierarchy import fcluster, linkage  # Slow to import, and no pick needs it.

    sample = content[:_CLUSTER_SAMPLE]
    if len(sample) == 1:
        return np.zeros(1, int)
    gaps = (1 - sample @ sample.T)[np.triu_indices(len(sample), 1)].clip(0)
    tree = linkage(gaps, "average")
    cut = max(tree[: 1 - _MAX_CLUSTERS, 2].max(initial=0), _MIN_CUT * gaps.mean())
    cluster = fcluster(tree, cut, "distance")
    nearest = [(content[span] @ sample.T).argmax(1) for span in spans(len(content), BLOCK)]
    return np.where(typicality < 0, 0, cluster[np.concatenate(nearest)])
