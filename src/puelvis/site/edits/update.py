"""Brings a saved model up to date with a dataset, without retraining."""

import unicodedata
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from puelvis.core.arrays import BoolArray
from puelvis.core.errors import InputError, log, some
from puelvis.data.dataset import Dataset
from puelvis.data.features import Features
from puelvis.data.quality import GONE
from puelvis.encoders.attributes import photo_attributes
from puelvis.io.images import is_url, photo_file
from puelvis.models.batch_scorer import encode_all
from puelvis.site.edits.decisions import counts, edit
from puelvis.site.edits.sources import Model, is_registered, with_version
from puelvis.site.model.catalogue import (
    BLANK,
    addresses_of,
    by_item,
    differs,
    embeddings_of,
    listing_of,
)
from puelvis.site.model.folder import as_rows
from puelvis.site.model.model import Policy, SavedModel, check_encoder
from puelvis.site.model.record import Record, keys_of
from puelvis.site.moderation.apply import hidden_by, obey
from puelvis.site.moderation.policy import apply_conditions, with_preferences
from puelvis.site.picks.index import shown_mask
from puelvis.site.picks.pipeline import precompute


def update(
    model: Model,
    dataset: Dataset,
    flags: Policy | None = None,
    *,
    restore: bool = False,
    sync: bool = False,
    max_removed: float = 1,
) -> dict[str, Any]:
    """Add new photos, and take the changes of those that it holds. `flags` change the policy.

    What was taken down stays out, unless told to `restore` it. `sync` drops what the dataset lacks.
    """
    report: dict[str, Any] = {"changed": 0}

    def change(before: SavedModel) -> SavedModel:
        check_features(before, dataset)
        if sync:
            _check_loss(before.catalogue, dataset, max_removed)
        record = restore_all(before.record, dataset) if restore else before.record
        after, items = before, pd.Series(dtype="str")
        if (allowed := drop_taken_down(record, dataset)) is not None:
            after, items, report["changed"] = _merge(before, allowed, sync)
        policy = before.policy.overridden_by(flags or Policy())
        others = after.catalogue[dataset.photo_ids.get_indexer(after.catalogue["photo"]) < 0]
        record = apply_conditions(record, policy.show_if, dataset, others)
        after = obey(with_preferences(after, policy, dataset), record, items)
        if (policy.signal, policy.people) != (before.policy.signal, before.policy.people):
            after = precompute(after)
        return before if after.equals(before) else after

    if is_registered(model):
        from puelvis.site.registry.mirror import update_version

        before, after, address = update_version(str(with_version(model)), change)
        report |= {"registered": address} if address else {}
    else:
        before, after = edit(model, change)
    catalogue = after.catalogue
    new = catalogue[~catalogue["key"].isin(before.catalogue["key"])]
    report["hidden"] = int((~shown_mask(catalogue)).sum())
    report["new_hidden_by"] = hidden_by(after, new)
    return counts(before, after, len(new)) | report


def check_features(model: SavedModel, dataset: Dataset) -> None:
    check_encoder(model.encoder, dataset.encoder)
    if dataset.features.width != model.features:
        raise InputError(
            f"{dataset.name} has vectors of {dataset.features.width} numbers, but the model "
            f"takes {model.features}, from the encoder {model.encoder or 'of its training'}."
        )
    if model.encoder and not dataset.encoder:
        log.warning(f"{dataset.name} does not name its encoder. It must be {model.encoder}.")


def _check_loss(held: pd.DataFrame, dataset: Dataset, max_removed: float) -> None:
    """Refuse to sync with what looks like a part of the table. A photo may change its id."""
    is_lost = ~held["key"].isin(keys_of(dataset.photo_ids)) & ~held["vector"].isin(dataset.hashes)
    if is_lost.sum() > max(max_removed * len(held), 1):
        raise InputError(
            f"--sync would remove {is_lost.sum():,} of {len(held):,} photos, which {dataset.name} "
            "lacks. To add new photos, leave --sync out. If the table is whole, confirm with "
            "--max-removed 1. Nothing was changed."
        )


