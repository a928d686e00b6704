"""People's ratings of photos, and a site on which they upload some of their favourites."""

import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from puelvis.core.arrays import IntArray
from puelvis.core.errors import InputError, some
from puelvis.data.dataset import Dataset
from puelvis.io.options import TableOptions
from puelvis.io.tables import name_of, read_table
from puelvis.io.values import numbers

log = logging.getLogger(__name__)


def read_ratings(
    source: Path | pd.DataFrame, dataset: Dataset, favourites: float, options: TableOptions
) -> pd.DataFrame:
    """Return a row for each `person` and `photo`, both as numbers, and whether it is a `favourite`.

    The favourites are the top share of a person's own ratings, so the scale does not matter.
    Equal ratings stay together, on the side on which most of them lie.
    """
    name = name_of(source)
    table = read_table(source, ["user", "photo", "rating"], [], options, numeric=["rating"])
    table["rating"] = numbers(table["rating"], name)
    blank = table["rating"].isna() | (table["user"] == "") | (table["photo"] == "")
    if blank.any():
        log.warning(f"{name}: left out {blank.sum():,} rows without a user, a photo or a rating.")
    table = table[~blank]
    photo = dataset.photo_ids.get_indexer(table["photo"])
    unknown = table["photo"][photo < 0].unique()
    if (photo < 0).all():
        raise InputError(
            f"{name} rates no photo of {dataset.name}, whose ids are like {dataset.photo_ids[0]!r}."
        )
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
