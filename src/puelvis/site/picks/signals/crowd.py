"""Stands in for typicality in a model without embeddings: the mean score of some of its users."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from puelvis.site.picks.stage import Signal, within_item

if TYPE_CHECKING:
    import pandas as pd

    from puelvis.core.arrays import FloatArray
    from puelvis.site.picks.precompute import ChangedItems


class Crowd(Signal):
    name = "crowd"
    words = ("suits most users",)

    def precompute(self, items: ChangedItems) -> None:
        from puelvis.site.picks.index import Index

        index, scores = Index(self.model), items.writable("typicality", np.float32(0))
        scorer, strangers = index.batch_scorer, np.full(len(index.items), -1)
        for chunk in scorer.chunks(strangers, index.by_item.sizes):
            photos, real = index.by_item.padded(chunk)
            encoded = scorer.gather(index.rows[photos])
            scored = scorer.score(strangers[chunk], encoded, scorer.tensor(real))
            scores[photos[real]] = scored.numpy()[real]

    def per_photo(self, photos: pd.DataFrame) -> FloatArray:
        """Beside other signals, the scores need their scale."""
        scores, policy = photos["typicality"].to_numpy(float), self.model.policy
        is_alone = not (policy.boosts or policy.half_life or policy.signal or self.model.learnt)
        return scores if is_alone else within_item(photos, scores)
