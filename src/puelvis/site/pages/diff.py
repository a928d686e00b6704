"""How many first picks differ between two models, and a page that shows them."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from puelvis.core.console import Failure, as_lines
from puelvis.core.errors import InputError, some
from puelvis.data.triads import NO_USER
from puelvis.io.files import write_text
from puelvis.site.explainer import Explainer
from puelvis.site.pages.gallery import Cards, Column, item_name, named_users
from puelvis.site.pages.html import render
from puelvis.site.picks.index import shown_mask

PAIRS = 5000
_PHOTOS_PER_PAIR = 10
"""A large catalogue gets more than PAIRS, so that its items still weigh by their photos."""
CAUSES = {
    "old_pick_gone": "The old pick was removed or hidden",
    "new_photo_first": "A photo that the old model did not show comes first",
    "reordered": "Both models show both photos, in another order",
}


@dataclass(frozen=True)
class Diff:
    """The first picks of two models, pair by pair."""

    pairs: pd.DataFrame
    """With the `old` and the `new` first pick, and whether the user's photos are `same`."""
    changes: pd.Series
    """For each pair, what became of its first pick; empty where it stayed."""
    visitors_changed: float
    new_items: list[str]
    """The items that only the new model has. They count in no figure."""
    synthetic: bool
    max_changed: float | None = None
    page: Path | None = None

    @property
    def changed(self) -> float:
        return float((self.changes != "").mean())

    @property
    def changed_items(self) -> list[str]:
        """The items of the pairs that changed, those with the most changes first."""
        return self.pairs["item"][self.changes != ""].value_counts().index.tolist()

    @property
    def passed(self) -> bool:
        """Whether no larger a share has changed than `max_changed` allows."""
        return self.max_changed is None or self.changed <= self.max_changed

    def figures(self) -> dict[str, float]:
        """Return shares of the pairs. The last three are causes, which add up to `changed`."""
        same = self.changes[self.pairs["same"]] != ""
        return {
            "pairs": len(self.pairs),
            "changed": self.changed,
            "changed_for_unchanged_users": float(same.mean()) if len(same) else 0.0,
            "changed_for_visitors": self.visitors_changed,
            **{cause: float((self.changes == cause).mean()) for cause in CAUSES},
        }

    @property
    def failure(self) -> Failure | None:
        if self.passed:
            return None
        changed = f"{self.changed:.1%} of {len(self.pairs):,} first picks changed."
        return Failure(f"{changed} That is more than --max-changed {self.max_changed:g}.", 1)

    def as_dict(self) -> dict[str, Any]:
        page = {"gallery": str(self.page)} if self.page else {}
        items = {"changed_items": self.changed_items, "new_items": self.new_items}
        return self.figures() | items | {"synthetic": self.synthetic} | page

    def __str__(self) -> str:
        values = self.as_dict()
        for name in ("changed_items", "new_items"):
            values[name] = f"{len(values[name]):,} ({some(values[name], 5)})" if values[name] else 0
        return as_lines(values)

    def examples(self, count: int, users: pd.Index) -> pd.DataFrame:
        """Return changed pairs of these users with their `cause`: an item once, causes in turn."""
        changed = self.pairs.assign(cause=self.changes)
        changed = changed[(changed["cause"] != "") & changed["user"].isin(users)]
        changed = changed.drop_duplicates(["cause", "item"])
        turn = changed.groupby("cause").cumcount().to_numpy()
        return changed.iloc[np.argsort(turn, kind="stable")].drop_duplicates("item")[:count]


