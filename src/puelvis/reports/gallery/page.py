"""A self-contained page of explanations, to compare models by eye."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from puelvis.core.errors import InputError, UnknownError, some
from puelvis.core.settings import Settings
from puelvis.data.dataset import Dataset
from puelvis.data.train import Train
from puelvis.explainer.explainer import Explainer
from puelvis.explainer.saved import SavedModel
from puelvis.io.files import write_text
from puelvis.reports.gallery.album import Album
from puelvis.reports.pages import render
from puelvis.sampling import sampler_class

_OWN, _JUDGED = 6, 5


class Judged(NamedTuple):
    """What one sampler makes of other people's photos, for one user."""

    accepted: list[str]
    rejected: list[str]
    share_rejected: float


def choose_pairs(
    catalogue: pd.DataFrame, users: Sequence[str], items: Sequence[str], count: int
) -> list[tuple[str, str]]:
    """Default to users with many reviews, each with a popular item that is new to them."""
    if unknown := [item for item in items if not (catalogue["item"] == item).any()]:
        raise UnknownError(f"The model has no item {some(unknown)}.")
    reviews = catalogue.drop_duplicates(["author", "item"])
    users = users or reviews["author"].value_counts().index[:count].tolist()
    if items:
        return [(user, item) for user in users for item in items]
    popular, pairs = catalogue["item"].value_counts().index, []
    for turn, user in enumerate(users):
        new = popular.difference(reviews["item"][reviews["author"] == user], sort=False)
        choices = new if len(new) else popular
        pairs.append((user, choices[turn % len(choices)]))
    return pairs


def write_gallery(
    models: Mapping[str, SavedModel],
    pairs: Sequence[tuple[str, str]],
    k: int,
    album: Album,
    out: Path,
    judged: Mapping[str, Mapping[str, Judged]],
) -> None:
    explainers = {label: Explainer(model) for label, model in models.items()}
    catalogue = next(iter(models.values())).catalogue

    def own(user: str) -> dict[str, object]:
        mine = catalogue[catalogue["author"] == user]
        # One photo of each review comes first, to show the breadth of their taste.
        spread = mine.iloc[np.argsort(mine.groupby("item").cumcount().to_numpy(), kind="stable")][
            :_OWN
        ]
        return {
            "user": user,
            "total": len(mine),
            "own": list(map(album.show, spread["photo"], spread["item"])),
        }

    def picks(explainer: Explainer, user: str, item: str) -> dict[str, object]:
        found = explainer.explain(user, item, k)
        shown = [
            album.show(p.photo, f"#{rank}, score {p.score:.2f}", p.reason)
            for rank, p in enumerate(found, 1)
        ]
        return {"photos": shown, "personalised": all(pick.personalised for pick in found)}

    cards = [
        own(user)
        | {"item": item, "picks": {label: picks(e, user, item) for label, e in explainers.items()}}
        for user, item in pairs
    ]
    verdicts = [
        own(user)
        | {
            "samplers": {
                name: (list(map(album.show, yes)), list(map(album.show, no)), share)
                for name, (yes, no, share) in by_sampler.items()
            }
        }
        for user, by_sampler in judged.items()
    ]
    synthetic = any(model.about["synthetic"] for model in models.values())
    write_text(out, render("gallery.html", cards=cards, verdicts=verdicts, synthetic=synthetic))


def judge_photos(
    dataset: Dataset, samplers: Mapping[str, Settings], users: Sequence[str], catalogued: pd.Series
) -> dict[str, dict[str, Judged]]:
    """Return, by user and sampler, its verdicts on a random sample of other users' photos."""
    # The dataset may still hold photos that were taken down from the model.
    photos = np.flatnonzero(dataset.photo_ids.isin(catalogued))
    if not len(photos):
        raise InputError(f"{dataset.name} holds none of the model's photos.")
    train = Train.of(dataset, photos)
    ids, authors = dataset.photo_ids[photos], dataset.user_ids[train.dataset_users]
    sample = np.random.default_rng(0).permutation(len(train))[:4096]
    known = {user: authors.get_loc(user) for user in users if user in authors}
    judged: dict[str, dict[str, Judged]] = {user: {} for user in known}
    for name, settings in samplers.items():
        sampler = sampler_class(name)(settings)
        sampler.fit(train)
        for user, number in known.items():
            others = sample[train.user[sample] != number]
            admitted = sampler.admits_grid(np.array([[number]]), others[None])[0, 0]
            yes, no = (ids[others[side][:_JUDGED]].tolist() for side in (admitted, ~admitted))
            judged[user][name] = Judged(yes, no, float((~admitted).sum() / max(len(others), 1)))
    return judged
