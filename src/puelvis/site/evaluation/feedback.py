"""Holds what a model serves against feedback that it has not learnt from."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from puelvis.core.arrays import BoolArray, FloatArray, IntArray
from puelvis.core.errors import InputError
from puelvis.site.evaluation import agreement
from puelvis.site.evaluation.agreement import Preferences
from puelvis.site.evaluation.assessment import Assessment, label
from puelvis.site.evaluation.clicks import Covers, best_of_item, compare_clicks
from puelvis.site.evaluation.off_policy import Interval
from puelvis.site.evaluation.preferences import compare_orders, pairs_of
from puelvis.site.evaluation.replay import Replay
from puelvis.site.feedback.learner import fitted
from puelvis.site.feedback.placed import FOLDS, Placed
from puelvis.site.feedback.summary import was_learnt
from puelvis.site.feedback.tables import FeedbackTable
from puelvis.site.model.model import SavedModel
from puelvis.site.picks.index import shown

_ENOUGH_FRESH = 0.1
"""With a smaller share of feedback that is new to the model, all is judged fold by fold."""
_STRAY = 0.005
_PERSONAL_WORK = 3e8
"""Ordering a user's list costs the square of its length. This bounds the sum."""

Models = Iterator[tuple[BoolArray, dict[str, Replay]]]
"""Some rows of the feedback, and the models that may be judged on them."""


def compare(
    models: Mapping[str, SavedModel], feedback: FeedbackTable, columns: Mapping[str, FloatArray]
) -> Assessment:
    """Compare "model", and perhaps a "baseline", with a random choice and with some `columns`.

    A column has a number for each photo of the model, and puts the largest first.
    """
    model = models["model"]
    placed, left_out = Placed.of(feedback, model), {}
    tables = {name: each.record.feedback for name, each in models.items()}
    is_learnt, stale = np.zeros(len(placed.photo), bool), {name: set[str]() for name in models}
    for name, held in tables.items():
        for table, summary in held.items():
            if (is_in := was_learnt(placed.feedback, summary)).any():
                is_learnt |= is_in
                stale[name].add(table)
    is_fit = np.ones(len(placed.photo), bool)
    unfit = _unfit(placed, model)
    by_fold = is_learnt.mean() > 1 - _ENOUGH_FRESH
    if not by_fold:
        unfit["that the model has learnt from"] = is_learnt
    for reason, mask in unfit.items():
        left_out[f"{feedback.unit} {reason}"] = placed.count(mask & is_fit)
        is_fit &= ~mask
    if not is_fit.any():
        gone = ", ".join(f"{count:,} {why}" for why, count in left_out.items() if count)
        raise InputError(f"{feedback.source} has nothing to judge the model on. Left out: {gone}.")
    placed = placed.where(is_fit)
    placed, fold = placed.folded() if by_fold else (placed, np.zeros(len(placed.photo), int))

    def judged() -> Models:
        for number in np.unique(fold):
            is_held, copies = fold == number, dict(models)
            for name in filter(stale.get, models if by_fold else ()):
                kept = {key: t for key, t in tables[name].items() if key not in stale[name]}
                rest = {} if is_held.all() else {min(stale[name]): placed.where(~is_held).summary()}
                copies[name] = fitted(models[name], kept | rest)
            yield is_held, {name: Replay(copy, model.catalogue) for name, copy in copies.items()}

    found = (_clicks if feedback.is_clicks else _orders)(model, placed, judged(), columns)
    notes = found.notes
    if by_fold:
        notes += (
            f"The model has learnt from these {feedback.unit}. So they were cut into {FOLDS} "
            "parts, and each was judged by a copy that had learnt from the others instead.",
        )
    elif feedback.kind == "totals" and any(map(_has_clicks, tables.values())):
        notes += ("Totals must not include any impression that the model has learnt from.",)
    return replace(found, left_out=left_out, notes=notes)


def _has_clicks(tables: Mapping[str, pd.DataFrame]) -> bool:
    return any("exposure" in table for table in tables.values())


def _unfit(placed: Placed, model: SavedModel) -> dict[str, BoolArray]:
    rows, is_shown = placed.feedback.rows, shown(model.catalogue)
    unfit = {"of photos that the model lacks": ~placed.is_known}
    if "propensity" in rows:
        unfit["without a propensity"] = rows["propensity"].isna().to_numpy()
    if not placed.feedback.is_clicks:
        other = placed.photo if placed.loser is None else placed.loser
        unfit["of hidden photos"] = ~(is_shown[placed.photo] & is_shown[other])
        unfit["between two items"] = pd.factorize(model.catalogue["item"])[0][other] != placed.item
    return unfit


