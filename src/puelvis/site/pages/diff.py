"""How many first picks differ between two models, and a page that shows them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from puelvis.core.errors import InputError
from puelvis.core.results import Failure, as_lines
from puelvis.io.files import write_text
from puelvis.site.explainer import Explainer
from puelvis.site.pages.album import album_of
from puelvis.site.pages.cards import Cards, Column, hidden_photos, page_heading
from puelvis.site.pages.html import render

PAIRS = 5000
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
    synthetic: bool
    max_changed: float | None = None
    page: Path | None = None

    @property
    def changed(self) -> float:
        return float((self.changes != "").mean())

    @property
    def passed(self) -> bool:
        """Whether no larger a share has changed than `max_changed` allows."""
        return self.max_changed is None or self.changed <= self.max_changed

    def figures(self) -> dict[str, float]:
        """Return shares of the pairs. The last three are causes, which add up to `changed`."""
        is_changed = self.changes != ""
        return {
            "pairs": len(self.pairs),
            "changed": self.changed,
            "changed_for_unchanged_users": float(is_changed[self.pairs["same"]].mean()),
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
        return self.figures() | {"synthetic": self.synthetic} | page

    def __str__(self) -> str:
        return as_lines(self.as_dict())

    def examples(self, count: int) -> pd.DataFrame:
        """Return some changed pairs with their `cause`: every cause, and many users, first."""
        changed = self.pairs.assign(cause=self.changes)[self.changes != ""]
        changed = changed.assign(repeat=changed.groupby(["cause", "user"]).cumcount())
        changed = changed.sort_values("repeat", kind="stable")
        turn = changed.groupby("cause").cumcount().to_numpy()
        return changed.iloc[np.argsort(turn, kind="stable")[:count]].drop(columns="repeat")


def compare_picks(
    old: Explainer, new: Explainer, asked: pd.DataFrame | None, max_changed: float | None
) -> Diff:
    """Compare first picks on some pairs: by default, a fixed sample of the old model's.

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
    causes = [
        pairs["old"] == pairs["new"],
        (pairs["old"] != "") & ~_is_listed(new, pairs["old"]),
        (pairs["new"] != "") & ~_is_listed(old, pairs["new"]),
    ]
    *named, other = CAUSES
    changes = pd.Series(np.select(causes, ["", *named], other), pairs.index)
    visits = pairs[["item"]].assign(user="")
    visitors_changed = float((_first(old, visits) != _first(new, visits)).mean())
    return Diff(pairs, changes, visitors_changed, new.model.about["synthetic"], max_changed)


def _sample(catalogue: pd.DataFrame) -> pd.DataFrame:
    """Draw users alike, and items by their number of photos, which stands in for their traffic."""
    rng, users = np.random.default_rng(0), np.sort(catalogue["author"].unique())
    items = catalogue["item"].sort_values().iloc[rng.integers(len(catalogue), size=PAIRS)]
    drawn = pd.DataFrame({"user": rng.choice(users, PAIRS), "item": items.to_numpy()})
    return drawn.drop_duplicates(ignore_index=True)


def _first(explainer: Explainer, pairs: pd.DataFrame) -> np.ndarray:
    return explainer.explain_many(pairs, 1)["photo"].fillna("").to_numpy()


def _is_listed(explainer: Explainer, photos: pd.Series) -> pd.Series:
    """Whether the model may show each photo."""
    return photos.map(lambda photo: bool((found := explainer.index.find(photo)) and found.shown))


def write_diff(
    out: Path, old: Column, new: Column, found: Diff, count: int, moved_to: Path | None
) -> None:
    examples = found.examples(count)
    counts = found.changes.value_counts()
    with album_of([column.explainer.model.catalogue for column in (old, new)], moved_to) as album:
        asked = found.pairs[found.pairs["user"].isin(examples["user"])]
        cards = Cards([old, new], album, hidden_photos([old, new])).picks(
            asked, asked.index.get_indexer(examples.index), 3, {}
        )
        page = render(
            "diff.html",
            cards=[
                card | {"cause": CAUSES[cause]}
                for card, cause in zip(cards, examples["cause"], strict=True)
            ],
            found=found,
            causes={words: int(counts.get(cause, 0)) for cause, words in CAUSES.items()},
            **page_heading([old, new], [f"Old: {old.label}", f"New: {new.label}"]),
        )
    write_text(out, page)
