"""Puts some photos last without hiding them: people, then a soft rule's, then flawed ones."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from puelvis.site.picks.rerankers.variety import MAX_COST
from puelvis.site.picks.stage import Reranker

if TYPE_CHECKING:
    from puelvis.site.picks.candidates import Candidates
    from puelvis.site.picks.index import Index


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
