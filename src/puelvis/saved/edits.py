"""Takes photos down and forgets users, without retraining."""

import copy
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from puelvis.core.arrays import BoolArray
from puelvis.core.errors import InputError, UnknownError, some
from puelvis.data.dataset import Dataset
from puelvis.io.ids import column_as_text, match_id, photo_ids
from puelvis.moderation.takedowns import Takedowns, marks_of
from puelvis.saved import storage
from puelvis.saved.catalogue import surveyed
from puelvis.saved.folder import locked, sweep
from puelvis.saved.model import SavedModel, check_encoder

log = logging.getLogger(__name__)

Report = dict[str, int]


def edit(
    folder: Path, change: Callable[[SavedModel], SavedModel], *, keeps_arrays: bool = False
) -> tuple[SavedModel, SavedModel]:
    """Change the model in a folder, and return it as it was and as it is."""
    storage.read_manifest(folder)
    with locked(folder):
        sweep(folder, storage.read_manifest(folder))  # An earlier edit may have been killed.
        before = storage.load(folder, check_arrays=not keeps_arrays)
        after = change(before)
        if after is not before:
            storage.save(after, folder)
    return before, after


def report(before: SavedModel, after: SavedModel, added: int = 0) -> Report:
    return {
        "photos": len(after.catalogue),
        "items": after.catalogue["item"].nunique(),
        "added": added,
        "removed": len(before.catalogue) + added - len(after.catalogue),
    }


def remove_photos(folder: Path, photos: Sequence[str]) -> Report:
    """Only the catalogue is written anew. The photos' rows stay in the arrays, under no name."""

    def change(model: SavedModel) -> SavedModel:
        ids = as_listed(photo_ids(pd.Series(photos, dtype="str")), model.catalogue["photo"])
        gone = model.catalogue["photo"].isin(ids).to_numpy()
        is_known = ids.isin(model.catalogue["photo"][gone]) | model.takedowns.covers("photo", ids)
        if not is_known.all():
            raise UnknownError(
                f"The model has no photo {some(ids[~is_known])}. Nothing was changed."
            )
        marked = model.takedowns | Takedowns(frozenset(marks_of("photo", ids)))
        return without(replace(model, takedowns=marked), gone) if gone.any() else model

    return report(*edit(folder, change, keeps_arrays=True))


def forget_users(folder: Path, users: Sequence[str]) -> Report:
    """Erase the users' photos, ids and learnt vectors, and keep their later photos out."""

    def change(model: SavedModel) -> SavedModel:
        known = pd.concat([model.catalogue["author"], model.users.dropna()])
        ids = as_listed(pd.Series(users, dtype="str"), known)
        if (ids == "").any():
            raise InputError("A user's id is blank. Nothing was changed.")
        is_known = ids.isin(known[known.isin(ids)]) | model.takedowns.covers("author", ids)
        if not is_known.all():
            log.warning(
                f"The model holds nothing of {some(ids[~is_known])}; check the spelling. Any later "
                "photos of theirs are kept out."
            )
        marked = model.takedowns | Takedowns(frozenset(marks_of("author", ids)))
        # With no part kept, the rows of their photos that were taken down earlier go as well.
        model = _without_ids(replace(model, takedowns=marked, stored={}), model.users.isin(ids))
        return without(model, model.catalogue["author"].isin(ids).to_numpy())

    return report(*edit(folder, change))


def restricted(model: SavedModel, takedowns: Takedowns) -> SavedModel:
    """Apply another model's takedowns and rules as well. Nothing is written."""
    both = model.takedowns | takedowns
    if both == model.takedowns:
        return model
    new = Takedowns(both.marks - model.takedowns.marks)
    model = _without_ids(replace(model, takedowns=both), new.covers("author", model.users))
    is_forgotten = new.covers("author", model.catalogue["author"])
    model = replace(model, stored={}) if is_forgotten.any() else model
    return with_rules(without(model, is_forgotten | new.covers("photo", model.catalogue["photo"])))


def check_features(model: SavedModel, dataset: Dataset) -> None:
    check_encoder(model.encoder, dataset.encoder)
    if dataset.features.width != model.features:
        raise InputError(
            f"{dataset.name} has vectors of {dataset.features.width} numbers, but the model "
            f"takes {model.features}, from the encoder {model.encoder or 'of its training'}."
        )
    if model.encoder and not dataset.encoder:
        log.warning(f"{dataset.name} does not name its encoder. It must be {model.encoder}.")


def as_listed(asked: pd.Series, known: pd.Series) -> pd.Series:
    """Spell ids as the model does."""
    ids = column_as_text(asked)
    if ids.isin(known[known.isin(ids)]).all():
        return ids
    held = set(known.tolist())
    return ids.map(lambda text: match_id(text, held))


def without(model: SavedModel, gone: BoolArray) -> SavedModel:
    """Drop photos from the catalogue, and survey their items again."""
    if not gone.any():
        return model
    if gone.all():
        raise InputError("That would leave the model without any photo. Delete its folder instead.")
    left = replace(model, catalogue=model.catalogue[~gone].reset_index(drop=True))
    return surveyed(left, model.catalogue["item"][gone])


def with_rules(model: SavedModel) -> SavedModel:
    """Mark the photos that any rule hides. One of another encoder hides only its examples."""
    catalogue, projection, embeddings = model.catalogue, model.projection, model.embeddings
    avoided = np.zeros(len(catalogue), bool)
    for rule in model.takedowns.rules:
        margins = np.full(len(catalogue), -np.inf)
        if projection and embeddings is not None and rule.fits(model.encoder, model.features):
            margins = rule.margins(projection, embeddings)[catalogue["row"].to_numpy()]
        avoided |= rule.hides(margins, catalogue["key"].to_numpy())
    return replace(model, catalogue=catalogue.assign(avoided=avoided))


def _without_ids(model: SavedModel, forgotten: BoolArray | pd.Series) -> SavedModel:
    if not forgotten.any():
        return model
    scorer = copy.deepcopy(model.scorer)
    for table in scorer.user_tables(len(model.users)).values():
        table.weight.data[np.flatnonzero(forgotten)] = 0
    return replace(model, scorer=scorer, users=model.users.mask(forgotten), stored={})
