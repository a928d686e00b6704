"""Measures whether a sampler keeps the photos that a person likes out of their negatives.

People who rated photos are given some of their favourites as simulated uploads. A sampler is
fitted to those, and then asked about the other photos that they rated.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from puelvis.core.arrays import FloatArray, IntArray, spans
from puelvis.core.errors import InputError, log, some
from puelvis.core.settings import Settings
from puelvis.data.dataset import Dataset
from puelvis.data.features import CHUNK
from puelvis.data.split import Train
from puelvis.evaluation import paired
from puelvis.io.tables import TableOptions, name_of, read_table
from puelvis.sampling import fit_sampler
from puelvis.sampling.base import DrawingSampler
from puelvis.sampling.batchers import Pools
from puelvis.training.resolve import resolve


def read_ratings(
    source: Path | pd.DataFrame, dataset: Dataset, favourites: float, options: TableOptions
) -> pd.DataFrame:
    """Return a row for each `person` and `photo`, both as numbers, and whether it is a `favourite`.

    The favourites are the top share of a person's own ratings, so the scale does not matter.
    Equal ratings stay together, on the side on which most of them lie.
    """
    name = name_of(source)
    table = read_table(source, ["user", "photo", "rating"], [], options, numeric=["rating"])
    blank = table["rating"].isna() | (table["user"] == "") | (table["photo"] == "")
    if blank.any():
        log.warning(f"{name}: left out {blank.sum():,} rows without a user, a photo or a rating.")
    table = table[~blank]
    photo = dataset.photo_ids.get_indexer(table["photo"])
    unknown = table["photo"][photo < 0].unique()
    if (photo < 0).all():
        raise InputError(f"{name} rates no photo of {dataset.name} ({some(dataset.photo_ids)}).")
    if len(unknown):
        log.warning(f"{name}: left out photos that {dataset.name} lacks ({some(unknown)}).")

    person = pd.factorize(table["user"], sort=True)[0]
    known = table[["rating"]].assign(person=person, photo=photo)[photo >= 0]
    ratings = known.groupby(["person", "photo"], as_index=False).mean()
    own = ratings.groupby("person")["rating"]
    return ratings.assign(favourite=(own.rank() - 0.5) / own.transform("size") > 1 - favourites)


class Simulation(NamedTuple):
    dataset: Dataset
    """The rated photos under their authors, and a copy of each upload under its rater."""
    unlabelled: pd.DataFrame
    """The uploaders' other ratings, with their `uploads`, and their `user` and `row` in it."""
    source: IntArray
    """For each of its photos, the number of the rated photo that it shows."""


def can_upload(ratings: pd.DataFrame, uploads: IntArray) -> pd.Series:
    """Mark the ratings of those who would have both a hidden favourite and another photo left."""
    own = ratings.groupby("person")["favourite"]
    return (own.transform("sum") > uploads[ratings["person"]]) & ~own.transform("all")


def simulate(
    dataset: Dataset, ratings: pd.DataFrame, uploads: IntArray, rng: np.random.Generator
) -> Simulation:
    """Let each person who can upload `uploads[person]` of their favourites, chosen at random."""
    ratings = ratings.assign(uploads=uploads[ratings["person"]])[can_upload(ratings, uploads)]
    liked = ratings[ratings["favourite"]].sample(frac=1, random_state=rng)
    uploaded = liked[liked.groupby("person").cumcount() < liked["uploads"]]

    originals = np.unique(ratings["photo"])
    source = np.concatenate([originals, uploaded["photo"]])
    authors = len(dataset.user_ids)
    user = np.concatenate([dataset.user[originals], authors + uploaded["person"]])
    # Ids of one length keep their order in the dataset, which sorts them as text.
    ids = pd.DataFrame({"user": user, "item": dataset.item[source]}).rename_axis("photo")
    site = Dataset.from_frame(
        ids.reset_index().map("{:012}".format),
        dataset.features[source],
        name=f"{dataset.name} with simulated uploads",
        stages=dataset.features.stages,
    )
    rest = ratings.drop(uploaded.index)
    places = {
        "user": np.searchsorted(np.unique(user), authors + rest["person"]),
        "row": np.searchsorted(originals, rest["photo"]),
    }
    return Simulation(site, rest.assign(**places), source)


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
            judged[name].append(site.unlabelled.assign(kept=_acceptance(site, asked)))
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


def _acceptance(site: Simulation, asked: Settings) -> FloatArray:
    """Return how much each unlabelled pair counts as a negative, from 0 to 1."""
    train = Train.of(site.dataset, np.arange(len(site.dataset)))
    sampler = fit_sampler(resolve(asked, site.dataset), train)
    if isinstance(sampler, DrawingSampler):
        raise InputError(f"The sampler {asked.sampler} draws its negatives, and judges no photo.")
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
