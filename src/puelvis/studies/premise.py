"""Measures whether a sampler keeps the photos that a person likes out of their negatives."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from puelvis.core.arrays import FloatArray, spans
from puelvis.core.errors import InputError
from puelvis.core.settings import Settings
from puelvis.data.dataset import Dataset
from puelvis.data.features import CHUNK
from puelvis.data.split import Train
from puelvis.evaluation import paired
from puelvis.sampling import sampler_class
from puelvis.sampling.base import DrawingSampler
from puelvis.sampling.pools import Pools
from puelvis.studies.ratings import Simulation, can_upload, simulate
from puelvis.training.resolve import resolve


def measure_premise(
    dataset: Dataset,
    ratings: pd.DataFrame,
    samplers: Mapping[str, Settings],
    uploads: Sequence[int],
    seed: int,
) -> pd.DataFrame:
    """Return a row for each sampler and number of uploads, as `check_samplers` describes it."""
    rng = np.random.default_rng(seed)
    first_length = rng.permutation(ratings["person"].max() + 1)
    judged: dict[str, list[pd.DataFrame]] = {name: [] for name in samplers}
    # As on a real site, a sampler is fitted to short and long histories at once. The lengths go
    # round, so that each person has each of them once.
    for turn in range(len(uploads)):
        lengths = np.take(uploads, first_length + turn, mode="wrap")
        if not can_upload(ratings, lengths).any():
            continue
        site = simulate(dataset, ratings, lengths, rng)
        for name, asked in samplers.items():
            judged[name].append(site.unlabelled.assign(kept=_kept(site, asked)))
    if not any(judged.values()):
        raise InputError(
            f"Nobody has more than {min(uploads)} favourites and a photo that is none. Ask for "
            "fewer uploads, or another share of favourites."
        )
    return pd.DataFrame(
        {"sampler": name, "uploads": length} | _shares(pairs)
        for name, turns in judged.items()
        for length, pairs in pd.concat(turns).groupby("uploads")
    )


def _kept(site: Simulation, asked: Settings) -> FloatArray:
    """Return how much each unlabelled pair counts as a negative, from 0 to 1."""
    sampler = sampler_class(asked.sampler)(resolve(asked, site.dataset))
    if isinstance(sampler, DrawingSampler):
        raise InputError(f"The sampler {asked.sampler} draws its negatives, and judges no photo.")
    train = Train.of(site.dataset, np.arange(len(site.dataset)))
    sampler.fit(train)
    pools = Pools(train, sampler)
    users, photos = (site.unlabelled[name].to_numpy(copy=True) for name in ("user", "row"))
    an_upload = train.by_user.values[train.by_user.offsets[users]]
    kept = np.empty(len(users))
    for span in spans(len(users), CHUNK):
        admitted = pools.judge(users[span, None], photos[span, None])[:, 0]
        negatives = np.where(admitted, photos[span, None], -1)
        kept[span] = pools.weigh(an_upload[span], negatives)[:, 0]
    return kept


def _shares(pairs: pd.DataFrame) -> dict[str, float]:
    kept, favourite = pairs["kept"], pairs["favourite"]
    by_person = 1 - kept.groupby([pairs["person"], favourite]).mean().unstack()
    removed, lost = by_person[True], by_person[False]
    people = pd.DataFrame({"user": by_person.index})
    (advantage,) = paired.estimates([(removed - lost).to_numpy()[None]], people)
    return {
        "people": len(people),
        "rejected": 1 - kept.mean(),
        "favourites_before": favourite.mean(),
        "favourites_after": kept[favourite].sum() / kept.sum() if kept.any() else np.nan,
        "favourites_removed": removed.mean(),
        "negatives_lost": lost.mean(),
        "advantage": advantage.mean,
        "low": advantage.low,
        "high": advantage.high,
    }
