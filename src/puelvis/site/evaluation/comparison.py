"""Evaluates what a model serves, on feedback that it has not learnt from."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from puelvis.core.arrays import BoolArray, FloatArray, IntArray
from puelvis.core.errors import InputError
from puelvis.site.evaluation import agreement
from puelvis.site.evaluation.assessment import Assessment, label, list_counts
from puelvis.site.evaluation.clicks import Covers, best_of_item, compare_clicks
from puelvis.site.feedback.learner import refit
from puelvis.site.feedback.summary import summarise, was_learnt
from puelvis.site.feedback.tables import FOLDS, Feedback
from puelvis.site.model.model import SavedModel
from puelvis.site.picks.attributes import users_with_taste
from puelvis.site.picks.index import shown_mask
from puelvis.site.picks.pipeline import Pipeline, answer_pairs
from puelvis.site.picks.request import Pairs, Request

_ENOUGH_FRESH = 0.1
"""With a smaller share of feedback that is new to the model, all is judged fold by fold."""
_STRAY = 0.005
_NOT_REPLAYED = {"explore", "seed", "page_variety", "k"}
_PERSONAL_WORK = 3e8
"""Ordering a user's list costs the square of its length. This bounds the sum."""

Folds = Iterator[tuple[BoolArray, dict[str, "Replay"]]]
"""Some rows of the feedback, and the models that may be judged on them."""
Columns = Mapping[str, FloatArray]
"""Each has a number for each photo of the model, and puts the largest first."""


def compare(models: Mapping[str, SavedModel], feedback: Feedback, columns: Columns) -> Assessment:
    """Compare "model", and perhaps a "baseline", with a random choice and with some `columns`."""
    model = models["model"]
    feedback = feedback.for_model(model)
    tables = {name: each.record.feedback for name, each in models.items()}
    is_learnt = np.zeros(len(feedback.photo), bool)
    overlapping = {name: list[str]() for name in models}
    for name in models:
        for table, summary in tables[name].items():
            if (is_in := was_learnt(feedback, summary)).any():
                is_learnt |= is_in
                overlapping[name].append(table)
    by_fold = is_learnt.mean() > 1 - _ENOUGH_FRESH

    unusable = _unusable(feedback, model) | {"that the model has learnt from": is_learnt & ~by_fold}
    is_usable, left_out = np.ones(len(feedback.photo), bool), {}
    for reason, mask in unusable.items():
        left_out[f"{feedback.unit} {reason}"] = feedback.count(mask & is_usable)
        is_usable &= ~mask
    if not is_usable.any():
        raise InputError(
            f"{feedback.source} has nothing to judge the model on. Left out: "
            f"{list_counts(left_out)}."
        )
    lacking = float(np.mean(~feedback.is_known[by_fold | ~is_learnt]))
    feedback = feedback.where(is_usable)
    feedback, fold = feedback.split() if by_fold else (feedback, np.zeros(len(feedback.photo), int))

    def refit_without(name: str, is_held: BoolArray) -> SavedModel:
        if not by_fold or not overlapping[name]:
            return models[name]
        kept = {key: t for key, t in tables[name].items() if key not in overlapping[name]}
        if not is_held.all():
            kept[min(overlapping[name])] = summarise(feedback.where(~is_held))
        return refit(models[name], kept)

    folds = (
        (is_held, {name: Replay(refit_without(name, is_held), model.catalogue) for name in models})
        for is_held in (fold == number for number in np.unique(fold))
    )
    if feedback.is_clicks:
        found = _compare_covers(model, feedback, folds, columns, lacking)
    else:
        found = _compare_lists(model, feedback, folds, columns)
    notes = found.notes
    if by_fold:
        has = "may have" if feedback.kind == "totals" else "has"
        notes += (
            f"The model {has} learnt from these {feedback.unit}. So they were cut into {FOLDS} "
            "parts, and each was judged by a copy that had learnt from the others instead.",
        )
    return replace(found, left_out=left_out, notes=notes)


