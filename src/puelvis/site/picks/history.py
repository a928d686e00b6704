"""Prefers photos like those of the places that a visitor viewed, saved or booked."""

from functools import lru_cache, partial
from typing import Annotated

import numpy as np
from pydantic import Field

from puelvis.core.arrays import FloatArray, IntArray, unit
from puelvis.core.settings import Config
from puelvis.site.picks.index import Index
from puelvis.site.picks.request import AS_IDS, MAX_HISTORY, Candidates, Id, Request
from puelvis.site.picks.stage import Annotator, Reason, Signal

_LEAST_SUPPORT = 0.5
_LIKE_AN_ITEM = 4.0
"""The likeness to an item's main subject from which a pick is said to be like that item."""
_CACHED_ITEMS, _MAX_PHOTOS_PER_ITEM = 2**16, 512


class Visit(Config):
    """An item with a weight, such as 1 for a view and 3 for a booking."""

    item: Id
    weight: float = Field(1, ge=0, le=1e9)


class History(Signal, Annotator):
    """Prefers photos that show what the visitor viewed, saved, booked or liked."""

    name = "history"
    weight: float = 44.0
    liked_weight: float = 2.0
    """How many visits a liked photo counts as."""
    doubt: float = 3.0
    """A pseudo-count of visits, which shrinks the weight of a short history."""
    threshold: float = 1.5
    """The similarity from which a photo gains, in standard deviations, for a single visit."""
    by_support: bool = True
    """Whether an item stands for what its authors agree on, or for all its photos alike."""
    beside_query: float = 0.25
    """The factor on the weight during a search, which says more surely what they want."""

    class Options(Config):
        history: Annotated[list[str | Visit], AS_IDS] = Field(
            [], description="Items that the visitor viewed, saved or booked."
        )

    def load(self, index: Index) -> bool:
        self._subject = lru_cache(_CACHED_ITEMS)(partial(_item_subject, index, self.by_support))
        self._main_subject = lru_cache(_CACHED_ITEMS)(partial(_main_subject, index))
        return True

    def is_used(self, options: frozenset[str]) -> bool:
        return "history" in options or ("liked" in options and self.liked_weight > 0)

    def score(self, candidates: Candidates) -> None:
        request, subjects = candidates.request, candidates.index.subjects
        if request.options.personal == 0:
            return
        common, visits = request.cached(self, lambda: self._interest(request))
        if visits:
            shrinkage = (visits / (visits + self.doubt)) ** 2
            strength = float(self.weight * (common @ common) * shrinkage)
            strength *= self.beside_query if candidates.query else 1
            threshold = self.threshold / min(visits, self.doubt)
            subject = request.cached(subjects, lambda: subjects.expand(common))
            similarity = subjects.similarity(candidates.photos, candidates.content, subject)
            above = np.maximum(similarity - threshold, 0)
            candidates.score = candidates.score + above * (strength * candidates.spread)
            candidates.is_personal = np.ones(len(above), bool)

    def annotate(self, candidates: Candidates) -> None:
        """Name the saved item that each pick resembles most, other than the pick's own."""
        index, request = candidates.index, candidates.request
        saved = list(_saved_items(request))
        if not saved or request.options.personal == 0:
            return
        mains = request.cached("main subjects", lambda: np.array([*map(self._main_subject, saved)]))
        near = index.likeness.of(index.embeddings(candidates.picks["photo"])) @ mains.T
        near = np.where(candidates.pairs.items[:, None, None] == saved, -1, near)
        near = near.reshape(-1, len(saved))
        picks = np.flatnonzero(index.likeness.deviations(near.max(1)) > _LIKE_AN_ITEM)
        for pick, nearest in zip(picks.tolist(), near[picks].argmax(1).tolist(), strict=True):
            item = index.items[saved[nearest]]
            name = index.item_names.get(item)
            words = f"like {name}, which you saved" if name else "like a place that you saved"
            candidates.reasons.append((pick, Reason(words, {"code": "history", "item": item})))

    def _interest(self, request: Request) -> tuple[FloatArray, float]:
        """Return the mean subject of the history, and its effective number of visits."""
        index, saved = request.index, _saved_items(request)
        subjects, weights = [*map(self._subject, saved)], [*saved.values()]
        if self.liked_weight and len(liked := request.liked):
            subjects += [*index.subjects.of(index.content(liked))]
            weights += [self.liked_weight] * len(liked)
        if not weights:
            return np.empty(0), 0
        shares = np.array(weights) / sum(weights)
        common = shares.astype(np.float32) @ np.array(subjects)
        # However large its weight, one item is one piece of evidence.
        visits = min(float(1 / (shares @ shares)), sum(weights))
        return common, visits + max(self.liked_weight - 1, 0) * len(request.liked)


def _saved_items(request: Request) -> dict[int, float]:
    """Return the total weight of each known item in the history."""

    def weights() -> dict[int, float]:
        found: dict[int, float] = {}
        for visit in request.options.history[-MAX_HISTORY:]:
            item, weight = (visit, 1) if isinstance(visit, str) else (visit.item, visit.weight)
            if weight and (number := request.index.item_number(item)) >= 0:
                found[number] = found.get(number, 0) + weight
        return found

    return request.cached("history", weights)


def _item_subject(index: Index, by_support: bool, item: int) -> FloatArray:
    """Return the mean of an item's photos in `Subjects`."""
    photos, weights = _weighted_photos(index, item)
    subjects = index.subjects.of(index.content(photos))
    return unit(weights @ subjects if by_support else subjects.sum(0))


def _main_subject(index: Index, item: int) -> FloatArray:
    """Return that mean in `Likeness`, or zeros where the item's authors agree on nothing."""
    photos, weights = _weighted_photos(index, item)
    is_agreed = (index.column("support").take(photos) > _LEAST_SUPPORT).any()
    return unit(weights @ index.likeness.of(index.embeddings(photos))) * is_agreed


def _weighted_photos(index: Index, item: int) -> tuple[IntArray, FloatArray]:
    """Weigh an item's photos by who agrees with them, and let each author count once."""
    photos = index.only_shown(index.by_item[item])
    photos = photos[:: len(photos) // _MAX_PHOTOS_PER_ITEM + 1]
    _, author, counts = np.unique(index.author[photos], return_inverse=True, return_counts=True)
    weights = (index.column("support").take(photos) + 0.5) / counts[author]
    return photos, weights.astype(np.float32)
