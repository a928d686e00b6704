"""Gives some first picks to photos that might be better, each with its exact propensity."""

from __future__ import annotations

from hashlib import blake2b
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from puelvis.core.config import Config
from puelvis.site.picks.request import Id
from puelvis.site.picks.stage import Reranker

if TYPE_CHECKING:
    from puelvis.core.arrays import FloatArray
    from puelvis.site.picks.candidates import Candidates
    from puelvis.site.picks.index import Index


class Explore(Reranker):
    """The share that is explored goes by each photo's chance of beating the present cover."""

    name = "explore"
    words = ("shown to learn how it does",)
    speaks_alone = True
    uncertainty: float = 1.5
    """The standard deviation of a photo's true score, before any feedback."""
    uniform_share: float = 0.3
    """So much of the exploring is spread evenly, so that a log can judge any other choice."""

    class Options(Config):
        explore: float = Field(
            0, ge=0, le=1, description="The share of first picks that may be spent on learning."
        )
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
        # The first to finish a race of exponential times. A photo's luck goes by its own id, so a
        # visitor's cover stays when other photos come and go.
        with np.errstate(divide="ignore"):
            firsts = (-np.log(_luck(candidates)) / chances).argmin(1)
        candidates.say(self, candidates.put_first(firsts))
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


def _luck(candidates: Candidates) -> FloatArray:
    """Return a uniform number between 0 and 1 for each candidate."""
    if not (seed := candidates.options.seed):
        return np.random.default_rng().uniform(1e-300, 1, candidates.photos.shape)
    names = (repr((seed, user)).encode() for user in candidates.user_ids)
    visitors = np.frombuffer(b"".join(blake2b(n, digest_size=8).digest() for n in names), "<u8")
    bits = candidates.column("key") ^ visitors[:, None]
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):  # SplitMix64's mixer.
        bits = (bits ^ bits >> shift) * np.uint64(factor)
    return (((bits ^ bits >> 31) >> 12) + 0.5) / 2**52
