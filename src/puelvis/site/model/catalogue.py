"""A saved model's catalogue: its columns, and how one differs from the one that is stored."""

import numpy as np
import pandas as pd

from puelvis.core.arrays import BoolArray, FloatArray, IntArray, spans
from puelvis.data.dataset import Dataset
from puelvis.data.features import CHUNK, Features
from puelvis.geometry.projection import Projection
from puelvis.site.model.record import keys_of

BLANK = {
    "address": "",
    "caption": "",
    "item_name": "",
    "vector": np.uint64(0),
    "flaw": "",
    "pixels": np.uint64(0),
    "turned": np.uint64(0),
    "checksum": np.uint64(0),
    "width": np.int32(0),
    "height": np.int32(0),
    "subject_x": np.float32("nan"),
    "subject_y": np.float32("nan"),
    "colour": np.float32("nan"),
    "appeal": np.float32("nan"),
    "person": np.float32("nan"),
    "text": np.float32("nan"),
    "allowed": True,
    "avoided": False,
    "demoted": False,
    "pinned": np.int64(0),
    "time": np.nan,
    "typicality": np.float32(0),
    "support": np.float32(0),
    "witnesses": np.int32(0),
    "cluster": np.int32(0),
    "duplicates": np.int32(0),
}
"""The columns that a photo starts with."""
_MAX_CHANGED = 0.1
"""The share of a stored catalogue that may be outdated before it is written anew."""


def listing_of(dataset: Dataset) -> pd.DataFrame:
    """Return what identifies each of the dataset's photos, in its order."""
    names = dataset.item_names.reindex(dataset.item_ids, fill_value="")
    columns = {
        "photo": dataset.photo_ids,
        "item": dataset.item_ids[dataset.item],
        "author": dataset.user_ids[dataset.user],
        "address": dataset.addresses.where(dataset.addresses != dataset.photo_ids, ""),
        "folder": str(dataset.folder.resolve()),
        "caption": dataset.captions,
        "item_name": names.array[dataset.item],
    }
    table = pd.DataFrame(columns, dtype="str")
    return table.assign(key=keys_of(dataset.photo_ids), vector=dataset.hashes)


def addresses_of(photos: pd.DataFrame) -> pd.Series:
    """Return the path or URL of some rows of a catalogue."""
    return photos["address"].where(photos["address"] != "", photos["photo"])


def photo_numbers(catalogue: pd.DataFrame, keys: IntArray) -> IntArray:
    """Return each photo's number in the catalogue, or -1. `keys` are hashes of their ids."""
    wanted, distinct = pd.factorize(np.asarray(keys, np.uint64))
    found = pd.Index(distinct).get_indexer(catalogue["key"].to_numpy())
    numbers = np.full(len(distinct), -1)
    numbers[found[found >= 0]] = np.flatnonzero(found >= 0)
    return numbers[wanted]


def by_item(catalogue: pd.DataFrame) -> pd.DataFrame:
    order = np.argsort(pd.factorize(catalogue["item"], sort=True)[0], kind="stable")
    return catalogue.take(order).reset_index(drop=True)


def embeddings_of(features: Features, projection: Projection, dtype: np.dtype) -> FloatArray:
    embeddings = np.empty((len(features.rows), projection.matrix.shape[1]), dtype)
    for span in spans(len(embeddings), CHUNK):
        embeddings[span] = projection.of(features[span])
    return embeddings


def differs(one: pd.DataFrame, other: pd.DataFrame) -> BoolArray:
    """Compare two tables row by row. NaN equals NaN."""
    found = np.zeros(len(one), bool)
    for name in one:
        ours, theirs = one[name].array, other[name].array
        found |= np.asarray(ours != theirs) & ~(ours.isna() & theirs.isna())
    return found


def changes_since(stored: pd.DataFrame, catalogue: pd.DataFrame) -> pd.DataFrame | None:
    """Return the new and changed rows, each with its `place`. None if all is to be written anew.

    That is so where much has changed, and where a photo has gone: its id must leave the files.
    """
    found = pd.Index(stored["key"]).get_indexer(catalogue["key"])
    if (found >= 0).sum() < len(stored) or not stored.dtypes.equals(catalogue.dtypes):
        return None
    is_changed = (found < 0) | differs(catalogue, stored.take(found))
    if is_changed.mean() > _MAX_CHANGED or (np.diff(found[~is_changed]) < 0).any():
        return None
    return catalogue[is_changed].assign(place=np.flatnonzero(is_changed))


def with_changes(stored: pd.DataFrame, changes: pd.DataFrame | None) -> pd.DataFrame:
    if changes is None:
        return stored
    same = np.flatnonzero(~stored["key"].isin(changes["key"]))
    after = changes["place"].to_numpy() - np.arange(len(changes))
    order = np.insert(same, after, len(stored) + np.arange(len(changes)))
    return pd.concat([stored, changes.drop(columns="place")]).take(order).reset_index(drop=True)
