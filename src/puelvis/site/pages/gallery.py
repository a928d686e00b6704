"""The gallery: a page of picks, and of the negatives that samplers accept and reject."""

from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from puelvis.core.arrays import IntArray
from puelvis.core.errors import InputError, UnknownError, some
from puelvis.core.settings import Settings
from puelvis.data.dataset import Dataset
from puelvis.data.split import Train
from puelvis.io.files import write_text
from puelvis.io.ids import as_text, match_id
from puelvis.site.pages.album import Tile, album_of
from puelvis.site.pages.cards import Cards, Column, named_users, page_heading
from puelvis.site.pages.html import render

_EXAMPLES, _SAMPLE = 5, 4096


def write_gallery(
    out: Path,
    columns: Sequence[Column],
    pairs: pd.DataFrame,
    *,
    k: int,
    options: Mapping[str, Any],
    samplers: Sequence[str],
    dataset: Dataset | None,
    moved_to: Path | None,
) -> None:
    """With a `dataset`, a second view shows what the `samplers` make of it."""
    labels = [column.label for column in columns]
    if len(set(labels)) < len(labels):
        labels = [f"{number}: {label}" for number, label in enumerate(labels, 1)]
    with album_of([column.explainer.model.catalogue for column in columns], moved_to) as album:
        cards, users = Cards(columns, album), pairs["user"].unique()
        page = render(
            "gallery.html",
            cards=cards.picks(pairs, pairs.index, k, options),
            negatives=_negatives(cards, dataset, samplers, users) if dataset else [],
            options=options,
            **page_heading(columns, labels),
        )
    write_text(out, page)


def choose_pairs(
    columns: Sequence[Column], users: Sequence[str], items: Sequence[str], count: int
) -> list[tuple[str, str]]:
    """Default to users with many reviews, each with a popular item that is new to them."""
    models = [column.explainer.model for column in columns]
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
        return [(user, item) for user in users or [""] for item in items]
    popular, pairs = catalogue["item"].value_counts().index, []
    for other in models[1:]:
        popular = popular[popular.isin(other.catalogue["item"].unique())]
    if not len(popular):
        raise InputError("These models have no item in common. Give each a gallery of its own.")
    for turn, user in enumerate(users):
        new = popular.difference(reviews["item"][reviews["author"] == user], sort=False)
        choices = new if len(new) else popular
        pairs.append((user, choices[turn % len(choices)]))
    return pairs or [("", item) for item in popular[:count]]


def _match_known(kind: str, asked: Sequence[str], known: set[str]) -> list[str]:
    found = [match_id(as_text(name), known) for name in asked]
    if unknown := [name for name in found if name not in known]:
        near = get_close_matches(unknown[0], known)
        hint = f" Did you mean {some(near)}?" if near else ""
        visitor = " --user '' shows a visitor." if kind == "user" else ""
        raise UnknownError(f"The model has no {kind} {some(unknown)}.{hint}{visitor}")
    return found


def _negatives(
    cards: Cards, dataset: Dataset, names: Sequence[str], users: Iterable[str]
) -> list[dict[str, Any]]:
    """Return a card for each user, with each sampler's verdicts on a sample of others' photos."""
    from puelvis.sampling import fit_sampler  # It imports torch.

    models = [column.explainer.model for column in cards.columns]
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
        return [cards.album.tile(photo) for photo in ids[numbers[:_EXAMPLES]]]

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
