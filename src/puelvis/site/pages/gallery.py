"""A gallery of models side by side: its pairs, a card for each, and the view of samplers."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from itertools import permutations, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from puelvis.core.arrays import IntArray
from puelvis.core.errors import InputError, UnknownError, did_you_mean, some
from puelvis.core.settings import Settings
from puelvis.data.dataset import Dataset
from puelvis.data.split import Train
from puelvis.data.triads import NO_USER
from puelvis.io.files import check_writable, is_ours
from puelvis.io.ids import as_text, match_id
from puelvis.site.edits.sources import is_registered
from puelvis.site.explainer import Explainer
from puelvis.site.model.model import SavedModel
from puelvis.site.moderation.apply import hidden_by
from puelvis.site.pages.html import Album, Tile, avoid_command

_OWN, _EXAMPLES, _SAMPLE = 11, 5, 4096


class Column(NamedTuple):
    """One model of a page."""

    explainer: Explainer
    address: str | None
    """A folder or a registered model. None for one in memory, which no command can edit."""

    @property
    def model(self) -> SavedModel:
        return self.explainer.model

    @property
    def label(self) -> str:
        """Name the model without saying where it lies, since a page gets mailed."""
        settings, address = self.model.scorer.settings, self.address
        if address and not is_registered(address) and Path(address).is_absolute():
            address = Path(address).name
        method = " + ".join(name for name in (settings.model, settings.sampler) if name != "none")
        return f"{method} ({address})" if address else method


def check_page(out: Path) -> None:
    """Refuse a name that is meant for, or taken by, a file of another kind."""
    is_free = not out.suffix and (not out.exists() or is_ours(out, "(?i)^<!doctype html"))
    if not (is_free or out.suffix.lower() in (".html", ".htm")):
        raise InputError(f"--out {out} is no page. Name a file that ends in .html.")
    check_writable(out)


def _hidden_photos(columns: Sequence[Column], by_rules: bool) -> dict[str, str]:
    """Return what any of the models hides and why, so that it does not show through another."""
    hidden: dict[str, str] = {}
    models = [column.model for column in columns]
    for model in models:
        listed, photos = model.catalogue, model.catalogue["photo"]
        if by_rules:
            hidden |= dict.fromkeys(photos[listed["avoided"]], "Hidden by another model's rule.")
        cause = "In another of these models, it fails --show-if or has lost its file."
        hidden |= dict.fromkeys(photos[~listed["allowed"]], cause)
    for model, other in permutations(models, 2):
        barred = model.catalogue["photo"][other.record.bars(model.catalogue)]
        hidden |= dict.fromkeys(barred, "Taken down in another of these models.")
    return hidden


def named_users(columns: Sequence[Column], users: pd.Index) -> pd.Index:
    """Leave out placeholders, and those whom any of the models has forgotten."""
    users = users[(users != "") & ~users.str.startswith(NO_USER)]
    for column in columns:
        users = users[~column.model.record.forgets(users)]
    return users


def item_name(columns: Sequence[Column], item: str) -> str:
    """The last model that has a name for the item gives it."""
    names = (column.explainer.item_name(item) for column in reversed(columns))
    return next((name for name in names if name != item), item)


class Cards(Album):
    """Lays picks out for the templates. Every tile passes here, and none shows a hidden photo.

    The exception is a pick that only a rule hides, with `shows_avoided`. It names the rule.
    """

    def __init__(
        self, columns: Sequence[Column], moved_to: Path | None, shows_avoided: bool = False
    ) -> None:
        super().__init__([column.model for column in columns], moved_to)
        self.columns, self.hidden = columns, _hidden_photos(columns, by_rules=True)
        self._hidden_picks = self.hidden
        if shows_avoided:
            self._hidden_picks = _hidden_photos(columns, by_rules=False)

    def heading(self, labels: Sequence[str]) -> dict[str, Any]:
        return {
            "labels": labels,
            "commands": [each.address and avoid_command(each.address) for each in self.columns],
            "synthetic": any(column.model.about["synthetic"] for column in self.columns),
        }

    def own(self, user: str) -> dict[str, Any]:
        index = self.columns[-1].explainer.index
        photos = [photo for photo in index.photos_of(user) if user and photo not in self.hidden]
        items = pd.Series([index.items[index.item[index.photo_number(p)]] for p in photos])
        # One photo of each review comes first, to show the breadth of the user's taste.
        first = items.groupby(items).cumcount().sort_values(kind="stable").index[:_OWN]
        tiles = [self.tile(photos[n], index.item_name(items[n])) for n in first]
        return {"user": user, "total": len(photos), "own": tiles}

    def picks(
        self, pairs: pd.DataFrame, places: Iterable[int], k: int, options: Mapping[str, Any]
    ) -> list[dict[str, Any]]:
        """Return the cards of the pairs at some places. The others are asked too, as on a page."""
        tables = [column.explainer.explain_many(pairs, k, **options) for column in self.columns]
        cards = []
        for place in places:
            user, item = pairs[["user", "item"]].iloc[place]
            columns = [self._column(table.loc[[place]], user) for table in tables]
            name = item_name(self.columns, item)
            cards.append(self.own(user) | {"item": item, "name": name, "columns": columns})
        return cards

    def _column(self, picks: pd.DataFrame, user: str) -> dict[str, Any]:
        status, is_personal = picks[["status", "personalised"]].iloc[0]
        note = status if status != "ok" else "not personalised" if user and not is_personal else ""
        tiles = [self._tile(pick) for pick in picks.dropna(subset="photo").itertuples()]
        return {"note": note, "tiles": tiles}

    def _tile(self, pick: Any) -> Tile | str:
        """Return the tile, or the words that stand in its place."""
        if pick.photo in self._hidden_picks:
            return self._hidden_picks[pick.photo]
        words = self._name_rules(pick.photo) if pick.photo in self.hidden else pick.why
        reason = None if pd.isna(pick.reason) or pick.reason in self.hidden else pick.reason
        return self.tile(pick.photo, words, reason, pick.crop)

    def _name_rules(self, photo: str) -> str:
        rules: list[str] = []
        for model in (column.model for column in self.columns):
            rules += hidden_by(model, model.catalogue[model.catalogue["photo"] == photo])
        return f"In the other model, {' and '.join(rules)} hides it."


def choose_pairs(
    columns: Sequence[Column], users: Sequence[str], items: Sequence[str], count: int
) -> pd.DataFrame:
    """Default to users with many reviews, each with a popular item that is new to them."""
    models = [column.model for column in columns]
    authors = [pd.Index(model.catalogue["author"].unique()) for model in models]
    if users:
        known = reduce(pd.Index.union, (column.explainer.index.user_ids for column in columns))
        users = _match_known("user", users, {"", *named_users(columns, known)})
    items = _match_known("item", items, set().union(*(c.explainer.index.items for c in columns)))

    catalogue = models[0].catalogue
    reviews = catalogue[["author", "item"]].drop_duplicates()
    if not users:
        active = named_users(columns, reviews["author"].value_counts().index)
        shared = active.intersection(reduce(pd.Index.intersection, authors), sort=False)
        users = (shared if len(shared) else active)[:count].tolist()
    if items:
        return pd.DataFrame(product(users or [""], items), columns=["user", "item"])
    popular, pairs = catalogue["item"].value_counts().index, []
    for other in models[1:]:
        popular = popular[popular.isin(other.catalogue["item"].unique())]
    if not len(popular):
        raise InputError("These models have no item in common. Give each a gallery of its own.")
    for turn, user in enumerate(users):
        new = popular.difference(reviews["item"][reviews["author"] == user], sort=False)
        choices = new if len(new) else popular
        pairs.append((user, choices[turn % len(choices)]))
    return pd.DataFrame(pairs or product([""], popular[:count]), columns=["user", "item"])


def _match_known(kind: str, asked: Sequence[str], known: set[str]) -> list[str]:
    found = [match_id(as_text(name), known) for name in asked]
    if unknown := [name for name in found if name not in known]:
        hint = did_you_mean(unknown[0], known)
        visitor = " --user '' shows a visitor." if kind == "user" else ""
        raise UnknownError(f"The model has no {kind} {some(unknown)}.{hint}{visitor}")
    return found


def sampler_cards(
    cards: Cards, dataset: Dataset, names: Sequence[str], users: Iterable[str]
) -> list[dict[str, Any]]:
    """Return a card for each user, with each sampler's verdicts on a sample of others' photos."""
    from puelvis.sampling import fit_sampler  # It imports torch.

    models = [column.model for column in cards.columns]
    trained = {model.scorer.settings.sampler: model.scorer.settings for model in models}
    names = names or [n for n in trained if n not in ("none", "uniform", "published")] or ["pu"]
    # The dataset may still hold photos that were taken down from the model.
    if not len(photos := np.flatnonzero(dataset.photo_ids.isin(models[0].catalogue["photo"]))):
        raise InputError(f"{dataset.name} holds none of the model's photos.")
    train = Train.of(dataset, photos)
    ids, authors = dataset.photo_ids[photos], dataset.user_ids[train.dataset_users]
    shown = np.flatnonzero(~ids.isin(list(cards.hidden)))
    sample = np.random.default_rng(0).permutation(shown)[:_SAMPLE]

    def tiles(numbers: IntArray) -> list[Tile]:
        return [cards.tile(photo) for photo in ids[numbers[:_EXAMPLES]]]

    found: list[dict[str, Any]]
    found = [cards.own(user) | {"samplers": {}} for user in users if user in authors]
    for name in names:
        sampler = fit_sampler(trained.get(name) or Settings(sampler=name), train)
        for card in found:
            user = authors.get_loc(card["user"])
            others = sample[train.user[sample] != user]
            is_admitted = sampler.admits_grid(np.array([[user]]), others[None])[0, 0]
            is_accepted = is_admitted & (sampler.weights(np.full_like(others, user), others) >= 0.5)
            accepted, rejected = others[is_accepted], others[~is_accepted]
            share = len(rejected) / max(len(others), 1)
            card["samplers"][name] = tiles(accepted), tiles(rejected), share
    return found
