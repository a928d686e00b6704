"""Changes a saved model without retraining it."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn

from puelvis.core.arrays import BoolArray
from puelvis.core.errors import InputError, UnknownError, some
from puelvis.core.hashing import digest
from puelvis.data.dataset import Dataset
from puelvis.explainer import saved
from puelvis.explainer.catalogue import catalogue_of, with_crowd_scores
from puelvis.explainer.explainer import check_encoder
from puelvis.explainer.saved import SavedModel
from puelvis.io.tables import photo_ids
from puelvis.ranking.ranker import encode_all

log = logging.getLogger(__name__)

NOT_REACHED = (
    "This changed the saved model only. It did not reach the dataset, MLflow's artifacts, or any "
    "copy or gallery made earlier; and the shared weights keep what they learnt until you retrain."
)
Report = dict[str, int]


def update(folder: Path, dataset: Dataset, *, restore: bool = False) -> Report:
    """Add the dataset's new photos. Those taken down stay out, unless told to `restore` them."""

    def change(model: SavedModel) -> SavedModel:
        check_encoder(model.encoder, dataset.encoder)
        if dataset.features.width != model.features:
            raise InputError(
                f"{dataset.name} has vectors of {dataset.features.width} numbers, but the model "
                f"takes {model.features}, from the encoder {model.encoder or 'of its training'}."
            )
        if model.encoder and not dataset.encoder:
            log.warning(f"{dataset.name} does not name its encoder. It must be {model.encoder}.")
        offered = catalogue_of(dataset)
        _check_agreement(model.catalogue, offered)
        is_new = ~offered["photo"].isin(model.catalogue["photo"])
        removed = set(model.about.get("removed", ()))
        marks = (
            [_marks(kind, offered[kind][is_new]) for kind in ("photo", "author")] if removed else []
        )
        if restore:
            removed = removed.difference(*marks)
        elif marks and (barred := marks[0].isin(removed) | marks[1].isin(removed)).any():
            log.warning(
                f"Left out {barred.sum():,} photos that were taken down, or whose user was "
                "forgotten. --restore brings them back."
            )
            is_new[barred.index[barred]] = False
        if not is_new.any():
            return model
        features = dataset.features.of(is_new.to_numpy())
        return replace(
            model,
            catalogue=pd.concat([model.catalogue, offered[is_new]], ignore_index=True),
            encoded=torch.cat([model.encoded, encode_all(model.scorer, features)]),
            about=model.about | {"removed": sorted(removed)},
        )

    return _edit(folder, change)


def remove_photos(folder: Path, photos: Sequence[str]) -> Report:
    ids = photo_ids(pd.Series(photos, dtype="str"))

    def change(model: SavedModel) -> SavedModel:
        if len(unknown := ids[~ids.isin(model.catalogue["photo"])]):
            raise UnknownError(f"The model has no photo {some(unknown)}. Nothing was changed.")
        return _without(model, model.catalogue["photo"].isin(ids).to_numpy(), _marks("photo", ids))

    return _edit(folder, change)


def forget_users(folder: Path, users: Sequence[str]) -> Report:
    """Remove the users' photos, their ids and their learnt vectors."""
    ids = pd.Series(users, dtype="str")

    def change(model: SavedModel) -> SavedModel:
        if len(unknown := ids[~ids.isin(model.catalogue["author"]) & ~ids.isin(model.users)]):
            raise UnknownError(f"The model has no user {some(unknown)}. Nothing was changed.")
        in_table = model.users.isin(ids)
        for layer in model.scorer.modules():
            if isinstance(layer, nn.Embedding) and layer.num_embeddings == len(model.users):
                layer.weight.data[np.flatnonzero(in_table)] = 0
        model = replace(model, users=model.users.mask(in_table))
        return _without(
            model, model.catalogue["author"].isin(ids).to_numpy(), _marks("author", ids)
        )

    return _edit(folder, change)


def _edit(folder: Path, change: Callable[[SavedModel], SavedModel]) -> Report:
    saved.read_manifest(folder)
    with saved.locked(folder):
        before = saved.load(folder)
        after = change(before)
        if after is not before:
            saved.save(with_crowd_scores(after), folder)
            log.info(NOT_REACHED)
    return {
        "photos": len(after.catalogue),
        "items": after.catalogue["item"].nunique(),
        "added": max(len(after.catalogue) - len(before.catalogue), 0),
        "removed": max(len(before.catalogue) - len(after.catalogue), 0),
    }


def _marks(kind: str, ids: pd.Series) -> pd.Series:
    """Hash ids, so that a later update can keep them out while the model no longer names them."""
    return ids.map(lambda name: digest(kind, name)).astype("str")


def _without(model: SavedModel, gone: BoolArray, marks: pd.Series) -> SavedModel:
    if gone.all():
        raise InputError("That would leave the model without any photo. Delete its folder instead.")
    return replace(
        model,
        catalogue=model.catalogue[~gone].reset_index(drop=True),
        encoded=model.encoded[torch.from_numpy(~gone)],
        about=model.about | {"removed": sorted({*model.about.get("removed", ()), *marks})},
    )


def _check_agreement(catalogue: pd.DataFrame, offered: pd.DataFrame) -> None:
    both = offered.merge(catalogue, on="photo", suffixes=("", "_before"))
    differs = (both["item"] != both["item_before"]) | (both["author"] != both["author_before"])
    if differs.any():
        raise InputError(
            f"The model already holds {some(both['photo'][differs])} under another user or item. "
            "Give a new photo a new id, or take the old one down and update with --restore."
        )
