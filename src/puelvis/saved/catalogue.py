"""Builds a saved model's catalogue, and does the work on each item that no request should."""

import time
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
from torch import Tensor

from puelvis.core.arrays import BoolArray, FloatArray, Groups, IntArray
from puelvis.data.dataset import Dataset
from puelvis.data.quality import read_quality
from puelvis.data.split import Fold
from puelvis.data.train import Train
from puelvis.geometry.projection import Projection, unit
from puelvis.models.base import Scorer
from puelvis.models.quick import quick_scorer
from puelvis.moderation.takedowns import keys_of
from puelvis.picks import survey
from puelvis.picks.index import Index
from puelvis.picks.shots import shots
from puelvis.saved.model import SavedModel

BLANK = {
    "flaw": "",
    "vector": np.uint64(0),
    "pixels": np.uint64(0),
    "turned": np.uint64(0),
    "checksum": np.uint64(0),
    "width": np.int32(0),
    "height": np.int32(0),
    "subject_x": np.float32("nan"),
    "subject_y": np.float32("nan"),
    "appeal": np.float32("nan"),
    "person": np.float32("nan"),
    "allowed": True,
    "avoided": False,
    "demoted": False,
    "pinned": np.int64(0),
    "time": np.nan,
    "typicality": np.float32(0),
    "cluster": np.int32(0),
    "duplicates": np.int32(0),
}
"""The columns that a photo starts with."""


def catalogue_of(dataset: Dataset) -> pd.DataFrame:
    """List the dataset's photos, in its order."""
    triads = dataset.triads().rename(columns={"user": "author"})
    listed = triads[["photo", "item", "author"]].assign(
        folder=str(dataset.folder.resolve()),
        in_history=True,
        row=np.arange(len(dataset)),
        key=keys_of(dataset.photo_ids),
        **BLANK | {"vector": dataset.hashes},
    )
    if len(quality := read_quality(dataset.folder)):
        found = quality.index.get_indexer(dataset.photo_ids)
        listed["flaw"] = np.where(found >= 0, quality["flaw"].to_numpy()[found], "")
        listed["pixels"] = np.where(found >= 0, quality["hash"].to_numpy()[found], np.uint64(0))
    return listed


def by_item(catalogue: pd.DataFrame) -> pd.DataFrame:
    order = np.argsort(pd.factorize(catalogue["item"], sort=True)[0], kind="stable")
    return catalogue.take(order).reset_index(drop=True)


def assemble(
    scorer: Scorer,
    encoded: Tensor,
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
    catalogue = catalogue_of(dataset)
    catalogue["in_history"] = np.isin(np.arange(len(dataset)), fold.history)
    users = dataset.user_ids[train.dataset_users] if scorer.reads_id else []
    keys = catalogue["key"].to_numpy()
    projection = projection or Projection.fit(dataset.features, dataset.item, dataset.user, keys)
    about = {"dataset": dataset.name, "synthetic": dataset.synthetic, "run_id": run_id}
    model = SavedModel(
        scorer.eval(),
        encoded.cpu().float(),
        by_item(catalogue),
        pd.Series(users, dtype="str"),
        dataset.features.width,
        dataset.encoder,
        about | {"trained_at": time.time()},
        projection,
        projection.of_all(dataset.features),
    )
    return surveyed(model)


def surveyed(model: SavedModel, changed: pd.Series | None = None) -> SavedModel:
    """Do the work on the `changed` items again, or on all."""
    catalogue = model.catalogue
    items, names = _items(catalogue)
    numbers = range(len(names)) if changed is None else names.isin(changed).nonzero()[0].tolist()
    model = _with_terms(model, items, numbers)
    if model.projection is None or model.embeddings is None:
        return _with_crowd_scores(model)

    rows, keys, pixels = (catalogue[name].to_numpy() for name in ("row", "key", "pixels"))
    author, is_sound = pd.factorize(catalogue["author"])[0], (catalogue["flaw"] == "").to_numpy()
    background = _lowest(keys, is_sound, survey.BACKGROUND)
    projection = model.projection
    common = unit(projection.content(model.embeddings[rows[background]]))
    typicality, view, shot = (
        catalogue[n].to_numpy(copy=True) for n in ("typicality", "cluster", "duplicates")
    )
    for number in numbers:
        own = items[number][np.argsort(keys[items[number]])]
        photos = survey.Photos(model.embeddings[rows[own]], author[own], is_sound[own], pixels[own])
        shot[own] = shots(photos, projection.same_shot)
        elsewhere = common[items.owners[background] != number]
        typicality[own] = survey.agreement(photos, shot[own], elsewhere, projection)
        view[own] = survey.views(photos, typicality[own], projection)
    return replace(
        model,
        catalogue=model.catalogue.assign(typicality=typicality, cluster=view, duplicates=shot),
    )


def _with_terms(model: SavedModel, items: Groups, numbers: Iterable[int]) -> SavedModel:
    quick, encoded = quick_scorer(model.scorer), model.encoded.numpy()
    rows = model.catalogue["row"].to_numpy()
    names = [f"term_{n}" for n in range(quick.terms(encoded[:1]).shape[1])]
    terms: FloatArray = model.catalogue.reindex(columns=names).to_numpy(np.float32, copy=True)
    for number in numbers if names else ():
        terms[items[number]] = quick.terms(encoded[rows[items[number]]])
    return replace(
        model, catalogue=model.catalogue.assign(**dict(zip(names, terms.T, strict=True)))
    )


def _lowest(keys: IntArray, among: BoolArray, count: int) -> IntArray:
    photos = np.flatnonzero(among)
    return photos if len(photos) <= count else photos[np.argpartition(keys[photos], count)[:count]]


def _with_crowd_scores(model: SavedModel) -> SavedModel:
    """A model without embeddings shows a visitor what scores best for a sample of its users."""
    index = Index(model)
    batch_scorer, strangers = index.batch_scorer, np.full(len(index.items), -1)
    scores = np.zeros(len(model.catalogue), dtype=np.float32)
    for items in batch_scorer.chunks(strangers, index.by_item.sizes):
        photos, real = index.by_item.padded(items)
        candidates = batch_scorer.gather(index.rows[photos])
        scored = batch_scorer.score(strangers[items], candidates, batch_scorer.tensor(real))
        scores[photos[real]] = scored.numpy()[real]
    return replace(
        model, catalogue=_all_apart(model.catalogue.assign(typicality=scores), index.by_item)
    )


def from_format_1(model: SavedModel) -> SavedModel:
    """Give a catalogue of format 1 the columns that it lacks."""
    old = model.catalogue
    catalogue = by_item(
        old.drop(columns="crowd_score").assign(
            row=np.arange(len(old)),
            key=keys_of(old["photo"]),
            **BLANK | {"typicality": old["crowd_score"]},
        )
    )
    items = _items(catalogue)[0]
    return _with_terms(
        replace(model, catalogue=_all_apart(catalogue, items)), items, range(len(items))
    )


def _items(catalogue: pd.DataFrame) -> tuple[Groups, pd.Index]:
    item, names = pd.factorize(catalogue["item"])
    return Groups.of_sizes(np.arange(len(item)), np.bincount(item)), names


def _all_apart(catalogue: pd.DataFrame, items: Groups) -> pd.DataFrame:
    """Without embeddings, each photo is a view and a shot of its own."""
    unique = items.positions.astype(np.int32)
    return catalogue.assign(cluster=unique, duplicates=unique)
