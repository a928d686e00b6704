"""What the gallery and the diff share: models side by side, and a card for each pair."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import permutations
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from puelvis.core.errors import InputError
from puelvis.data.triads import NO_USER
from puelvis.io.files import check_writable, is_ours
from puelvis.site.edits.sources import is_registered
from puelvis.site.explainer import Explainer
from puelvis.site.moderation.apply import hidden_by
from puelvis.site.pages.album import Album, Tile
from puelvis.site.pages.html import avoid_command

_OWN = 11


class Column(NamedTuple):
    """One model of a page."""

    explainer: Explainer
    address: str | None
    """A folder or a registered model. None for one in memory, which no command can edit."""

    @property
    def label(self) -> str:
        """Name the model without saying where it lies, since a page gets mailed."""
        settings, address = self.explainer.model.scorer.settings, self.address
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
    models = [column.explainer.model for column in columns]
    for model in models:
        listed, photos = model.catalogue, model.catalogue["photo"]
        if by_rules:
            hidden |= dict.fromkeys(photos[listed["avoided"]], "Hidden by another model's rule.")
        hidden |= dict.fromkeys(
            photos[~listed["allowed"]],
            "In another of these models, it fails --show-if or has lost its file.",
        )
    for model, other in permutations(models, 2):
        barred = model.catalogue["photo"][other.record.bars(model.catalogue)]
        hidden |= dict.fromkeys(barred, "Taken down in another of these models.")
    return hidden


def named_users(columns: Sequence[Column], users: pd.Index) -> pd.Index:
    """Leave out placeholders, and those whom any of the models has forgotten."""
    users = users[(users != "") & ~users.str.startswith(NO_USER)]
    for column in columns:
        users = users[~column.explainer.model.record.forgets(users)]
    return users


def item_name(columns: Sequence[Column], item: str) -> str:
    """The last model that has a name for the item gives it."""
    names = (column.explainer.item_name(item) for column in reversed(columns))
    return next((name for name in names if name != item), item)


class Cards:
    """Lays picks out for the templates. Every tile passes here, and none shows a hidden photo.

    The exception is a pick that only a rule hides, with `shows_avoided`. It names the rule.
    """

    def __init__(
        self, columns: Sequence[Column], album: Album, shows_avoided: bool = False
    ) -> None:
        self.columns, self.album = columns, album
        self.hidden = _hidden_photos(columns, by_rules=True)
        self._hidden_picks = (
            _hidden_photos(columns, by_rules=False) if shows_avoided else self.hidden
        )

    def own(self, user: str) -> dict[str, Any]:
        index = self.columns[-1].explainer.index
        photos = [photo for photo in index.photos_of(user) if user and photo not in self.hidden]
        items = pd.Series([index.items[index.item[index.photo_number(p)]] for p in photos])
        # One photo of each review comes first, to show the breadth of the user's taste.
        first = items.groupby(items).cumcount().sort_values(kind="stable").index[:_OWN]
        tiles = [self.album.tile(photos[n], index.item_name(items[n])) for n in first]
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
        return self.album.tile(pick.photo, words, reason, pick.crop)

    def _name_rules(self, photo: str) -> str:
        models = [column.explainer.model for column in self.columns]
        rules = [
            n for m in models for n in hidden_by(m, m.catalogue[m.catalogue["photo"] == photo])
        ]
        return f"In the other model, {' and '.join(rules)} hides it."


def page_heading(columns: Sequence[Column], labels: Sequence[str]) -> dict[str, Any]:
    return {
        "labels": labels,
        "commands": [column.address and avoid_command(column.address) for column in columns],
        "synthetic": any(column.explainer.model.about["synthetic"] for column in columns),
    }
