"""Changes a saved model's decisions, in a folder or under a registered name."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import pandas as pd

from puelvis.core.arrays import IntArray
from puelvis.core.errors import InputError, UnknownError, log, some
from puelvis.io.files import as_path
from puelvis.io.ids import column_as_text, match_id, photo_ids
from puelvis.site.edits.sources import Model, is_registered, local_model, name_of, with_version
from puelvis.site.model import storage
from puelvis.site.model.folder import locked, read_manifest, sweep
from puelvis.site.model.model import SavedModel
from puelvis.site.model.record import Kind, Record, Rule, Vectors, keys_of
from puelvis.site.moderation.apply import obey
from puelvis.site.moderation.recognition import (
    fit_rule,
    for_another_encoder,
    originals_of,
    with_fingerprints,
)
from puelvis.site.picks.index import shown_mask

Edit = tuple[SavedModel, SavedModel]
"""The model as it was, and as it is."""


def edit(model: Model, change: Callable[[SavedModel], SavedModel], *, check: bool = True) -> Edit:
    """Change a model. An edit that leaves the large arrays alone need not `check` them."""
    folder = local_model(with_version(model))
    read_manifest(folder)
    with locked(folder):
        sweep(folder, read_manifest(folder))  # An earlier edit may have been killed.
        before = storage.load(folder, check_arrays=check)
        after = change(before)
        if after is not before:
            if is_registered(model):  # First, so that nothing seems done that MLflow refused.
                from puelvis.site.registry.versions import Registry

                Registry().decide(name_of(model), after.record.since(before.record))
            after = replace(after, id=storage.save(after, folder))
    return before, after


def decide(model: Model, change: Callable[[SavedModel], Record]) -> Edit:
    """Change a model's record, and make the model obey it."""
    return edit(model, lambda before: obey(before, change(before)), check=False)


def counts(before: SavedModel, after: SavedModel, added: int = 0) -> dict[str, int]:
    return {
        "photos": len(after.catalogue),
        "items": after.catalogue["item"].nunique(),
        "added": added,
        "removed": len(before.catalogue) + added - len(after.catalogue),
    }


def remove_photos(model: Model, photos: Sequence[str]) -> dict[str, int]:
    """Their ids leave the files. Their rows stay in the arrays, under no name."""

    def change(model: SavedModel) -> Record:
        catalogue, record = model.catalogue, model.record
        ids, places = find_photos(model, photos)
        is_known = (places >= 0) | _are_down(record, ids)
        if not is_known.all():
            raise _unknown(ids[~is_known])
        gone = catalogue.take(places[places >= 0])
        # One that is down already is decided anew, since it may have been undone elsewhere.
        record = record.decide("photo", keys_of(ids[places < 0])).with_takedowns(gone)
        record = with_fingerprints(record, model, gone)
        copies = originals_of(model, catalogue, record.since(model.record))
        is_twin = record.takes_down(catalogue) | catalogue.index.isin(copies.index)
        # The same picture may be another's honest upload, which is for a person to judge.
        twins = catalogue[is_twin & ~catalogue["key"].isin(gone["key"])]
        upload = pd.MultiIndex.from_frame(twins[["author", "item"]])
        spared = twins[~upload.isin(pd.MultiIndex.from_frame(gone[["author", "item"]]))]
        if len(spared):
            log.warning(
                f"The same picture is still shown as {some(spared['photo'])}, under another user "
                "or item. Take that down too, unless it belongs there."
            )
        return record.decide("photo", spared["key"], holds=False)

    return counts(*decide(model, change))


def _are_down(record: Record, photos: pd.Series) -> np.ndarray:
    return record.takes_down(photos.to_frame("photo"))


def forget_users(model: Model, users: Sequence[str]) -> Edit:
    """Erase the users' photos, ids, vectors and feedback, and keep their later photos out."""

    def change(model: SavedModel) -> SavedModel:
        known = pd.concat([model.catalogue["author"], model.users.dropna()])
        ids = _as_listed(pd.Series(users, dtype="str"), known)
        if (ids == "").any():
            raise InputError("A user's id is blank. Nothing was changed.")
        return obey(model, model.record.with_forgotten(ids))

    return edit(model, change)


def lift_takedowns(model: Model, photos: Sequence[str] = (), users: Sequence[str] = ()) -> int:
    """Let photos or users in again. Returns how many there were."""

    def change(model: SavedModel) -> Record:
        record, theirs = model.record, column_as_text(pd.Series(users, dtype="str"))
        ids = find_photos(model, photos)[0]
        lifted = record.without_takedowns(ids, theirs)
        if len(others := ids[~_are_down(record, ids)]):
            raise InputError(f"{some(others)} was not taken down. Nothing was changed.")
        if len(others := theirs[~record.forgets(theirs)]):
            raise InputError(f"{some(others)} was not forgotten. Nothing was changed.")
        return lifted

    decide(model, change)
    return len({*photos, *users})


def pin(model: Model, photos: Sequence[str], *, undo: bool = False) -> SavedModel:
    def change(model: SavedModel) -> Record:
        ids, places = find_photos(model, photos)
        if undo and len(others := ids[~model.record.holds("pin", keys_of(ids))]):
            raise InputError(f"{some(others)} is not pinned. Nothing was changed.")
        if undo:
            return model.record.undo("pin", keys_of(ids))
        if (places < 0).any():
            raise _unknown(ids[places < 0])
        pinned = model.catalogue.take(places)
        if len(hidden := pinned["photo"][~shown_mask(pinned)]):
            log.warning(f"{some(hidden)} is hidden, which outranks a pin. `puelvis why` says why.")
        return model.record.decide("pin", pinned["key"])

    return decide(model, change)[1]


