"""The one way in which a record reaches a model, and which of its entries hides a photo."""

import copy
import logging
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from puelvis.core.arrays import BoolArray
from puelvis.core.errors import InputError
from puelvis.site.feedback.learner import fitted, scored
from puelvis.site.model.model import SavedModel
from puelvis.site.model.record import TAKEDOWNS, Line, Record, Rule, among
from puelvis.site.moderation.rules import line_for, margins
from puelvis.site.picks.stages import precompute

log = logging.getLogger(__name__)

LEARNT_FROM_FORGOTTEN = "learnt_from_forgotten"
"""Set in a model's `about` once its shared weights have seen a user who is now forgotten."""
_FORGETTING = {"user", "mark"}
_ELIGIBILITY = ["allowed", "avoided", "demoted"]


def obey(model: SavedModel, record: Record, items: pd.Series | None = None) -> SavedModel:
    """Make the model obey the record, at the cost of what is new to it. Nothing is written.

    `items` are those whose photos the caller has changed.
    """
    items = pd.Series(dtype="str") if items is None else items
    new, earlier = record.since(model.record).tables, model.record
    if not new and not len(items):
        return model
    model = replace(model, record=record, policy=model.policy.but(show_if=record.conditions))
    if new.keys() & {*TAKEDOWNS}:
        model, emptied = _without_takedowns(model)
        items = pd.concat([items, emptied])
    has_outdated_rows = len(model.encoded) > len(model.catalogue) or "changes" in model.stored
    if new.keys() & _FORGETTING and has_outdated_rows:
        # Any of those may be theirs. With no stored part to keep, a save leaves them out.
        model = replace(model, stored={})

    before, keys = model.catalogue, model.catalogue["key"]
    pins = record.held("pin").index
    columns = {"allowed": ~record.holds("rejected", keys), "pinned": pins.get_indexer(keys) + 1}
    model = replace(
        model,
        catalogue=before.assign(**columns),
        rules=_lines(model, record.rules, earlier.rules, model.rules),
        topics=_lines(model, record.topics, earlier.topics, model.topics),
    )
    model = _with_rules(model, np.full(len(keys), "rule" in new) | before["item"].isin(items))

    differs = (model.catalogue[_ELIGIBILITY] != before[_ELIGIBILITY]).any(axis=1)
    if len(items := pd.concat([items, before["item"][differs]]).drop_duplicates()):
        model = precompute(model, items)
    if "feedback" in new or (record.names("feedback") and new.keys() & _FORGETTING):
        return fitted(model, record.feedback)
    return scored(model) if len(items) else model


def _without_takedowns(model: SavedModel) -> tuple[SavedModel, pd.Series]:
    """Return the model less what the record bars, and the items that lost photos."""
    catalogue, record = model.catalogue, model.record
    is_theirs, has_row = record.forgets(catalogue["author"]), record.forgets(model.users)
    if (gone := is_theirs | record.takes_down(catalogue)).all():
        raise InputError("That would leave the model without any photo. Delete its folder instead.")
    if has_row.any():
        scorer = copy.deepcopy(model.scorer)
        for table in scorer.user_tables(len(model.users)).values():
            table.weight.data[np.flatnonzero(has_row)] = 0
        model = replace(model, scorer=scorer, users=model.users.mask(has_row))
    if is_theirs.any() or has_row.any():
        model = replace(model, about=model.about | {LEARNT_FROM_FORGOTTEN: True})
    left = catalogue[~gone].reset_index(drop=True) if gone.any() else catalogue
    return replace(model, catalogue=left), catalogue["item"][gone]


def _lines(
    model: SavedModel,
    rules: Mapping[str, Rule],
    earlier: Mapping[str, Rule],
    held: Mapping[str, Line],
) -> dict[str, Line]:
    """The line of an unchanged rule is kept, since learning it again would move it."""
    lines = {}
    for name, rule in rules.items():
        is_same = earlier.get(name) == rule
        if line := held.get(name) if is_same else line_for(rule, model):
            lines[name] = line
        elif not is_same:
            log.warning(
                f"This model cannot tell which photos are like those of {name!r}, which was taught "
                "under another encoder. Teach it again."
            )
    return lines


def _with_rules(model: SavedModel, is_due: pd.Series) -> SavedModel:
    """Mark which of the photos that are due are `avoided` by a rule, or `demoted` by a soft one."""
    catalogue, due = model.catalogue, np.flatnonzero(is_due)
    rows, keys = (catalogue[name].to_numpy()[due] for name in ("row", "key"))
    found = {name: (catalogue[name] & ~is_due).to_numpy(copy=True) for name in _ELIGIBILITY[1:]}
    for name, rule in model.record.rules.items():
        caught = rule.catches(margins(model, model.rules.get(name), rows), keys)
        found["demoted" if rule.soft else "avoided"][due] |= caught
    return replace(model, catalogue=catalogue.assign(**found))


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
    for name, caught in caught_by(model, photos[photos["avoided"]]).items():
        if caught.any() and not model.record.rules[name].soft:
            counts[f"the rule {name!r}"] = int(caught.sum())
    return counts


def caught_by(model: SavedModel, photos: pd.DataFrame) -> dict[str, BoolArray]:
    """Tell for each rule, soft ones too, which of some rows of the catalogue it catches."""
    rows, keys = photos["row"].to_numpy(), photos["key"].to_numpy()
    return {
        name: rule.catches(margins(model, model.rules.get(name), rows), keys)
        for name, rule in model.record.rules.items()
    }


def verdicts(model: SavedModel, name: str) -> pd.DataFrame:
    """Return the catalogue, with what one rule makes of each photo."""
    catalogue, rules = model.catalogue, model.record.rules
    keys, caught = catalogue["key"].to_numpy(), caught_by(model, catalogue)
    others = [caught[other] for other in rules if other != name and not rules[other].soft]
    return catalogue.assign(
        margin=margins(model, model.rules.get(name)),
        hides=caught[name],
        example=among(keys, rules[name].examples),
        kept=among(keys, rules[name].kept),
        otherwise_hidden=np.logical_or.reduce([~catalogue["allowed"].to_numpy(), *others]),
    )