def drop_taken_down(record: Record, dataset: Dataset) -> Dataset | None:
    """Return the dataset without what the record bars; None if that is all of it."""
    if not record or not (barred := record.bars(_contents(dataset))).any():
        return dataset
    log.warning(
        f"Left out {barred.sum():,} of {len(dataset):,} photos: taken down, or by a forgotten "
        "user. --restore brings them back."
    )
    return None if barred.all() else dataset.subset(~barred)


def restore_all(record: Record, dataset: Dataset) -> Record:
    """Lift the takedowns of the dataset's photos and users."""
    photos = _contents(dataset)
    content = record.held("content")
    content = content[content.index.isin(np.append(photos["checksum"], photos["vector"]))]
    record = record.undo("content", content.index)
    record = record.undo("fingerprint", content["name"].astype(np.uint64))
    return record.without_takedowns(dataset.photo_ids, dataset.user_ids)


def _contents(dataset: Dataset) -> pd.DataFrame:
    checksums = dataset.attributes["checksum"].reindex(dataset.photo_ids, fill_value=np.uint64(0))
    return listing_of(dataset).assign(checksum=checksums.to_numpy(np.uint64))


def _merge(model: SavedModel, dataset: Dataset, sync: bool) -> tuple[SavedModel, pd.Series, int]:
    """Return the model with the dataset's photos, the items affected, and the changes' count."""
    held, offered = model.catalogue, listing_of(dataset)
    place = pd.Index(held["key"]).get_indexer(offered["key"])
    blank = pd.DataFrame({name: [BLANK.get(name, _blank(held[name]))] for name in held})
    earlier = pd.concat([held, blank.astype(held.dtypes)]).take(place).reset_index(drop=True)
    is_held = place >= 0
    is_moved = is_held & differs(offered[["item", "author"]], earlier)
    if is_moved.any() and not sync:
        raise InputError(
            f"The model already holds {some(offered['photo'][is_moved])} under another user or "
            "item. Give a new photo a new id, or update with --sync if the table is right."
        )
    is_fresh = ~is_held | _has_new_vector(model, dataset, earlier, is_held)
    listed = earlier.assign(
        **offered[["photo", "item", "author", "address", "caption", "key"]],
        vector=offered["vector"].where(is_fresh, earlier["vector"]),
        folder=_folders(offered, earlier["folder"].where(is_held, offered["folder"])),
        in_history=earlier["in_history"] | ~is_held,
        trained=earlier["trained"] & ~is_fresh & ~is_moved,
        row=np.where(is_fresh, len(model.encoded) + is_fresh.cumsum() - 1, earlier["row"]),
    )
    listed = _with_attributes(listed, dataset, is_fresh)
    is_changed = is_fresh | is_moved | differs(listed[["flaw", "pixels"]], earlier)
    is_touched = is_changed | differs(listed[["checksum"]], earlier)

    absent = held[np.bincount(place[is_held], minlength=len(held)) == 0]
    kept, dropped = (absent[:0], absent) if sync else (absent, absent[:0])
    flaws = _flaws_of_unlisted(kept, held)
    catalogue = pd.concat([listed, kept.assign(flaw=flaws)], ignore_index=True)
    # A table of a few new uploads may come without the names.
    known = held.drop_duplicates("item").set_index("item")["item_name"]
    names = catalogue["item"].map(dataset.item_names.combine_first(known)).astype("str").fillna("")
    model = replace(model, catalogue=by_item(catalogue.assign(item_name=names).sort_values("row")))
    if is_fresh.any():
        model = _with_rows(model, dataset.features.of(is_fresh))
    lost = kept[flaws != kept["flaw"]]
    items = pd.concat([listed[is_touched], earlier[is_moved], dropped, lost])["item"]
    return model, items, int((is_changed & is_held).sum()) + len(lost)


