"""What the gallery and the diff share: models side by side, and a card for each pair."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from puelvis.core.errors import InputError
from puelvis.report.results import Method
from puelvis.site.edits.sources import is_registered
from puelvis.site.explainer import Explainer
from puelvis.site.pages.album import Album, Tile
from puelvis.site.pages.commands import avoid_command
from puelvis.site.picks.index import shown_mask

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
        return str(Method(settings.model, settings.sampler)) + (f" ({address})" if address else "")


def check_page(out: Path) -> None:
    """Refuse a name that is meant for, or taken by, a file of another kind."""
    if out.suffix.lower() in (".html", ".htm"):
        return
    if not out.suffix and not out.exists():
        return
    if not out.suffix and out.is_file():
        with out.open("rb") as file:
            if file.read(14).lower() == b"<!doctype html":
                return
    raise InputError(f"--out {out} is no page. A gallery is HTML: name a file that ends in .html.")


def hidden_photos(columns: Sequence[Column]) -> set[str]:
    """Return what any of the models hides, so that it does not show through another."""
    hidden: set[str] = set()
    models = [column.explainer.model for column in columns]
    for model in models:
        listed = model.catalogue
        is_hidden = ~shown_mask(listed)
        for other in models:
            if other is not model:
                is_hidden |= other.record.bars(listed)
        hidden.update(listed["photo"][is_hidden])
    return hidden


class Cards:
    """Lays picks out for the templates. Every tile passes here, and none shows a hidden photo."""

    def __init__(self, columns: Sequence[Column], album: Album, hidden: set[str]) -> None:
        self._columns, self._album, self._hidden = columns, album, hidden

    def own(self, user: str) -> dict[str, Any]:
        catalogue = self._columns[-1].explainer.model.catalogue
        mine = catalogue[catalogue["author"] == user]
        mine = mine[~mine["photo"].map(self._hidden.__contains__).astype(bool)]
        # One photo of each review comes first, to show the breadth of the user's taste.
        first = mine.iloc[np.argsort(mine.groupby("item").cumcount().to_numpy(), kind="stable")]
        tiles = list(map(self._album.tile, first["photo"][:_OWN], first["item"][:_OWN]))
        return {"user": user, "total": len(mine), "own": tiles}

    def picks(
        self, pairs: pd.DataFrame, places: Iterable[int], k: int, options: Mapping[str, Any]
    ) -> list[dict[str, Any]]:
        """Return the cards of the pairs at some places. The others are asked too, as on a page."""
        tables = [column.explainer.explain_many(pairs, k, **options) for column in self._columns]
        return [
            self.own(pairs["user"].iloc[place])
            | {
                "item": pairs["item"].iloc[place],
                "columns": [self._column(table.loc[[place]]) for table in tables],
            }
            for place in places
        ]

    def _column(self, picks: pd.DataFrame) -> dict[str, Any]:
        status, is_personal = picks[["status", "personalised"]].iloc[0]
        note = status if status != "ok" else "" if is_personal else "not personalised"
        tiles = [self._tile(pick) for pick in picks.dropna(subset="photo").itertuples()]
        return {"note": note, "tiles": tiles}

    def _tile(self, pick: Any) -> Tile | None:
        if pick.photo in self._hidden:
            return None
        reason = None if pd.isna(pick.reason) or pick.reason in self._hidden else pick.reason
        return self._album.tile(pick.photo, f"{pick.rank}. {pick.why}", reason, pick.crop)


def page_heading(columns: Sequence[Column], labels: Sequence[str]) -> dict[str, Any]:
    return {
        "labels": labels,
        "commands": [column.address and avoid_command(column.address) for column in columns],
        "synthetic": any(column.explainer.model.about["synthetic"] for column in columns),
    }
