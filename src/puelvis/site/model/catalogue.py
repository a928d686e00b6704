"""Builds a saved model's catalogue, and tells how one differs from the one that is stored."""

import time
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from puelvis.core.arrays import Array, BoolArray, FloatArray, as_numpy, spans
from puelvis.data.dataset import Dataset
from puelvis.data.features import CHUNK, Features
from puelvis.data.quality import GONE
from puelvis.data.split import Fold, Train
from puelvis.encoders.attributes import photo_attributes
from puelvis.geometry.projection import Projection
from puelvis.models.batch_scorer import HALVED_FROM
from puelvis.models.fitted import FittedScorer
from puelvis.site.model.matrices import as_rows
from puelvis.site.model.model import SavedModel
from puelvis.site.model.record import keys_of
from puelvis.site.picks.stages import default_stages, precompute

if TYPE_CHECKING:
    from puelvis.models.base import Scorer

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
    columns = {
        "photo": dataset.photo_ids,
        "item": dataset.item_ids[dataset.item],
        "author": dataset.user_ids[dataset.user],
        "address": dataset.addresses.where(dataset.addresses != dataset.photo_ids, ""),
        "folder": str(dataset.folder.resolve()),
        "caption": dataset.captions,
        "item_name": dataset.item_names.reindex(dataset.item_ids, fill_value="").array[
            dataset.item
        ],
    }
    table = pd.DataFrame(columns, dtype="str")
    return table.assign(key=keys_of(dataset.photo_ids), vector=dataset.hashes)


def by_item(catalogue: pd.DataFrame) -> pd.DataFrame:
    order = np.argsort(pd.factorize(catalogue["item"], sort=True)[0], kind="stable")
    return catalogue.take(order).reset_index(drop=True)


def assemble(
    scorer: "Scorer | FittedScorer",
    encoded: Array,
    train: Train,
    dataset: Dataset,
    fold: Fold,
    run_id: str,
    projection: Projection | None = None,
) -> SavedModel:
    """Make a model with every photo in its catalogue, and `projection` if one is given.

    A test photo is a candidate, but no part of its author's history: whoever scores the test cases
    again with the saved model would otherwise be comparing each photo with itself.
    """
    listing, rows = listing_of(dataset), np.arange(len(dataset))
    is_read = np.isin(rows, fold.history)
    columns = {**BLANK, **photo_attributes(dataset), **listing}
    columns["allowed"] = columns["flaw"] != GONE
    catalogue = by_item(listing.assign(**columns, row=rows, in_history=is_read, trained=is_read))
    users = dataset.user_ids[train.dataset_users] if scorer.reads_id else []
    keys = listing["key"].to_numpy()
    projection = projection or Projection.fit(dataset.features, dataset.item, dataset.user, keys)
    about = {"dataset": dataset.name, "synthetic": dataset.synthetic, "run_id": run_id}
    fitted, encoded = FittedScorer.of(scorer), as_numpy(encoded)
    encoded = encoded.astype(np.float16 if _is_halved(fitted, encoded) else np.float32, copy=False)
    model = SavedModel(
        fitted,
        encoded,
        catalogue,
        pd.Series(users, dtype="str"),
        dataset.features.width,
        dataset.encoder,
        about | {"trained_at": time.time()},
        projection,
        as_rows(embeddings_of(dataset.features, projection, encoded.dtype)),
        stages=default_stages(),
    )
    return precompute(model)


def _is_halved(scorer: FittedScorer, encoded: FloatArray) -> bool:
    """A model of histories scores its mapped rows in place, which needs single precision."""
    if scorer.reads != "id" or len(encoded) < HALVED_FROM:
        return False
    return 1e-2 < max(float(encoded.max()), -float(encoded.min())) < 1e3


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
