"""Prefers photos of what an item is known for, which is what its authors agree on."""

import numpy as np
import pandas as pd
from pydantic import Field

from puelvis.core.arrays import BoolArray, FloatArray, IntArray, logistic, spans, unit
from puelvis.core.settings import Config
from puelvis.data.triads import is_placeholder
from puelvis.geometry.projection import BLOCK
from puelvis.site.picks.attributes import REWEIGHTED
from puelvis.site.picks.index import Index, Likeness
from puelvis.site.picks.request import Candidates, Share
from puelvis.site.picks.stage import ChangedItems, Reason, Signal, within_item

DEFAULT_TYPICAL = 0.5
_MAX_FACTOR = 4
"""At a `typical` of 1, the signal has this many times its usual weight."""

_MAX_VOTERS, _MAX_VOTERS_PER_AUTHOR = 1024, 10
_PHOTOS_OF_AUTHOR, _LUCK = (1, 3, 10), (0, 0.22, 1.0)
"""The best of an author's many photos is alike by chance, so this much likeness is subtracted."""
_HALF_A_VOTE, _VOTE_WIDTH = 2.0, 0.4
"""The likeness at which an author's vote for a photo is a half, and how gradually it rises."""
_SURELY_THE_SAME = 2.5
"""The likeness from which an author is counted in "7 of 9 customers"."""
_MINOR_SUPPORT, _MAIN_SUPPORT = 0.2, 0.6
"""A photo's gain rises between these shares of the most support that its item's photos have."""
_CLAIMED_SUPPORT, _CLAIMED_AUTHORS, _CLAIMED_SHARE = 0.7, 3, 0.4
"""A reason needs this share of that support, and this number and share of the item's authors."""

_BACKGROUND_SIZE = 512
"""The size of the sample of other items' photos that each item is compared with."""
_AGREEING_AUTHORS = 10
_NEAREST_ELSEWHERE, _ELSEWHERE_WEIGHT = 10, 0.75
_BREAKS_TIES = 0.01


