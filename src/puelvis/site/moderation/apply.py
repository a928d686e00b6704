"""The one way in which a record reaches a model, and which of its entries hides a photo."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from puelvis.core.arrays import BoolArray
from puelvis.core.errors import InputError, log, some
from puelvis.data.quality import GONE
from puelvis.site.feedback.learner import refit, score_new_photos
from puelvis.site.model import storage
from puelvis.site.model.folder import check_target, locked
from puelvis.site.model.model import SavedModel
from puelvis.site.model.record import TAKEDOWNS, Kind, Line, Record, Rule, among, user_keys
from puelvis.site.moderation.recognition import lines_for, originals_of
from puelvis.site.picks.pipeline import precompute

_FORGETTING = {"user", "mark"}
_ELIGIBILITY = ["allowed", "avoided", "demoted"]


def obey(model: SavedModel, record: Record, items: pd.Series | None = None) -> SavedModel:
    """Make the model obey the record, at the cost of what is new to it. Nothing is written.

    `items` are those whose photos the caller has changed.
    """
    items, earlier = pd.Series(dtype="str") if items is None else items, model.record
    changes = record.since(earlier)
    if not changes and not len(items):
        return model
    if changes.tables.keys() & {*_FORGETTING, "feedback", "fingerprint"}:
        record = record.erase_forgotten()
    record = _with_copies(model, record, changes, items)
    new = record.since(earlier).tables.keys()

    model = replace(model, record=record, policy=model.policy.but(show_if=record.conditions))
    if new & {*TAKEDOWNS}:
        model, emptied = _without_takedowns(model)
        items = pd.concat([items, emptied])
    if new & _FORGETTING:
        model = _without_users(model)
    if "rule" in new:
        rules = _lines("rule", model, record.rules, earlier.rules, model.rules)
        model = replace(model, rules=rules)
    if "topic" in new:
        topics = _lines("topic", model, record.topics, earlier.topics, model.topics)
        model = replace(model, topics=topics)

    before, keys = model.catalogue, model.catalogue["key"]
    catalogue = before.assign(
        allowed=~record.holds("rejected", keys) & (before["flaw"] != GONE),
        pinned=record.held("pin").index.get_indexer(keys) + 1,
        **_rule_columns(model, ("rule" in new) | before["item"].isin(items)),
    )
    model = replace(model, catalogue=catalogue)

    differs = (catalogue[_ELIGIBILITY] != before[_ELIGIBILITY]).any(axis=1)
    items = pd.concat([items, before["item"][differs]]).drop_duplicates()
    if len(items):
        model = precompute(model, items)
    if "feedback" in new or (record.names("feedback") and new & _FORGETTING):
        return refit(model, record.feedback)
    return score_new_photos(model) if len(items) else model


def obey_and_save(
    model: SavedModel, folder: Path, merge: Callable[[Record], Record], *, goes_live: bool = True
) -> SavedModel:
    """Replace a folder's model. `merge` gets the record that lies there, and gives the new one.

    A model that is live already takes a takedown even if it cannot apply every rule.
    """
    check_target(folder)
    with locked(folder):
        model = obey(model, merge(storage.read_record(folder)))
        if goes_live:
            check_rules(model)
        return replace(model, id=storage.save(model, folder))


def check_rules(model: SavedModel) -> None:
    """Refuse a model that would let new photos past a rule that hides, before it goes live."""
    for name, rule in model.record.rules.items():
        if not rule.soft and name not in model.rules:
            raise InputError(
                f"This model cannot apply the rule {name!r}, which was taught under another "
                "encoder, on photos that it lacks. Teach it again on this model, or lift it with "
                f"`puelvis avoid MODEL --name {name} --undo`."
            )


def _with_copies(model: SavedModel, record: Record, changes: Record, items: pd.Series) -> Record:
    """Take down the copies of newly fingerprinted photos, and any copy among changed items."""
    if not len(record.held("fingerprint")):
        return record
    catalogue = model.catalogue
    undecided = catalogue[~catalogue["key"].isin(record.tables["photo"].index)]
    changed = undecided[undecided["item"].isin(items)]
    originals = pd.concat(
        [originals_of(model, undecided, changes), originals_of(model, changed, record)]
    )
    copies = catalogue.loc[originals.index]
    if len(names := copies["photo"].unique()):
        log.warning(
            f"Left out {len(names):,} of {len(catalogue):,} photos, as copies of ones taken down "
            f"({some(names)}). `remove-photo --undo` lets one in."
        )
    return record.decide("photo", copies["key"], originals.astype(str))


def _without_takedowns(model: SavedModel) -> tuple[SavedModel, pd.Series]:
    """Return the model less what the record bars, and the items that lost photos."""
    catalogue, record = model.catalogue, model.record
    if (gone := record.bars(catalogue)).all():
        raise InputError("That would leave the model without any photo. Delete its folder instead.")
    is_new = record.forgets(catalogue["author"]) & ~record.holds("erased", catalogue["key"])
    theirs = catalogue[is_new]
    record = record.decide("erased", theirs["key"], user_keys(theirs["author"]).astype(str))
    left = catalogue[~gone].reset_index(drop=True) if gone.any() else catalogue
    return replace(model, record=record, catalogue=left), catalogue["item"][gone]


def _without_users(model: SavedModel) -> SavedModel:
    """Erase the forgotten users' rows of the weights, and what the files still hold of them."""
    if (has_row := model.record.forgets(model.users)).any():
        weights = dict(model.scorer.weights)
        for name in model.scorer.user_tables:
            weights[name] = np.where(has_row[:, None], 0, weights[name])
        scorer = replace(model.scorer, weights=weights)
        model = replace(model, scorer=scorer, users=model.users.mask(has_row))
    # Any outdated row may be theirs. With no stored part to keep, a save leaves those out.
    has_outdated_rows = len(model.encoded) > len(model.catalogue) or "changes" in model.stored
    return replace(model, stored={}) if has_outdated_rows else model


