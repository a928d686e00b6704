"""Chooses the users and items that a gallery shows."""

from collections.abc import Sequence
from difflib import get_close_matches
from functools import reduce

import pandas as pd

from puelvis.core.errors import InputError, UnknownError, some
from puelvis.io.ids import as_text, match_id
from puelvis.site.model.model import SavedModel


def choose_pairs(
    models: Sequence[SavedModel], users: Sequence[str], items: Sequence[str], count: int
) -> list[tuple[str, str]]:
    """Default to users with many reviews, each with a popular item that is new to them."""
    authors = [pd.Index(model.catalogue["author"].unique()) for model in models]
    known = {"", *(user for model in models for user in model.users.dropna())}.union(*authors)
    users = _matched("user", users, known)
    items = _matched("item", items, set().union(*(m.catalogue["item"].unique() for m in models)))

    catalogue = models[0].catalogue
    reviews = catalogue.drop_duplicates(["author", "item"])
    if not users:
        active = reviews["author"].value_counts().index
        shared = active[active.isin(reduce(pd.Index.intersection, authors))]
        users = (shared if len(shared) else active)[:count].tolist()
    if items:
        return [(user, item) for user in users for item in items]
    popular, pairs = catalogue["item"].value_counts().index, []
    for other in models[1:]:
        popular = popular[popular.isin(other.catalogue["item"].unique())]
    if not len(popular):
        raise InputError("These models have no item in common. Give each a gallery of its own.")
    for turn, user in enumerate(users):
        new = popular.difference(reviews["item"][reviews["author"] == user], sort=False)
        choices = new if len(new) else popular
        pairs.append((user, choices[turn % len(choices)]))
    return pairs


def _matched(kind: str, asked: Sequence[str], known: set[str]) -> list[str]:
    found = [match_id(as_text(name), known) for name in asked]
    if unknown := [name for name in found if name not in known]:
        near = get_close_matches(unknown[0], known)
        hint = f" Did you mean {some(near)}?" if near else ""
        visitor = " --user '' shows a visitor." if kind == "user" else ""
        raise UnknownError(f"The model has no {kind} {some(unknown)}.{hint}{visitor}")
    return found