def compare_picks(
    old: Explainer, new: Explainer, asked: pd.DataFrame | None, max_changed: float | None
) -> Diff:
    """Compare first picks on some pairs: by default, every old item for a visitor and some users.

    An item that the new model lacks counts as changed, so that losing items cannot pass a gate.
    """
    before, after = old.model.catalogue, new.model.catalogue
    pairs = _sample(before) if asked is None else asked.reset_index(drop=True)
    pairs = pairs.drop(columns="k", errors="ignore")
    pairs = pairs.assign(old=_first(old, pairs), new=_first(new, pairs))
    pairs = pairs[(pairs["old"] != "") | (pairs["new"] != "")]
    if pairs.empty:
        raise InputError("Neither model has a pick for any of these pairs.")
    either = pd.concat([table[["author", "photo"]] for table in (before, after)])
    pairs["same"] = ~pairs["user"].isin(either.drop_duplicates(keep=False)["author"].unique())
    pairs["same"] &= pairs["user"] != ""
    causes = [
        pairs["old"] == pairs["new"],
        (pairs["old"] != "") & ~_is_listed(new, pairs["old"]),
        (pairs["new"] != "") & ~_is_listed(old, pairs["new"]),
    ]
    *named, other = CAUSES
    changes = pd.Series(np.select(causes, ["", *named], other), pairs.index)
    item, items = pd.factorize(pairs["item"])
    visits = pd.DataFrame({"user": "", "item": items})
    visitors_changed = float((_first(old, visits) != _first(new, visits))[item].mean())
    added = new.index.item_ids.difference(old.index.item_ids).tolist()
    return Diff(pairs, changes, visitors_changed, added, new.model.about["synthetic"], max_changed)


def _sample(catalogue: pd.DataFrame) -> pd.DataFrame:
    """Pair each item with a visitor, and with as many random users as its photos' number earns.

    That number stands in for the item's traffic.
    """
    rng, sizes = np.random.default_rng(0), catalogue["item"].value_counts().sort_index()
    pairs_per_photo = max(PAIRS / len(catalogue), 1 / _PHOTOS_PER_PAIR)
    items = sizes.index.repeat(np.ceil(sizes * pairs_per_photo).astype(int))
    authors = catalogue["author"].drop_duplicates().sort_values()
    users = authors.mask(authors.str.startswith(NO_USER), "").to_numpy()
    drawn = pd.DataFrame({"user": rng.choice(users, len(items)), "item": items})
    visits = pd.DataFrame({"user": "", "item": sizes.index})
    pairs = pd.concat([drawn, visits]).drop_duplicates()
    return pairs.sample(frac=1, random_state=0, ignore_index=True)


def _first(explainer: Explainer, pairs: pd.DataFrame) -> np.ndarray:
    return explainer.explain_many(pairs, 1)["photo"].fillna("").to_numpy()


def _is_listed(explainer: Explainer, photos: pd.Series) -> pd.Series:
    """Whether the model may show each photo."""
    catalogue = explainer.model.catalogue
    shown = pd.Index(catalogue["photo"][shown_mask(catalogue)])
    return pd.Series(shown.get_indexer(photos) >= 0, photos.index)


def write_diff(
    out: Path, old: Column, new: Column, found: Diff, count: int, moved_to: Path | None
) -> None:
    """Show the old picks beside the new ones, also those that a new rule hides."""
    columns, counts = [old, new], found.changes.value_counts()
    users = named_users(columns, pd.Index(found.pairs["user"].unique()))
    examples = found.examples(count, users.insert(0, ""))
    asked = found.pairs[found.pairs["user"].isin(examples["user"])]
    by_item = (found.changes != "").groupby(found.pairs["item"]).agg(["sum", "size"])
    with Cards(columns, moved_to, shows_avoided=True) as cards:
        picks = cards.picks(asked, asked.index.get_indexer(examples.index), 3, {})
        causes = examples["cause"].map(CAUSES)
        page = render(
            "diff.html",
            cards=[card | {"cause": cause} for card, cause in zip(picks, causes, strict=True)],
            found=found,
            causes={words: int(counts.get(cause, 0)) for cause, words in CAUSES.items()},
            item_count=len(by_item),
            changed_items=list(by_item.loc[found.changed_items].itertuples(name=None)),
            name_of=partial(item_name, columns),
            **cards.heading([f"Old: {old.label}", f"New: {new.label}"]),
        )
    write_text(out, page)