def _lines(
    kind: Kind,
    model: SavedModel,
    rules: Mapping[str, Rule],
    earlier: Mapping[str, Rule],
    held: Mapping[str, tuple[Line, ...]],
) -> dict[str, tuple[Line, ...]]:
    """The lines of an unchanged rule are kept, since learning it again would move them."""
    found = {}
    for name, rule in rules.items():
        is_same = earlier.get(name) == rule
        if lines := held.get(name) if is_same else lines_for(kind, rule, model):
            found[name] = lines
        elif not is_same:
            log.warning(
                f"This model cannot tell which photos are like those of {name!r}, which was taught "
                "under another encoder. Teach it again."
            )
    return found


def _rule_columns(model: SavedModel, is_due: pd.Series) -> dict[str, BoolArray]:
    """Work out which photos that are due are `avoided` by a rule, or `demoted` by a soft one."""
    catalogue = model.catalogue
    found = {name: (catalogue[name] & ~is_due).to_numpy(copy=True) for name in _ELIGIBILITY[1:]}
    for name, caught in caught_by(model, catalogue[is_due]).items():
        found["demoted" if model.record.rules[name].soft else "avoided"][is_due] |= caught
    return found


def why_hidden(model: SavedModel, photo: str) -> list[str]:
    """Return a sentence for each cause. There is none for a photo that is shown, or unknown."""
    listed = model.catalogue[model.catalogue["photo"] == photo]
    if not len(listed):
        is_down = model.record.takes_down(pd.DataFrame({"photo": [photo]})).item()
        return ["It was taken down with `remove-photo`."] if is_down else []
    return [f"It is hidden by {cause}." for cause in hidden_by(model, listed)]


def hidden_by(model: SavedModel, photos: pd.DataFrame) -> dict[str, int]:
    """Count how many of some rows of the catalogue each cause hides."""
    failed = model.record.held("rejected")["name"].reindex(photos["key"]).dropna().value_counts()
    conditions = " and ".join(map(repr, model.record.conditions))
    counts = {
        f"the condition {name!r}" if name else f"the conditions ({conditions})": count
        for name, count in failed.items()
    }
    if gone := int((photos["flaw"] == GONE).sum()):
        counts["the loss of its file"] = gone
    for name, caught in caught_by(model, photos[photos["avoided"]]).items():
        if caught.any() and not model.record.rules[name].soft:
            counts[f"the rule {name!r}"] = int(caught.sum())
    return counts


def caught_by(model: SavedModel, photos: pd.DataFrame) -> dict[str, BoolArray]:
    """Tell for each rule, soft ones too, which of some rows of the catalogue it catches."""
    rows, keys = photos["row"].to_numpy(), photos["key"].to_numpy()
    return {
        name: rule.catches(model.margins(model.rules.get(name, ()), rows), keys)
        for name, rule in model.record.rules.items()
    }


def verdicts(model: SavedModel, name: str) -> pd.DataFrame:
    """Return the catalogue, with what one rule makes of each photo."""
    catalogue, rules = model.catalogue, model.record.rules
    keys, caught = catalogue["key"].to_numpy(), caught_by(model, catalogue)
    others = [caught[other] for other in rules if other != name and not rules[other].soft]
    return catalogue.assign(
        margin=model.margins(model.rules.get(name, ())),
        hides=caught[name],
        example=among(keys, rules[name].examples),
        kept=among(keys, rules[name].kept),
        otherwise_hidden=np.logical_or.reduce([~catalogue["allowed"].to_numpy(), *others]),
    )


def replace_model(model: SavedModel, folder: Path) -> None:
    """Save a finished model. What either it or the one that it replaces has hidden stays so."""

    def merge(older: Record) -> Record:
        if older.conditions and {*older.conditions} != {*model.record.conditions}:
            raise InputError(
                f"The model in {folder} hides photos by --show-if, and this one would show "
                "them. Train with that folder as `out`, to keep its policy, or name another."
            )
        return (model.record.in_force() | older.in_force()).adopt(model.record | older)

    obey_and_save(model, folder, merge)