class Typicality(Signal):
    """Prefers the subject that the most authors photographed.

    Where appeal is known, all photos of that subject gain alike, so that the most attractive one
    wins. Elsewhere the photo wins that agrees best with the other authors' photos.
    """

    name = "typicality"
    known_for_weight: float = 2.5
    """What a photo of that subject gains, in standard deviations of appeal."""
    full_from_authors: int = 12
    """The weight of agreement rises from 0 with two authors to full with this many."""
    beside_appeal: float = 0.0
    """The factor on that weight where appeal is known."""
    beside_appeal_from_authors: int = 30
    """With fewer authors, that factor shrinks in proportion."""

    class Options(Config):
        typical: Share | None = Field(
            None, description="From the most attractive photo (0) to what it is known for (1)."
        )

    def precompute(self, items: ChangedItems) -> None:
        projection = self.model.projection
        typicality = items.writable("typicality", np.float32(0))
        support = items.writable("support", np.float32(0))
        witnesses = items.writable("witnesses", np.int32(0))
        is_voter = items["votes"] & (self.model.catalogue["flaw"] == "").to_numpy()
        background = np.flatnonzero(is_voter)
        background = background[np.argsort(items["key"][background])[:_BACKGROUND_SIZE]]
        sample = self.model.embeddings[items["row"][background]]
        likeness, common = Likeness(projection, sample), unit(projection.content(sample))
        their_items = items.by_item.owners[background]
        for item in items:
            embeddings, voters = item.embeddings, np.flatnonzero(is_voter[item.photos])
            photos = item["author"], item["duplicates"], voters
            support[item.photos], witnesses[item.photos] = votes(likeness, embeddings, *photos)
            elsewhere = common[their_items != item.number]
            found = agreement(unit(projection.content(embeddings)), *photos, elsewhere)
            shown = found[item["votes"]] if item["votes"].any() else found
            typicality[item.photos] = ((found - shown.mean()) / (shown.std() + 1e-6)).clip(-99, 99)

    def per_photo(self, photos: pd.DataFrame) -> FloatArray:
        values, authors = photos["typicality"].to_numpy(float), _authors_of_item(photos)
        if self.full_from_authors > 2:
            values = values * ((authors - 2) / (self.full_from_authors - 2)).clip(_BREAKS_TIES, 1)
        left = self.beside_appeal * np.minimum(authors.clip(1) / self.beside_appeal_from_authors, 1)
        beside_appeal = values * left + self.known_for_weight * self._known_for(photos)
        self._values = np.where(photos["appeal"].notna(), beside_appeal, values)
        self._authors = authors
        return self._values

    def per_request(self, candidates: Candidates) -> FloatArray:
        """Turn the dial. In the middle it leaves the weight as it is, or as feedback has set it."""
        learnt = self.model.learnt
        usual = learnt["signals"][REWEIGHTED.index(self.name)] if learnt else 1
        factors = 0, usual, max(usual, 1) * _MAX_FACTOR
        factor = np.interp(candidates.options.typical, (0, DEFAULT_TYPICAL, 1), factors)
        return self._values.take(candidates.photos) * (factor - usual)

    def stands_out(self, photos: pd.DataFrame, values: FloatArray) -> BoolArray:
        """All photos of the main subject get the count of the most central one."""
        most, central = self._most_support(photos)
        self._witnesses = photos["witnesses"].to_numpy()[central]
        is_known = self._witnesses >= np.maximum(_CLAIMED_AUTHORS, _CLAIMED_SHARE * self._authors)
        return is_known & (photos["support"].to_numpy() >= _CLAIMED_SUPPORT * most)

    def _known_for(self, photos: pd.DataFrame) -> FloatArray:
        """Return 1 for the photos of each item's main subject, and down to 0 for other subjects."""
        most = self._most_support(photos)[0]
        gain = np.interp(photos["support"] / most, (_MINOR_SUPPORT, _MAIN_SUPPORT), (0, 1))
        # An item is known for nothing until more than one other author agrees with a photo.
        return gain * (most - 1).clip(0, 1)

    def _most_support(self, photos: pd.DataFrame) -> tuple[FloatArray, IntArray]:
        """Return for each photo the most support among its item's, and the photo that has it.

        No item is known for its adverts, nor for its guests unless the site shows people.
        """
        is_person = (photos["person"] > 0.5) & (not self.model.policy.people)
        is_subject = photos["votes"] & ~is_person & ~(photos["text"] > 0.5)
        support, item = np.where(is_subject, photos["support"], 0), photos["item_number"].to_numpy()
        most = np.maximum.reduceat(support, np.flatnonzero(np.diff(item, prepend=-1)))[item]
        best = np.flatnonzero(support == most)
        return most.clip(1e-6), best[np.searchsorted(item[best], item)]

    def reason(self, photo: int) -> Reason:
        count, of = int(self._witnesses[photo]), int(self._authors[photo])
        if is_placeholder(self.model.catalogue["author"].iat[photo]):
            words = f"{count:,} of its {of:,} photos show this"
        else:
            words = f"{count:,} of {of:,} customers photographed this"
        return Reason(words, {"code": "known_for", "authors": count, "of": of})