def _flaws_of_unlisted(unlisted: pd.DataFrame, held: pd.DataFrame) -> pd.Series:
    """`embed` sees only the table's photos, so note here which of the others' files have gone.

    A folder in which none of the model's files is left may just be out of reach.
    """
    flaws, had_file = unlisted["flaw"].copy(), held[held["checksum"] != 0]
    for folder in unlisted["folder"].unique():
        paths = addresses_of(had_file[had_file["folder"] == folder])
        paths = paths[~paths.map(is_url).astype(bool)]
        if (is_there := pd.Series(_may_lie_in(folder, paths), paths.index)).any():
            is_there = is_there[is_there.index.isin(unlisted.index)]
            flaws[is_there.index] = flaws[is_there.index].replace(GONE, "").where(is_there, GONE)
    return flaws


def _blank(column: pd.Series) -> object:
    """What a new photo has in a column that a stage fills."""
    return {"f": np.nan, "O": "", "b": True}.get(column.dtype.kind, 0)


def _with_attributes(listed: pd.DataFrame, dataset: Dataset, is_fresh: BoolArray) -> pd.DataFrame:
    """Take the attributes of new vectors, and of photos whose pixels were measured otherwise."""
    measured = dataset.attributes.rename(columns={"hash": "pixels"})[["flaw", "pixels", "checksum"]]
    place = dataset.photo_ids.get_indexer(measured.index)
    is_due = is_fresh.copy()
    is_due[place] |= differs(measured, listed[measured.columns].take(place))
    if not is_due.any():
        return listed
    found = photo_attributes(dataset.subset(is_due))
    listed = listed.copy()
    for name in found:
        listed.loc[is_due, name] = found[name].to_numpy()
    return listed


def _with_rows(model: SavedModel, features: Features) -> SavedModel:
    new = encode_all(model.scorer, features)
    added = embeddings_of(features, model.projection, model.embeddings.dtype)
    embeddings = as_rows(np.concatenate([np.asarray(model.embeddings), added]))
    encoded = np.concatenate([model.encoded, new], dtype=model.encoded.dtype)
    return replace(model, encoded=encoded, embeddings=embeddings)


def _has_new_vector(
    model: SavedModel, dataset: Dataset, earlier: pd.DataFrame, is_held: BoolArray
) -> BoolArray:
    hashes = earlier["vector"].to_numpy()
    is_new = is_held & (hashes != dataset.hashes)
    # Format 1 kept no hashes, and large models' encoded photos only in half precision.
    if (unhashed := is_new & (hashes == 0)).any():
        now = encode_all(model.scorer, dataset.features.of(unhashed))
        then = model.encoded[earlier["row"].to_numpy()[unhashed]]
        is_new[unhashed] = np.linalg.norm(now - then, axis=1) > 2e-3 * np.linalg.norm(then, axis=1)
    return is_new


def _folders(offered: pd.DataFrame, earlier: pd.Series) -> pd.Series:
    """Follow a folder that has moved, but not a new table whose pictures lie in the old one."""
    folders, now = offered["folder"].copy(), Path(offered["folder"].iloc[0])
    for then, moved in addresses_of(offered)[folders != earlier].groupby(earlier):
        stays = [
            n
            for n, path in moved[_may_lie_in(str(then), moved)].items()
            if photo_file(Path(str(then)), path) and not photo_file(now, path)
        ]
        folders[stays] = then
    return folders


def _may_lie_in(folder: str, paths: pd.Series) -> BoolArray:
    """Ids need not be files at all, and a folder's listing tells that far quicker than a search."""
    names_in = cache(partial(_names_in, folder))
    parts = (path.rpartition("/") for path in paths.tolist())
    return np.array([_plain(name) in names_in(parent) for parent, _, name in parts], bool)


def _names_in(folder: str, parent: str) -> set[str]:
    for spelt in (parent, *(unicodedata.normalize(form, parent) for form in ("NFC", "NFD"))):
        with suppress(OSError, ValueError):
            return {_plain(path.name) for path in Path(folder, spelt).iterdir()}
    return set()


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
