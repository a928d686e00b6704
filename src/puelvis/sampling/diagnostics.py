"""What a sampler does to the draws: in figures, or as a table of its negatives."""

from pathlib import Path

import numpy as np
import pandas as pd

from puelvis.core.arrays import IntArray, spans
from puelvis.core.settings import Protocol, Settings
from puelvis.data.dataset import Dataset
from puelvis.data.split import Train, make_split
from puelvis.io.files import atomic
from puelvis.sampling import fit_sampler
from puelvis.sampling.base import is_weighting
from puelvis.sampling.batchers import Batcher, PaperBatcher

_HISTORY_BANDS = {"0": 0, "1": 1, "2-4": 2, "5-9": 5, "10-up": 10}
_PROBED = 20_000


def history_band(lengths: IntArray) -> pd.Categorical:
    codes = np.searchsorted(list(_HISTORY_BANDS.values()), lengths, side="right") - 1
    return pd.Categorical.from_codes(codes, list(_HISTORY_BANDS))


def diagnose(dataset: Dataset, batcher: Batcher) -> dict[str, float]:
    """Return shares of an epoch: overall, and as `<name>_history_<band>`.

    rejected: of uniform proposals by other users, those that the sampler refuses.
    masked: of the slots, those left without a negative. A list, whose length varies, is one slot.
    own: of the negatives, the user's own photos. Only `published` has any.
    weight: the negatives' mean weight.
    on_taste: of the negatives, those that show the user's planted taste (synthetic cities only).
    """
    train, pools, rng = batcher.train, batcher.pools, np.random.default_rng(0)
    names = ("rejected", "masked", "own", "weight", "on_taste")
    counts = {name: np.zeros((2, len(train))) for name in names}
    probed = rng.permutation(len(train))[:_PROBED]
    for same_item in (True, False):
        _, by_others, admitted = pools.propose(probed, same_item, batcher.per_pool, rng)
        counts["rejected"][:, probed] += (by_others & ~admitted).sum(1), by_others.sum(1)

    truth = _planted_truth(dataset, train.dataset_photos)
    for draw in (draw for rank in range(batcher.world_size) for draw in batcher.epoch(0, rank)):
        real = draw.negatives >= 0
        filled = real.any(1) if batcher.listwise else real.mean(1)
        counts["masked"][:, draw.positives] = 1 - filled, np.ones(len(real))
        is_own = real & (train.user[draw.negatives] == train.user[draw.positives, None])
        weights = pools.weigh(draw.positives, draw.negatives)
        counts["own"][:, draw.positives] = is_own.sum(1), real.sum(1)
        counts["weight"][:, draw.positives] = weights.sum(1), real.sum(1)
        if truth is not None:
            shown, tastes = truth[draw.negatives, :1], truth[draw.positives, None, 1:]
            on_taste = (shown == tastes).any(2) * weights
            counts["on_taste"][:, draw.positives] = on_taste.sum(1), weights.sum(1)

    bands = history_band(train.by_user.sizes[train.user])
    among = {"": np.ones(len(train), dtype=bool)}
    among |= {f"_history_{band}": bands == band for band in bands.categories}
    return {
        name + suffix: float(hits[chosen].sum() / total[chosen].sum())
        for name, (hits, total) in counts.items()
        for suffix, chosen in among.items()
        if total[chosen].any()
    }


def _planted_truth(dataset: Dataset, photos: IntArray) -> IntArray | None:
    """Return each photo's subject and its author's two tastes, shape (photos, 3)."""
    path = dataset.folder / "truth.parquet"
    if not (dataset.synthetic and path.exists()):
        return None
    truth = pd.read_parquet(path).set_index("photo").reindex(dataset.photo_ids[photos])
    return truth[["subject", "taste", "second_taste"]].to_numpy()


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
        negatives, photo_ids = batcher.negatives(), dataset.photo_ids[train.dataset_photos]
        for span in spans(len(train), 50_000):
            positive, slot = np.nonzero(negatives[span] >= 0)
            rows = dataset.triads(train.dataset_photos[span][positive])
            rows["negative"] = photo_ids[negatives[span][positive, slot]]
            if is_weighting(type(sampler)):
                weights = batcher.pools.weigh(train.photos[span], negatives[span])
                rows["weight"] = weights[positive, slot]
            rows.to_csv(file, index=False, header=span.start == 0, lineterminator="\n")
    counts = {"positives": len(train), "negatives": int((negatives >= 0).sum())}
    return {**counts, **diagnose(dataset, batcher)}