def _unusable(feedback: Feedback, model: SavedModel) -> dict[str, BoolArray]:
    rows, is_shown = feedback.rows, shown_mask(model.catalogue)
    unusable = {"of photos that the model lacks": ~feedback.is_known}
    if "propensity" in rows:
        unusable["without a propensity"] = rows["propensity"].isna().to_numpy()
    if not feedback.is_clicks:
        other = feedback.photo if feedback.loser is None else feedback.loser
        unusable["of hidden photos"] = ~(is_shown[feedback.photo] & is_shown[other])
        item = pd.factorize(model.catalogue["item"])[0]
        unusable["between two items"] = item[other] != feedback.item
    return unusable


class Replay:
    """The covers and orders that a model serves, as numbers of `photos`, which it may lack."""

    def __init__(self, model: SavedModel, photos: pd.DataFrame) -> None:
        self.pipeline = Pipeline(model)
        self._model, self._index = model, self.pipeline.index
        self._ids = photos["photo"]
        self._items = self._index.item_ids.get_indexer(photos["item"])
        self._numbers = np.append(pd.Index(photos["key"]).get_indexer(model.catalogue["key"]), -1)

    def knows(self, users: pd.Index) -> BoolArray:
        return users.isin(self._index.user_ids) | users.isin(users_with_taste(self._model))

    def covers(self, feedback: Feedback) -> IntArray:
        """Return the first pick for each impression's `user` and `options`, or -1 for none."""
        options = feedback.rows.get("options", "{}")
        case, cases = self._distinct(feedback.rows["user"], feedback.photo, options)
        requests = {text: self._logged_request(text) for text in cases["options"].unique()}
        return self._picks(cases, [requests[text] for text in cases["options"]])[case, 0]

    def scores(self, users: pd.Series, photo: IntArray) -> FloatArray:
        """Return a number that falls along each user's list. What no list has is last."""
        case, cases = self._distinct(users, photo, "")
        photos = np.unique(photo)
        longest = int(np.bincount(self._items[photos] + 1).max())
        request = self._request({"variety": 0, "among": self._ids.iloc[photos].tolist()}, longest)
        picks = self._picks(cases, [request])
        lists, ranks = np.nonzero(picks >= 0)
        cells = pd.Index(lists * len(self._ids) + picks[lists, ranks])
        return -np.append(ranks, np.inf)[cells.get_indexer(case * len(self._ids) + photo)]

    def _distinct(
        self, users: pd.Series, photo: IntArray, options: pd.Series | str
    ) -> tuple[IntArray, pd.DataFrame]:
        """Number the distinct questions, and list them. All unknown users ask as one visitor."""
        names = users.cat.categories
        user = pd.Categorical(names.where(self.knows(names), "")).take(users.cat.codes)
        rows = pd.DataFrame({"user": user, "item": self._items[photo], "options": options})
        groups = rows.groupby([*rows.columns], observed=True)
        return groups.ngroup().to_numpy(), groups.size().reset_index()

    def _request(self, options: Mapping[str, Any], k: int = 1) -> Request:
        return Request(self._index, self.pipeline.options, k, options)

    def _logged_request(self, text: str) -> Request:
        """Ask what the site asked, or if this model has other options, for the plain cover."""
        options = {name: v for name, v in json.loads(text).items() if name not in _NOT_REPLAYED}
        with suppress(InputError):
            return self._request(options)
        return self._request({})

    def _picks(self, cases: pd.DataFrame, requests: Sequence[Request]) -> IntArray:
        names = cases["user"].tolist()
        users = self._index.user_ids.get_indexer(pd.Index(names))
        pairs = Pairs(users, cases["item"].to_numpy(), np.arange(len(cases)), names)
        return self._numbers[answer_pairs(self.pipeline, requests, pairs).picks["photo"]]


