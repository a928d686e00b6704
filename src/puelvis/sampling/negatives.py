"""Writes a sampler's negatives as a table, for any other model to train on."""

from pathlib import Path

import numpy as np

from puelvis.core.arrays import spans
from puelvis.core.settings import Protocol, Settings
from puelvis.data.dataset import Dataset
from puelvis.data.split import Train, make_split
from puelvis.io.files import atomic
from puelvis.sampling import fit_sampler
from puelvis.sampling.base import is_weighting
from puelvis.sampling.batchers import PaperBatcher
from puelvis.sampling.diagnostics import diagnose


def export_negatives(
    dataset: Dataset, settings: Settings, protocol: Protocol, out: Path
) -> dict[str, float]:
    """Write the negatives that paper batching trains on in refit, and return the diagnostics.

    A sampler that weights them adds a column.
    """
    train = Train.of(dataset, make_split(dataset, protocol).refit.train)
    with atomic(out) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        sampler = fit_sampler(settings, train)
        batcher = PaperBatcher(train, sampler, settings)
        negatives = batcher.negatives()
        for span in spans(len(train), 50_000):
            positive, slot = np.nonzero(negatives[span] >= 0)
            rows = dataset.triads(train.dataset_photos[span][positive])
            rows["negative"] = dataset.photo_ids[
                train.dataset_photos[negatives[span][positive, slot]]
            ]
            if is_weighting(type(sampler)):
                weights = batcher.pools.weigh(train.photos[span], negatives[span])
                rows["weight"] = weights[positive, slot]
            rows.to_csv(file, index=False, header=span.start == 0, lineterminator="\n")
    counts = {"positives": len(train), "negatives": int((negatives >= 0).sum())}
    return {**counts, **diagnose(dataset, batcher)}
