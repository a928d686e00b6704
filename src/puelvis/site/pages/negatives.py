"""What samplers accept and reject as a user's negatives."""

import logging
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from puelvis.core.errors import InputError
from puelvis.core.settings import Settings
from puelvis.data.dataset import Dataset
from puelvis.data.folder import load_dataset
from puelvis.data.split import Train
from puelvis.io.options import TableOptions
from puelvis.sampling import sampler_class
from puelvis.site.model.model import SavedModel

log = logging.getLogger(__name__)

_REJECT_NOTHING = ("none", "uniform", "published")
_JUDGED = 5


class Judged(NamedTuple):
    """What one sampler makes of other people's photos, for one user."""

    accepted: list[str]
    rejected: list[str]
    share_rejected: float


def samplers_view(
    models: Sequence[SavedModel],
    users: Sequence[str],
    samplers: Sequence[str],
    hidden: Collection[str],
    dataset: Path | None,
    moved_to: Path | None,
    table_options: TableOptions,
) -> dict[str, dict[str, Judged]]:
    """Return, by user and sampler, its verdicts on a random sample of other users' photos."""
    trained = {model.scorer.settings.sampler: model.scorer.settings for model in models}
    names = samplers or [name for name in trained if name not in _REJECT_NOTHING] or ["pu"]
    for name in names:
        sampler_class(name)
    catalogue = models[0].catalogue
    settings = {name: trained.get(name, Settings()) for name in names}
    try:
        data = load_dataset(dataset or moved_to or Path(catalogue["folder"].iloc[0]), table_options)
        return _judge(data, settings, users, catalogue["photo"], hidden)
    except InputError as error:
        if dataset or samplers:
            raise
        log.warning(f"The samplers' view is left out, since it needs --dataset: {error}")
        return {}


def _judge(
    dataset: Dataset,
    samplers: Mapping[str, Settings],
    users: Sequence[str],
    catalogued: pd.Series,
    hidden: Collection[str],
) -> dict[str, dict[str, Judged]]:
    # The dataset may still hold photos that were taken down from the model.
    photos = np.flatnonzero(dataset.photo_ids.isin(catalogued))
    if not len(photos):
        raise InputError(f"{dataset.name} holds none of the model's photos.")
    train = Train.of(dataset, photos)
    ids, authors = dataset.photo_ids[photos], dataset.user_ids[train.dataset_users]
    sample = np.random.default_rng(0).permutation(np.flatnonzero(~ids.isin(hidden)))[:4096]
    known = {user: authors.get_loc(user) for user in users if user in authors}
    judged: dict[str, dict[str, Judged]] = {user: {} for user in known}
    for name, settings in samplers.items():
        sampler = sampler_class(name)(settings)
        sampler.fit(train)
        for user, number in known.items():
            others = sample[train.user[sample] != number]
            admitted = sampler.admits_grid(np.array([[number]]), others[None])[0, 0]
            admitted = admitted & (sampler.weights(np.full_like(others, number), others) >= 0.5)
            yes, no = (ids[others[side][:_JUDGED]].tolist() for side in (admitted, ~admitted))
            judged[user][name] = Judged(yes, no, float((~admitted).sum() / max(len(others), 1)))
    return judged
