"""The gallery: a page of picks, and of the negatives that samplers accept and reject."""

import logging
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from puelvis.core.errors import InputError, UnknownError, some
from puelvis.core.settings import Settings
from puelvis.data.dataset import Dataset
from puelvis.data.folder import load_dataset
from puelvis.data.split import Train
from puelvis.io.files import write_text
from puelvis.io.ids import as_text, match_id
from puelvis.io.options import TableOptions
from puelvis.sampling import sampler_class
from puelvis.site.model.model import SavedModel
from puelvis.site.pages.album import Album, album_of
from puelvis.site.pages.cards import Cards, Column, page_heading
from puelvis.site.pages.html import render

log = logging.getLogger(__name__)

_REJECT_NOTHING = ("none", "uniform", "published")
_EXAMPLES = 5


class Verdicts(NamedTuple):
    """What one sampler makes of other people's photos, for one user."""

    accepted: list[str]
    rejected: list[str]
    share_rejected: float


def write_gallery(
    out: Path,
    columns: Sequence[Column],
    pairs: Sequence[tuple[str, str]],
    *,
    k: int,
    options: Mapping[str, Any],
    hidden: set[str],
    verdicts: Mapping[str, Mapping[str, Verdicts]],
    moved_to: Path | None,
) -> None:
    asked = pd.DataFrame(pairs, columns=["user", "item"])
    labels = [column.label for column in columns]
    if len(set(labels)) < len(labels):
        labels = [f"{number}: {label}" for number, label in enumerate(labels, 1)]
    with album_of([column.explainer.model.catalogue for column in columns], moved_to) as album:
        cards = Cards(columns, album, hidden)
        page = render(
            "gallery.html",
            cards=cards.picks(asked, asked.index, k, options),
            negatives=[
                cards.own(user) | _negatives_card(album, verdicts[user]) for user in verdicts
            ],
            options=options,
            **page_heading(columns, labels),
        )
    write_text(out, page)


def _negatives_card(album: Album, by_sampler: Mapping[str, Verdicts]) -> dict[str, Any]:
    samplers = {
        name: (list(map(album.tile, accepted)), list(map(album.tile, rejected)), share)
        for name, (accepted, rejected, share) in by_sampler.items()
    }
    return {"samplers": samplers}


def choose_pairs(
    models: Sequence[SavedModel], users: Sequence[str], items: Sequence[str], count: int
) -> list[tuple[str, str]]:
    """Default to users with many reviews, each with a popular item that is new to them."""
    authors = [pd.Index(model.catalogue["author"].unique()) for model in models]
    known = {"", *(user for model in models for user in model.users.dropna())}.union(*authors)
    users = _match_known("user", users, known)
    items = _match_known(
        "item", items, set().union(*(m.catalogue["item"].unique() for m in models))
    )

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


def _match_known(kind: str, asked: Sequence[str], known: set[str]) -> list[str]:
    found = [match_id(as_text(name), known) for name in asked]
    if unknown := [name for name in found if name not in known]:
        near = get_close_matches(unknown[0], known)
        hint = f" Did you mean {some(near)}?" if near else ""
        visitor = " --user '' shows a visitor." if kind == "user" else ""
        raise UnknownError(f"The model has no {kind} {some(unknown)}.{hint}{visitor}")
    return found


def samplers_view(
    models: Sequence[SavedModel],
    users: Sequence[str],
    samplers: Sequence[str],
    hidden: Collection[str],
    dataset: Path | None,
    moved_to: Path | None,
    table_options: TableOptions,
) -> dict[str, dict[str, Verdicts]]:
    """Return, by user and sampler, its verdicts on a random sample of other users' photos."""
    trained = {model.scorer.settings.sampler: model.scorer.settings for model in models}
    names = samplers or [name for name in trained if name not in _REJECT_NOTHING] or ["pu"]
    for name in names:
        sampler_class(name)
    catalogue = models[0].catalogue
    settings = {name: trained.get(name, Settings()) for name in names}
    try:
        data = load_dataset(dataset or moved_to or Path(catalogue["folder"].iloc[0]), table_options)
        return _ask_samplers(data, settings, users, catalogue["photo"], hidden)
    except InputError as error:
        if dataset or samplers:
            raise
        log.warning(f"The samplers' view is left out, since it needs --dataset: {error}")
        return {}


def _ask_samplers(
    dataset: Dataset,
    samplers: Mapping[str, Settings],
    users: Sequence[str],
    catalogued: pd.Series,
    hidden: Collection[str],
) -> dict[str, dict[str, Verdicts]]:
    # The dataset may still hold photos that were taken down from the model.
    photos = np.flatnonzero(dataset.photo_ids.isin(catalogued))
    if not len(photos):
        raise InputError(f"{dataset.name} holds none of the model's photos.")
    train = Train.of(dataset, photos)
    ids, authors = dataset.photo_ids[photos], dataset.user_ids[train.dataset_users]
    sample = np.random.default_rng(0).permutation(np.flatnonzero(~ids.isin(hidden)))[:4096]
    known = {user: authors.get_loc(user) for user in users if user in authors}
    verdicts: dict[str, dict[str, Verdicts]] = {user: {} for user in known}
    for name, settings in samplers.items():
        sampler = sampler_class(name)(settings)
        sampler.fit(train)
        for user, number in known.items():
            others = sample[train.user[sample] != number]
            is_accepted = sampler.admits_grid(np.array([[number]]), others[None])[0, 0]
            is_accepted = is_accepted & (
                sampler.weights(np.full_like(others, number), others) >= 0.5
            )
            yes, no = (
                ids[others[side][:_EXAMPLES]].tolist() for side in (is_accepted, ~is_accepted)
            )
            verdicts[user][name] = Verdicts(
                yes, no, float((~is_accepted).sum() / max(len(others), 1))
            )
    return verdicts