def _compare_covers(
    model: SavedModel, feedback: Feedback, folds: Folds, columns: Columns, lacking: float
) -> Assessment:
    photo = feedback.photo
    firsts: dict[str, IntArray] = {}
    for is_held, served in folds:
        part = feedback.where(is_held)
        for name, each in served.items():
            chosen = firsts.setdefault(name, np.zeros(len(photo), np.int32))
            chosen[is_held] = each.covers(part)
    covers = {name: Covers(by_row=chosen) for name, chosen in firsts.items()}
    item = pd.factorize(model.catalogue["item"])[0]
    # Our own server never explores photos that come last, so its log can judge only policies that
    # pass them over too. A site's own rotation may have shown them.
    is_shown = shown_mask(model.catalogue)
    eligible = best_of_item(1.0 - served["model"].pipeline.comes_last, item, is_shown) > 0
    if np.mean(~eligible[photo] & is_shown[photo]) > _STRAY:
        eligible = is_shown
    for name, values in {**columns, "random": np.ones(len(item))}.items():
        covers[name] = Covers(by_photo=best_of_item(values, item, eligible))
    found = compare_clicks(feedback, item, covers, lacking)
    notes = [
        f"The log shows no photo that comes last, such as one of a person, so {label(name)} is "
        "taken among the others."
        for name, values in columns.items()
        if best_of_item(values, item, is_shown)[~eligible].any()
    ]
    return replace(found, notes=(*found.notes, *notes))


def _compare_lists(
    model: SavedModel, feedback: Feedback, folds: Folds, columns: Columns
) -> Assessment:
    """Hold a visitor's order against everybody's feedback, and each user's against their own."""
    sizes = np.bincount(pd.factorize(model.catalogue["item"])[0])
    fixed = {name: np.nan_to_num(values, nan=-np.inf) for name, values in columns.items()}
    fixed["random"] = np.zeros(len(model.catalogue))
    shared, personal = pd.DataFrame(), pd.DataFrame()
    for is_held, served in folds:
        part = feedback.where(is_held)
        nobody = pd.Series("", part.rows.index, "category")
        pooled = replace(part, rows=part.rows.assign(user=nobody))
        shared = pd.concat([shared, _score_lists(pooled, served, fixed)])
        if (is_chosen := _choose_users(part, served["model"], sizes)).any():
            personal = pd.concat([personal, _score_lists(part.where(is_chosen), served, fixed)])

    # Where people disagree evenly, only their own orders can be right.
    hits = shared if len(shared) else personal
    if not len(hits):
        raise InputError(
            f"{feedback.source} has no two photos of one item of which people preferred "
            "one. Give feedback on several photos of the same items."
        )
    found = agreement.compare_orders(hits.drop(columns=""))
    if not len(personal):
        return found
    own, visitor = personal["model"], personal[""]
    intervals = {"own": agreement.interval(own), "shared": agreement.interval(visitor)}
    return replace(found, personal=intervals | {"gain": agreement.gain_interval(own - visitor)})


def _choose_users(feedback: Feedback, model: Replay, sizes: IntArray) -> BoolArray:
    """Mark the rows of the users whom the model knows, as far as `_PERSONAL_WORK` reaches."""
    users = feedback.rows["user"].cat
    user, item = np.unique([users.codes, feedback.item], axis=1)
    work = np.bincount(user, sizes[item] ** 2, len(users.categories))
    work *= model.knows(users.categories)
    return ((work > 0) & (work.cumsum() - work < _PERSONAL_WORK))[users.codes]


def _score_lists(feedback: Feedback, served: Mapping[str, Replay], fixed: Columns) -> pd.DataFrame:
    """Score each policy on each user's pairs. The model's order for a visitor has the name ""."""
    users, count = feedback.rows["user"].cat, len(fixed["random"])
    start = users.codes.to_numpy(int) * count
    sides = [feedback.photo] if feedback.loser is None else [feedback.photo, feedback.loser]
    cells, cell = np.unique(start + np.array(sides), return_inverse=True)  # Of user and photo.
    loser = None if feedback.loser is None else cell[1]
    pairs = agreement.pairs_of(feedback.rows, start + feedback.item, cell[0], loser)

    user, photo = np.divmod(cells, count)
    who = pd.Series(pd.Categorical.from_codes(user, users.categories))
    scores = {name: each.scores(who, photo) for name, each in served.items()}
    scores |= {name: values[photo] for name, values in fixed.items()}
    is_pooled = (who == "").all()
    visitors = pd.Series("", who.index, "category")
    scores[""] = scores["model"] if is_pooled else served["model"].scores(visitors, photo)
    return agreement.score_pairs(pairs, scores).set_index([photo[pairs.better], photo[pairs.worse]])
