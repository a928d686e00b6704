"""Goes once the picks call `FittedScorer.score_lists`."""

from typing import Any, NamedTuple

import numpy as np

from puelvis.models.fitted import FittedScorer


class ItemPhotos(NamedTuple):
    encoded: Any
    terms: Any


class QuickScorer:
    def __init__(self, scorer: Any) -> None:
        self._scorer = FittedScorer.of(scorer)

    def terms(self, encoded: Any) -> Any:
        return np.empty((len(encoded), 0), np.float32)

    def profile(self, *user: Any) -> Any:
        return user

    def score(self, profile: Any, items: Any) -> Any:
        return self._scorer.score_lists(*profile, [item.encoded for item in items])


quick_scorer = QuickScorer