def _clicks(
    model: SavedModel, placed: Placed, models: Models, columns: Mapping[str, FloatArray]
) -> Assessment:
    rows, photo = placed.feedback.rows, placed.photo
    firsts: dict[str, IntArray] = {}
    for is_held, served in models:
        part = placed.where(is_held)
        for name, each in served.items():
            chosen = firsts.setdefault(name, np.zeros(len(photo), np.int32))
            chosen[is_held] = each.covers(part.feedback.rows, part.item, part.photo)
    covers = {name: Covers(by_row=chosen) for name, chosen in firsts.items()}
    item = pd.factorize(model.catalogue["item"])[0]
    # Our own server never explores photos that come last, so its log can judge only policies that
    # pass them over too. A site's own rotation may have shown them.
    is_shown = shown(model.catalogue)
    eligible = best_of_item(1.0 - served["model"].is_last(), item, is_shown) > 0
    if np.mean(~eligible[photo] & is_shown[photo]) > _STRAY:
        eligible = is_shown
    for name, values in {**columns, "random": np.ones(len(item))}.items():
        covers[name] = Covers(by_photo=best_of_item(values, item, eligible))
    found = compare_clicks(rows, photo, item, covers)
    notes = [
        f"The log shows no photo that comes last, such as one of a person, so {label(name)} is "
        "taken among the others."
        for name, values in columns.items()
        if best_of_item(values, item, is_shown)[~eligible].any()
    ]
    return replace(found, notes=(*found.notes, *notes))


def _orders(
    model: SavedModel, placed: Placed, models: Models, columns: Mapping[str, FloatArray]
) -> Assessment:
    """Hold a visitor's order against everybody's feedback, and each user's against their own."""
    item = pd.factorize(model.catalogue["item"])[0]
    shared, personal = _Tally(), _Tally()
    fixed = {name: np.nan_to_num(values, nan=-np.inf) for name, values in columns.items()}
    fixed["random"] = np.zeros(len(item))
    for is_held, served in models:
        part = placed.where(is_held)
        pairs = pairs_of(part.feedback.rows, part.item, part.photo, part.loser)
        photos = np.union1d(part.photo, part.photo if part.loser is None else part.loser)
        visitors = pd.Series("", photos, "category")
        scores = {name: np.zeros(len(item)) for name in served}
        for name, each in served.items():
            scores[name][photos] = each.scores(visitors, item[photos], photos)
        shared.add(pairs, {n: agreement.hits(pairs, s) for n, s in (scores | fixed).items()})
        _add_users(personal, part, item, served, scores["model"], fixed)

    own: dict[str, Interval] = {}
    if personal:
        pairs, hits = personal.total()
        own = {
            "own": agreement.agreement(pairs, hits["model"]),
            "shared": agreement.agreement(pairs, visitor := hits.pop("")),
            "gain": agreement.gain(pairs, hits["model"], visitor),
        }
        if not shared:  # People disagree so evenly that only their own orders can be right.
            return replace(compare_orders(pairs, hits), personal=own)
    if not shared:
        raise InputError(
            f"{placed.feedback.source} has no two photos of one item of which people preferred "
            "one. Give feedback on several photos of the same items."
        )
    return replace(compare_orders(*shared.total()), personal=own)


class _Tally:
    """Pairs of photos, and how each policy did on them."""

    def __init__(self) -> None:
        self._parts: list[tuple[Preferences, dict[str, FloatArray]]] = []

    def __bool__(self) -> bool:
        return any(len(pairs.better) for pairs, _ in self._parts)

    def add(self, pairs: Preferences, hits: dict[str, FloatArray]) -> None:
        self._parts.append((pairs, hits))

    def total(self) -> tuple[Preferences, dict[str, FloatArray]]:
        pairs, hits = zip(*self._parts, strict=True)
        joined = {name: np.concatenate([part[name] for part in hits]) for name in hits[0]}
        return Preferences(*np.concatenate(pairs, axis=1)), joined


def _add_users(
    tally: _Tally,
    placed: Placed,
    item: IntArray,
    served: Mapping[str, Replay],
    visitor: FloatArray,
    fixed: Mapping[str, FloatArray],
) -> None:
    """Count the pairs of each user whom the model knows. A visitor's order has the name ""."""
    users = placed.feedback.rows["user"].cat
    user, count = users.codes.to_numpy(int), len(item)
    lists = np.unique(np.column_stack([user, placed.item]), axis=0)
    work = np.bincount(lists[:, 0], np.bincount(item)[lists[:, 1]] ** 2, len(users.categories))
    work *= served["model"].knows(users.categories)
    is_chosen = (work > 0) & (work.cumsum() - work < _PERSONAL_WORK)
    if not is_chosen.any():
        return
    placed, user = placed.where(is_chosen[user]), user[is_chosen[user]]
    sides = [placed.photo] if placed.loser is None else [placed.photo, placed.loser]
    cells, cell = np.unique(user * count + np.array(sides), return_inverse=True)
    loser = None if placed.loser is None else cell[1]
    pairs = pairs_of(placed.feedback.rows, user * count + placed.item, cell[0], loser)
    who = pd.Series(pd.Categorical.from_codes(cells // count, users.categories))
    photo = cells % count
    scores = {name: each.scores(who, item[photo], photo) for name, each in served.items()}
    scores |= {name: values[photo] for name, values in {**fixed, "": visitor}.items()}
    hits = {name: agreement.hits(pairs, values) for name, values in scores.items()}
    tally.add(Preferences(photo[pairs.better], photo[pairs.worse]), hits)