def votes(
    likeness: Likeness,
    embeddings: FloatArray,
    author: IntArray,
    duplicates: IntArray,
    voters: IntArray,
) -> tuple[FloatArray, IntArray]:
    """Let each of an item's authors vote once for each photo, by their own photo most like it.

    Returns each photo's support, which is the sum of the other authors' soft votes, and its
    witnesses: the authors who surely photographed its subject, its own included.
    """
    # Near-duplicates are one voter. Among hundreds of one author's photos, some match by chance.
    voters = voters[np.sort(np.unique(duplicates[voters], return_index=True)[1])][:_MAX_VOTERS]
    voters = voters[np.argsort(author[voters], kind="stable")]
    rank = np.arange(len(voters)) - np.searchsorted(author[voters], author[voters])
    voters = voters[rank < _MAX_VOTERS_PER_AUTHOR]
    authors, firsts = np.unique(author[voters], return_index=True)
    _, number, counts = np.unique(author, return_inverse=True, return_counts=True)
    luck = np.interp(counts, _PHOTOS_OF_AUTHOR, _LUCK)[number]
    subjects = likeness.of(embeddings)
    support, witnesses = np.zeros(len(author)), np.ones(len(author), int)
    for span in spans(len(author), BLOCK) if len(authors) > 1 else ():
        near = likeness.deviations(subjects[span] @ subjects[voters].T)
        near[duplicates[span, None] == duplicates[voters]] = -np.inf
        nearest = np.maximum.reduceat(near, firsts, axis=1)
        nearest -= luck[voters[firsts]] + luck[span, None]
        nearest[author[span, None] == authors] = -np.inf
        support[span] = logistic((nearest - _HALF_A_VOTE) / _VOTE_WIDTH).sum(1)
        witnesses[span] += (nearest > _SURELY_THE_SAME).sum(1)
    return support, witnesses


def _authors_of_item(photos: pd.DataFrame) -> IntArray:
    item, (author, names) = photos["item_number"].to_numpy(), photos["author"].factorize()
    reviews = np.sort((item * len(names) + author)[photos["votes"].to_numpy()])
    reviews = reviews[np.diff(reviews, prepend=-1) > 0]  # np.unique takes ten times as long.
    return np.bincount(reviews // len(names), minlength=item.max() + 1)[item]


def agreement(
    content: FloatArray,
    author: IntArray,
    duplicates: IntArray,
    voters: IntArray,
    elsewhere: FloatArray,
) -> FloatArray:
    """Return each photo's mean similarity to the nearest photos of the most agreeing other authors.

    Similarity to the photos from `elsewhere` is subtracted, since every item has people and sky.
    Time and memory grow with the number of photos, and not with its square.
    """
    voters = voters[:_MAX_VOTERS]
    voters = voters[np.argsort(author[voters], kind="stable")]
    authors, firsts = np.unique(author[voters], return_index=True)
    found = np.zeros(len(content))
    for span in spans(len(found), BLOCK):
        if len(authors):
            near = content[span] @ content[voters].T
            near[duplicates[span, None] == duplicates[voters]] = 0  # A copy is no second opinion.
            nearest = np.maximum.reduceat(near, firsts, axis=1)
            if len(authors) > 1:  # A lone author's photos can only agree with each other.
                nearest[author[span, None] == authors] = -1
            found[span] = _mean_of_top(nearest, max(min(_AGREEING_AUTHORS, len(authors) - 1), 1))
        if len(elsewhere):
            common = _mean_of_top(content[span] @ elsewhere.T, _NEAREST_ELSEWHERE)
            found[span] -= _ELSEWHERE_WEIGHT * common
    return found


def _mean_of_top(values: FloatArray, count: int) -> FloatArray:
    count = min(count, values.shape[1])
    values.partition(-count, axis=1)
    return values[:, -count:].sum(1) / count


class Crowd(Signal):
    """The prior of a model from release 0.1: the mean score of a sample of users."""

    name = "crowd"

    def precompute(self, items: ChangedItems) -> None:
        index, scores = Index(self.model), items.writable("typicality", np.float32(0))
        scorer, strangers = index.batch_scorer, np.full(len(index.items), -1)
        for chunk in scorer.chunks(strangers, index.by_item.sizes):
            photos, real = index.by_item.padded(chunk)
            encoded = scorer.gather(index.rows[photos])
            scored = scorer.score(strangers[chunk], encoded, real)
            scores[photos[real]] = scored[real]

    def per_photo(self, photos: pd.DataFrame) -> FloatArray:
        """Beside other signals, the scores are standardised."""
        scores, policy = photos["typicality"].to_numpy(float), self.model.policy
        is_alone = not (policy.boosts or policy.half_life or policy.signal or self.model.learnt)
        return scores if is_alone else within_item(photos, scores)
