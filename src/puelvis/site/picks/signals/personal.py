"""Blends the prior with the model's score for the user, as far as the user is known."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from puelvis.core.arrays import BoolArray, FloatArray, IntArray, spans
from puelvis.core.config import Config
from puelvis.geometry.projection import unit
from puelvis.site.picks.request import AS_IDS
from puelvis.site.picks.stage import Signal

if TYPE_CHECKING:
    from puelvis.site.picks.candidates import Candidates
    from puelvis.site.picks.index import Index
    from puelvis.site.picks.precompute import ChangedItems

_MAX_SHORTFALL = 8.0
_SHARPNESS = 8
_CELLS_AT_ONCE = 2**22
_CLEARLY = 1.0


class Personal(Signal):
    name = "personal"
    words = ("suits their taste",)
    default: float = 0.5
    suits_well: float = 2.0
    """In standard deviations of the model's score. Suiting even better gains little."""
    suits_well_per_doubling: float = 0.35
    """The best of few photos cannot stand out far, so that level rises with the item's size."""
    straight_from: float = 1.5
    """So far below that level, the cost of suiting badly stops getting steeper."""
    standardises_prior: bool = False
    """With it, the smallest differences within an item count as much as large ones."""

    class Options(Config):
        personal: float | None = Field(
            None,
            ge=0,
            le=1,
            description="From the visitor's order (0) to the model's score alone (1).",
        )
        liked: Annotated[list[str], AS_IDS] = Field(
            [],
            description="Catalogue photos that the user liked.",
            json_schema_extra={"max_items": 1000},
        )

    def precompute(self, items: ChangedItems) -> None:
        from puelvis.site.picks.signals.scoring import precompute_terms

        precompute_terms(items)

    def load(self, index: Index) -> bool:
        from puelvis.site.picks.signals.scoring import (
            Scoring,  # It imports torch, and --help must not.
        )

        model, policy = self.model, self.model.policy
        self._scoring = Scoring(model, index)
        rising = self.suits_well_per_doubling * np.log2(index.by_item.sizes + 1)
        self._suits_well = np.minimum(rising, self.suits_well)[:, None]
        if not (model.projection or policy.boosts or policy.half_life or model.learnt):
            self.default = 1  # Its prior is only a mean of the same scores.
        return True

    def is_used(self, options: frozenset[str]) -> bool:
        return True

    def score(self, candidates: Candidates) -> None:
        request, scoring, users = candidates.request, self._scoring, candidates.pairs.users
        personal = self.default if request.options.personal is None else request.options.personal
        counts, liked = scoring.counts(candidates), request.liked
        if personal:
            scores, evidence = scoring.scores(candidates, counts, liked)
        else:
            scores, evidence = np.zeros(counts.shape), np.zeros(len(users), int)
        if personal and len(liked) and not self.model.scorer.reads_history:
            embeddings = candidates.index.embeddings
            near = similarity_to(embeddings(liked), embeddings(candidates.photos))
            own, new = standardised(np.array([scores, near]), counts)
            scores = own * np.sqrt(evidence[:, None]) + new * np.sqrt(len(liked))
            evidence = evidence + len(liked)
        if not personal or len(liked) or request.given:
            candidates.is_personal = np.full(len(users), personal > 0)
        else:
            candidates.is_personal = scoring.knows.take(users)
        suits = self._blend(candidates, scores, evidence[:, None], counts, personal)
        candidates.say(self, suits & candidates.is_personal[:, None])

    def _blend(
        self,
        candidates: Candidates,
        scores: FloatArray,
        evidence: IntArray,
        counts: BoolArray,
        personal: float,
    ) -> BoolArray:
        """Set the score, and return the candidates for which taste is the strongest reason."""
        if personal == 1:
            candidates.score = np.where(evidence, scores, candidates.score)
            centred, spread = _centred(candidates.score, counts)
            candidates.spread = np.where(spread > 1e-8, spread, 1)
            return centred > _CLEARLY * spread
        centred, spread = _centred(np.array([candidates.score, scores]), counts)
        prior = centred[0] / spread[0] if self.standardises_prior else centred[0]
        suiting = centred[1] / spread[1]
        # Suiting badly costs much, and suiting even better gains little. So the model's score sorts
        # the list, while the prior decides among the photos at its top.
        bend = min(1.0, 2 * (1 - personal))
        level = self._suits_well.take(candidates.pairs.items, axis=0)
        short = np.minimum(bend * (level - suiting), _MAX_SHORTFALL)
        curved = np.minimum(short, self.straight_from)
        gain = level - (np.exp(curved) * (short - curved + 1) - 1) / bend - prior
        candidates.score = prior + gain * share(evidence, personal)
        return (gain > 0) & (suiting > _CLEARLY)


def share(photos: IntArray, personal: float) -> FloatArray:
    """Return the share of the model's score, for users known from so many photos.

    Its odds are those of `personal`, times n / (n + 1): one photo counts half as much as many.
    """
    return photos * personal / (photos + (1 - personal))


def standardised(values: FloatArray, counts: BoolArray) -> FloatArray:
    centred, spread = _centred(values, counts)
    return centred / spread


def similarity_to(liked: FloatArray, embeddings: FloatArray) -> FloatArray:
    """Stand in for a model that cannot read photos: a soft maximum over the `liked` ones."""
    peaks = np.zeros(embeddings.shape[:-1])
    for span in spans(len(liked), _CELLS_AT_ONCE // peaks.size):
        peaks += np.exp(_SHARPNESS * (unit(embeddings) @ unit(liked[span]).T)).sum(-1)
    return np.log(peaks)


def _centred(values: FloatArray, counts: BoolArray) -> tuple[FloatArray, FloatArray]:
    """Return the values less the mean of those that count in each list, and their spread."""
    shares = counts.astype(float)
    shares /= np.maximum(np.add.reduce(shares, axis=1, keepdims=True), 1.0)
    centred = values - np.vecdot(values, shares)[..., None]
    return centred, np.sqrt(np.vecdot(centred * shares, centred) + 1e-18)[..., None]