def teach(
    model: Model,
    kind: Kind,
    name: str,
    photos: Sequence[str] = (),
    keep: Sequence[str] = (),
    texts: Sequence[str] = (),
    *,
    soft: bool | None = None,
    weights: Path | None = None,
) -> Edit:
    """Make a rule or a topic, or teach the one of this name more. A photo may also be a file."""
    from puelvis.encoders.words import encode_kind

    def change(before: SavedModel) -> Record:
        if not before.can_learn_rules:
            raise InputError(
                f"{model} was trained by version 0.1, and cannot tell what photos are alike. "
                "Train again into this folder: its takedowns carry over."
            )
        record, encoder = before.record, before.encoder
        rule = (record.rules if kind == "rule" else record.topics).get(name)
        if rule and not rule.fits(encoder, before.features):
            rule = for_another_encoder(rule, before)
        rule = rule or Rule(name, encoder)
        (hide, files), (spare, kept_files) = (_examples(before, p, weights) for p in (photos, keep))
        if hide & spare:
            raise InputError("A photo is both an example and one to --keep. Nothing was changed.")
        rule = replace(
            rule,
            examples=tuple(sorted({*rule.examples} - spare | hide)),
            kept=tuple(sorted({*rule.kept} - hide | spare)),
            files=tuple(dict.fromkeys(rule.files + files)),
            kept_files=tuple(dict.fromkeys(rule.kept_files + kept_files)),
            texts=tuple(dict.fromkeys([*rule.texts, *texts])),
            soft=rule.soft if soft is None else soft,
        )
        words = encode_kind(encoder, rule.texts, weights) if rule.texts else None
        return record.with_named(kind, name, fit_rule(kind, rule, before, words).to_json())

    return decide(model, change)


def _examples(
    model: SavedModel, photos: Sequence[str], weights: Path | None
) -> tuple[set[int], Vectors]:
    """Return the keys of those in the catalogue, and the vectors of the other files."""
    places = find_photos(model, photos)[1]
    files = [as_path(photos[n]) for n in np.flatnonzero(places < 0).tolist()]
    # pathlib's own test raises for an id that is too long for a file's name.
    if unknown := [str(file) for file in files if not os.path.isfile(file)]:  # noqa: PTH113
        raise UnknownError(
            f"The model has no photo {some(unknown)}, nor is that a file. Nothing was changed."
        )
    vectors = []
    if files:
        from puelvis.encoders.encoder import encode_photos

        vectors = encode_photos(model.encoder, weights, files).tolist()
    keys = model.catalogue["key"].to_numpy()[places[places >= 0]]
    return set(keys.tolist()), tuple(map(tuple, vectors))


def find_photos(model: SavedModel, photos: Sequence[str]) -> tuple[pd.Series, IntArray]:
    """Return the photos' ids as the model spells them, and their places; -1 for one that it lacks.

    A photo may also be named by its address, by a server's URL for it, or by the path of its file.
    """
    catalogue, listed = model.catalogue, pd.Index(model.catalogue["photo"])
    ids = _as_listed(photo_ids(pd.Series(photos, dtype="str")), catalogue["photo"])
    places = listed.get_indexer(ids)
    missing = np.flatnonzero((places < 0) & ~_are_down(model.record, ids))
    if len(missing):
        folders = catalogue["folder"].unique()
        addressed = catalogue[catalogue["address"] != ""]
        by_address = dict(zip(_unsigned(addressed["address"]), addressed["photo"], strict=True))
        by_address |= dict(zip(addressed["address"], addressed["photo"], strict=True))
        for n in missing.tolist():
            spellings = _spellings(ids[n], folders)
            named = pd.Series([by_address.get(text, text) for text in spellings], dtype="str")
            known = named[(listed.get_indexer(named) >= 0) | _are_down(model.record, named)]
            ids[n] = known.iloc[0] if len(known) else ids[n]
        places = listed.get_indexer(ids)
    return ids, places


def _unsigned(addresses: pd.Series) -> pd.Series:
    """Drop each query, unless it is what tells two addresses apart."""
    bare = addresses.str.replace(r"\?.*", "", regex=True)
    return bare.where(~bare.duplicated(keep=False), addresses)


def _spellings(photo: str, folders: Sequence[str]) -> list[str]:
    """What else a text might name."""
    found = [photo, photo.partition("?")[0]]
    try:
        # A proxy may serve us under any prefix, and an id may itself start with photos/.
        parts = ("/" + urlsplit(photo).path.removeprefix("/")).split("/photos/", 1)
        found += [unquote(rest) for rest in parts[1:] if photo.startswith(("/", "http"))]
        path = Path(photo).resolve()
    except (ValueError, OSError):
        return found
    return found + [path.relative_to(f).as_posix() for f in folders if path.is_relative_to(f)]


def _as_listed(asked: pd.Series, known: pd.Series) -> pd.Series:
    """Spell ids as the model does."""
    ids = column_as_text(asked)
    if ids.isin(known[known.isin(ids)]).all():
        return ids
    held = set(known.tolist())
    return ids.map(lambda text: match_id(text, held))


def _unknown(photos: pd.Series) -> UnknownError:
    return UnknownError(f"The model has no photo {some(photos)}. Nothing was changed.")
