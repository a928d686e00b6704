"""Compares photos by what they show, and prefers those like the places that a visitor saved."""

from __future__ import annotations

from functools import lru_cache, partial
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from puelvis.core.arrays import FloatArray, Groups, IntArray, unit
from puelvis.core.config import Config
from puelvis.site.picks.request import AS_IDS, MAX_HISTORY, Candidates, Id, Request
from puelvis.site.picks.stage import Annotator, Reason, Signal

if TYPE_CHECKING:
    from puelvis.geometry.projection import Projection
    from puelvis.site.picks.index import Index

_SAMPLE_SIZE, _MAX_PHOTOS_FITTED, _MAX_AUTHORS_PER_ITEM = 4096, 16_384, 64
_EXPANSION_SAMPLE, _EXPANSION_SHARE = 2048, 0.04
_MIN_AXIS_WEIGHT = 0.15
"""The weight of an axis along which items do not differ, where the best axis has 1."""


class Subjects:
    """The content axes, weighted by how far different authors' photos of one item agree on them."""

    def __init__(self, index: Index, spreads: FloatArray) -> None:
        shown = index.shuffled
        self.sampled = shown[:_SAMPLE_SIZE]
        self.sample = index.content(self.sampled)
        """A stable sample of the catalogue, and its content."""
        photos = _one_photo_per_author(index, shown)
        agreement, axes = np.linalg.eigh(
            _agreement(unit(index.content(photos)), index.item[photos])
        )
        axes *= np.sqrt(agreement.clip(0) / max(agreement[-1], 1e-9) + _MIN_AXIS_WEIGHT)
        # Whitening is partly undone, since a kind of photo shows most in the wide directions.
        self.axes = (spreads[:, None] ** 0.25 * axes).astype(np.float32)
        self._subjects = self.of(self.sample[:_EXPANSION_SAMPLE])
        self._mean = self._subjects.mean(0)
        centred = self._subjects - self._mean
        self._covariance = centred.T @ centred / len(centred)
        self._sample_lengths = np.linalg.norm(self.sample @ self.axes, axis=1) + 1e-12
        self._lengths = np.zeros(len(index.item), np.float32)
        """Of each photo's content along the axes; 0 until it is first a candidate."""

    def of(self, content: FloatArray) -> FloatArray:
        """Map content to subjects, whose dot product is their similarity."""
        return unit(content @ self.axes)

    def expand(self, subject: FloatArray) -> FloatArray:
        """Add the catalogue's best matches to a subject, which steadies one of few examples."""
        count = max(int(_EXPANSION_SHARE * len(self._subjects)), 1)
        best = np.argpartition(self._subjects @ subject, -count)[-count:]
        return unit(subject) + unit(self._subjects[best].sum(0))

    def similarity(self, candidates: Candidates, subject: FloatArray) -> FloatArray:
        """Compare each candidate with a subject, in standard deviations of the catalogue."""
        lengths = self._lengths.take(candidates.photos)
        if not lengths.all():
            is_new = lengths == 0
            found = np.linalg.norm(candidates.content[is_new] @ self.axes, axis=1) + 1e-12
            lengths[is_new] = self._lengths[candidates.photos[is_new]] = found
        return self._standardise(candidates.content, lengths, subject)

    def sample_similarity(self, subject: FloatArray) -> FloatArray:
        """Do the same for the `sample`."""
        return self._standardise(self.sample, self._sample_lengths, subject)

    def scale(self, subject: FloatArray) -> FloatArray:
        """Scale a subject so that its similarities have a standard deviation of 1."""
        return subject / np.sqrt(max(subject @ self._covariance @ subject, 1e-12))

    def _standardise(
        self, content: FloatArray, lengths: FloatArray, subject: FloatArray
    ) -> FloatArray:
        subject = self.scale(subject)
        return content @ (self.axes @ subject) / lengths - self._mean @ subject


def _one_photo_per_author(index: Index, shown: IntArray) -> IntArray:
    """Choose one photo of each author of some items, since one visit's photos agree on anything."""
    reviews = index.item[shown] * len(index.users) + index.author[shown]
    photos = shown[np.sort(np.unique(reviews, return_index=True)[1])]
    items, firsts, item = np.unique(index.item[photos], return_index=True, return_inverse=True)
    by_item = Groups.by(firsts.argsort().argsort()[item], photos, len(items))
    return by_item.values[by_item.positions < _MAX_AUTHORS_PER_ITEM][:_MAX_PHOTOS_FITTED]


def _agreement(content: FloatArray, item: IntArray) -> FloatArray:
    """Return the covariance between different photos of one item. The photos come item by item."""
    starts = np.flatnonzero(np.diff(item, prepend=-1))
    sizes = np.diff(starts, append=len(item))
    sums, weights = np.add.reduceat(content, starts), 1 / np.maximum(sizes - 1, 1)
    own = (content * weights.repeat(sizes)[:, None]).T @ content
    return ((sums * weights[:, None]).T @ sums - own) / len(content)


_LIKENESS_AXES, _UNWHITENING = 32, 0.75
PAIRED_SAMPLE = 256
"""The number of photos whose pairs give the scale of `Likeness`."""


class Likeness:
    """Says how surely two photos show the same subject, such as a dish or a view.

    The unit is the standard deviation among unrelated photos of the site, so one line serves every
    encoder: under one that tells subjects apart poorly, few pairs reach it. Unlike `Subjects`, it
    learns nothing from the items, so it can judge whether one item's photos agree.
    """

    def __init__(self, projection: Projection, sample: FloatArray) -> None:
        """`sample` holds the embeddings of some photos of the site, in a random order."""
        self._weights = projection.spreads[:_LIKENESS_AXES] ** _UNWHITENING
        subjects = self.of(sample[:PAIRED_SAMPLE])
        cosines = (subjects @ subjects.T)[np.triu_indices(len(subjects), 1)]
        usual, deviation = lower_half(cosines) if len(cosines) else (0.0, 1.0)
        self._usual: float = usual
        # Where a site has few subjects, so many pairs share one that they swell the deviation.
        by_chance = len(self._weights) ** -0.5
        self._deviation = float(np.clip(deviation, by_chance / 2, by_chance))

    def of(self, embeddings: FloatArray) -> FloatArray:
        """Map embeddings to unit vectors, in the few wide directions where subjects differ."""
        return unit(embeddings[..., : len(self._weights)] * self._weights)

    def deviations(self, cosines: FloatArray) -> FloatArray:
        return (cosines - self._usual) / self._deviation


def logistic(values: FloatArray) -> FloatArray:
    return (1 + np.tanh(values / 2)) / 2


def lower_half(values: FloatArray) -> tuple[float, float]:
    """Return the median, and a standard deviation that no high values can swell."""
    low, median = np.quantile(values, [0.16, 0.5]).tolist()
    return median, median - low + 1e-9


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
            [],
            description="Items that the visitor viewed, saved or booked.",
            json_schema_extra={"max_items": 1000},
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
            above = np.maximum(subjects.similarity(candidates, subject) - threshold, 0)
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
