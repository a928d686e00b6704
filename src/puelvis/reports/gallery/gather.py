"""Gathers what a gallery shows: the models, their photos wherever those lie, and the dataset."""

import logging
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from functools import reduce
from pathlib import Path

import pandas as pd

from puelvis.core.errors import InputError, UnknownError, some
from puelvis.core.settings import Settings
from puelvis.data.folder import load_dataset
from puelvis.encoders.download import Downloader
from puelvis.encoders.options import Downloading
from puelvis.explainer import Explainer
from puelvis.io.ids import match_id
from puelvis.io.options import TableOptions
from puelvis.reports.gallery.album import AT_ONCE, Album
from puelvis.reports.gallery.negatives import Judged, judge_photos
from puelvis.reports.results import Method
from puelvis.sampling import sampler_class
from puelvis.saved.model import SavedModel

log = logging.getLogger(__name__)

_REJECT_NOTHING = ("none", "uniform", "published")


def short_name(model: str) -> str:
    """Name a model without saying where it lies, since a gallery gets mailed."""
    return Path(model).name if Path(model).is_absolute() else model


def labelled(names: Sequence[str], explainers: Sequence[Explainer]) -> dict[str, Explainer]:
    found: dict[str, Explainer] = {}
    for number, (name, explainer) in enumerate(zip(names, explainers, strict=True), 1):
        settings = explainer.model.scorer.settings
        label = f"{Method(settings.model, settings.sampler)} ({short_name(name)})"
        found[f"{label}, no. {number}" if label in found else label] = explainer
    return found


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
    found = [match_id(name, known) for name in asked]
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
    dataset: Path | None,
    photos: Path | None,
    table_options: TableOptions,
) -> Mapping[str, Mapping[str, Judged]]:
    trained = {model.scorer.settings.sampler: model.scorer.settings for model in models}
    names = samplers or [name for name in trained if name not in _REJECT_NOTHING] or ["pu"]
    for name in names:
        sampler_class(name)
    catalogue = models[0].catalogue
    settings = {name: trained.get(name, Settings()) for name in names}
    try:
        data = load_dataset(dataset or photos or Path(catalogue["folder"].iloc[0]), table_options)
        return judge_photos(data, settings, list(dict.fromkeys(users)), catalogue["photo"])
    except InputError as error:
        if dataset or samplers:
            raise
        log.warning(f"The samplers' view is left out, since it needs --dataset: {error}")
        return {}


@contextmanager
def album_of(models: Sequence[SavedModel], photos: Path | None) -> Iterator[Album]:
    """Yield an album of the models' photos, and say afterwards which could not be read."""
    with tempfile.TemporaryDirectory() as cache:
        limits = Downloading(timeout=5, retries=1, cache_mb=0, per_host=AT_ONCE)
        downloader = Downloader(limits, Path(cache))
        yield (album := Album([model.catalogue for model in models], photos, downloader.get))
    if album.missing:
        log.warning(
            f"{len(album.missing):,} photos could not be read and show as their id "
            f"({some(album.missing)}). If they have moved, give --photos DIR: the folder where "
            "those paths start."
        )
