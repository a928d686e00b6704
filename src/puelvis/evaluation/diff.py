"""How many first picks differ between two models."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from puelvis.core.errors import InputError
from puelvis.explainer import Explainer

PAIRS = 5000


@dataclass(frozen=True)
class Diff:
    pairs: pd.DataFrame
    """user, item, the `old` and the `new` first pick, and whether the user's photos are `same`."""
    changes: pd.Series
    """For each pair, what became of its first pick; empty where it stayed."""
    visitors_changed: float

    @property
    def changed(self) -> float:
        return float((self.changes != "").mean())

    def figures(self) -> dict[str, float]:
        """Return shares of the pairs. The last three are causes, which add up to `changed`."""
        is_changed = self.changes != ""
        return {
            "pairs": len(self.pairs),
            "changed": self.changed,
            "changed_for_unchanged_users": float(is_changed[self.pairs["same"]].mean()),
            "changed_for_visitors": self.visitors_changed,
            **{cause: float((self.changes == cause).mean()) for cause in _CAUSES},
        }

    def examples(self, count: int) -> list[tuple[str, str]]:
        chosen = self.pairs[self.changes != ""].drop_duplicates("user")[:count]
        return list(zip(chosen["user"], chosen["item"], strict=True))


_CAUSES = ("old_pick_gone", "new_photo_first", "reordered")


def diff(old: Explainer, new: Explainer, asked: pd.DataFrame | None = None) -> Diff:
    """Compare first picks on some pairs: by default, a fixed sample of the old model's.

    An item that the new model lacks counts as changed, so that losing items cannot pass a gate.
    """
    before, after = old.model.catalogue, new.model.catalogue
    pairs = _sample(before) if asked is None else asked[["user", "item"]].reset_index(drop=True)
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
    changes = pd.Series(np.select(causes, ["", *_CAUSES[:2]], _CAUSES[2]), pairs.index)
    visits = pairs[["item"]].assign(user="")
    return Diff(pairs, changes, float((_first(old, visits) != _first(new, visits)).mean()))


def _sample(catalogue: pd.DataFrame) -> pd.DataFrame:
    """Draw users alike, and items by their number of photos, which stands in for their traffic."""
    rng, users = np.random.default_rng(0), np.sort(catalogue["author"].unique())
    items = catalogue["item"].sort_values().iloc[rng.integers(len(catalogue), size=PAIRS)]
    drawn = pd.DataFrame({"user": rng.choice(users, PAIRS), "item": items.to_numpy()})
    return drawn.drop_duplicates(ignore_index=True)


def _first(explainer: Explainer, pairs: pd.DataFrame) -> np.ndarray:
    return explainer.explain_many(pairs[["user", "item"]], 1)["photo"].fillna("").to_numpy()


def _is_listed(explainer: Explainer, photos: pd.Series) -> pd.Series:
    """Whether the model may show each photo."""
    return photos.map(lambda photo: bool((found := explainer.index.find(photo)) and found.shown))
