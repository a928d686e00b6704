"""Brings a saved model up to date with a dataset, without retraining."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from puelvis.core.arrays import BoolArray
from puelvis.core.errors import InputError, some
from puelvis.data.dataset import Dataset
from puelvis.data.features import Features
from puelvis.io.images import is_url, photo_file
from puelvis.models.batch_scorer import encode_all
from puelvis.moderation.options import Policy
from puelvis.moderation.policy import merged, with_policy
from puelvis.saved.catalogue import by_item, catalogue_of, surveyed
from puelvis.saved.edits import Report, check_features, edit, report, with_rules
from puelvis.saved.model import SavedModel

log = logging.getLogger(__name__)

_MEASURES = ["flaw", "pixels"]


def update(
    folder: Path,
    dataset: Dataset,
    flags: Policy | None = None,
    *,
    restore: bool = False,
    sync: bool = False,
) -> Report:
    """Add new photos, and take the changes of those that it holds. `flags` change the policy.

    What was taken down stays out, unless told to `restore` it. `sync` drops what the dataset lacks.
    """
    counts = {"added": 0, "changed": 0}

    def change(before: SavedModel) -> SavedModel:
        check_features(before, dataset)
        model = replace(before, takedowns=before.takedowns.less(dataset)) if restore else before
        admitted = model.takedowns.admitted(dataset)
        if admitted is not None:
            model, counts["added"], counts["changed"] = _merged(model, admitted, sync)
        model = with_policy(model, merged(model.policy, flags or Policy()), dataset)
        model = with_rules(model)
        is_same = (model.takedowns, model.policy) == (before.takedowns, before.policy)
        return before if is_same and model.catalogue.equals(before.catalogue) else model

    before, after = edit(folder, change)
    hidden = ~after.catalogue["allowed"] | after.catalogue["avoided"]
    return report(before, after, counts["added"]) | counts | {"hidden": int(hidden.sum())}


def _merged(model: SavedModel, dataset: Dataset, sync: bool) -> tuple[SavedModel, int, int]:
    """Return the model with the dataset's photos, and how many were added, and how many changed."""
    held, offered = model.catalogue, catalogue_of(dataset)
    place = pd.Index(held["photo"]).get_indexer(offered["photo"])
    is_held, earlier = place >= 0, held.take(place).reset_index(drop=True)
    is_moved = is_held & (offered[["item", "author"]] != earlier[["item", "author"]]).any(axis=1)
    if is_moved.any() and not sync:
        raise InputError(
            f"The model already holds {some(offered['photo'][is_moved])} under another user or "
            "item. Give a new photo a new id, or update with --sync if the table is right."
        )
    is_fresh = ~is_held | _has_new_vector(model, dataset, earlier, is_held)
    is_measured = (offered["pixels"] != 0) | (offered["flaw"] != "") | is_fresh
    listed = earlier.assign(
        **offered[["photo", "item", "author", "key"]],
        vector=offered["vector"].where(is_fresh, earlier["vector"]),
        folder=_folders(offered, earlier["folder"].where(is_held, offered["folder"])),
        in_history=earlier["in_history"] | ~is_held,
        row=np.where(is_fresh, len(model.encoded) + is_fresh.cumsum() - 1, earlier["row"]),
    )
    if model.projection:
        for name in _MEASURES:
            listed[name] = offered[name].where(is_measured, earlier[name])
    is_remeasured = (listed[_MEASURES] != earlier[_MEASURES]).any(axis=1)
    differs = is_fresh | is_moved | is_remeasured

    absent = held[np.bincount(place[is_held], minlength=len(held)) == 0]
    kept, dropped = (absent[:0], absent) if sync else (absent, absent[:0])
    model = replace(model, catalogue=by_item(pd.concat([listed, kept]).sort_values("row")))
    if is_fresh.any():
        model = _with_rows(model, dataset.features.of(is_fresh))
    touched = pd.concat([listed["item"][differs], earlier["item"][is_moved], dropped["item"]])
    model = surveyed(model, touched) if len(touched) else model
    return model, int((~is_held).sum()), int((differs & is_held).sum())


def _with_rows(model: SavedModel, features: Features) -> SavedModel:
    encoded, embeddings = (
        torch.cat([model.encoded, encode_all(model.scorer, features)]),
        model.embeddings,
    )
    if model.projection and embeddings is not None:
        embeddings = np.concatenate([embeddings, model.projection.of_all(features)])
    return replace(model, encoded=encoded, embeddings=embeddings, stored={})


def _has_new_vector(
    model: SavedModel, dataset: Dataset, earlier: pd.DataFrame, is_held: BoolArray
) -> BoolArray:
    hashes = earlier["vector"].to_numpy()
    differs = is_held & (hashes != dataset.hashes)
    # Format 1 kept no hashes, and large models' encoded photos only in half precision.
    if (unhashed := differs & (hashes == 0)).any():
        now = encode_all(model.scorer, dataset.features.of(unhashed))
        then = model.encoded[earlier["row"].to_numpy()[unhashed]]
        differs[unhashed] = ((now - then).norm(dim=1) > 2e-3 * then.norm(dim=1)).numpy()
    return differs


def _folders(offered: pd.DataFrame, earlier: pd.Series) -> pd.Series:
    """Follow a folder that has moved, but not a new table whose pictures lie in the old one."""
    folders, now = offered["folder"].copy(), Path(offered["folder"].iloc[0])
    moved = offered["photo"][folders != earlier]
    stays = [
        n
        for n, photo, then in zip(moved.index, moved, earlier[moved.index], strict=True)
        if not is_url(photo) and not photo_file(now, photo) and photo_file(Path(then), photo)
    ]
    folders[stays] = earlier[stays]
    return folders
