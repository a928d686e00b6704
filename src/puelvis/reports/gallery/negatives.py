"""What samplers accept and reject as a user's negatives."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from puelvis.core.errors import InputError
from puelvis.core.settings import Settings
from puelvis.data.dataset import Dataset
from puelvis.data.train import Train
from puelvis.sampling import sampler_class

_JUDGED = 5


class Judged(NamedTuple):
    """What one sampler makes of other people's photos, for one user."""

    accepted: list[str]
    rejected: list[str]
    share_rejected: float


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
            admitted = admitted & (sampler.weights(np.full_like(others, number), others) >= 0.5)
            yes, no = (ids[others[side][:_JUDGED]].tolist() for side in (admitted, ~admitted))
            judged[user][name] = Judged(yes, no, float((~admitted).sum() / max(len(others), 1)))
    return judged
