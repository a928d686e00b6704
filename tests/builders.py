"""Small datasets and models for tests."""

from pathlib import Path

import numpy as np
import pandas as pd

from puelvis.core.settings import Settings
from puelvis.data.dataset import Dataset
from puelvis.data.split import Train
from puelvis.site.edits.trained import assemble
from puelvis.site.model import storage
from puelvis.training.datamodule import PhotoDataModule
from puelvis.training.job import Fitted
from puelvis.training.resolve import resolve
from puelvis.training.run import fit


def triads(users, items, **columns):
    photos = [f"p{n:05}" for n in range(len(users))]
    table = pd.DataFrame({"user": users, "item": items, "photo": photos, **columns})
    return table.astype("str")


def random_triads(seed, photos=240, users=25, items=8):
    rng = np.random.default_rng(seed)
    dates = np.datetime64("2020-01-01") + rng.integers(900, size=photos)
    return triads(rng.integers(users, size=photos), rng.integers(items, size=photos), date=dates)


def random_vectors(rows, width=12, seed=0):
    return np.random.default_rng(seed).random((rows, width), dtype=np.float32) + 0.01


def dataset_of(table, vectors=None):
    vectors = random_vectors(len(table)) if vectors is None else np.asarray(vectors, np.float32)
    table = table.assign(row=np.arange(len(table)))
    return Dataset.build(
        table, vectors, Path("features.npy"), name="toy", origin="own", encoder=None
    )


def write_dataset(folder, table, vectors=None):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    table.to_csv(folder / "triads.csv", index=False)
    np.save(folder / "features.npy", random_vectors(len(table)) if vectors is None else vectors)
    return folder


def all_of(dataset):
    return Train.of(dataset, np.arange(len(dataset)))


def trained(dataset, phase="refit", protocol=None, **asked):
    module = fitted_module(dataset, phase, protocol, **asked)
    return module.scorer, module.data


def fitted_module(dataset, phase="refit", protocol=None, **asked):
    settings = resolve(Settings(**{"epochs": 2, "dim": 16, **asked}), dataset)
    data = PhotoDataModule(dataset, phase=phase, **(protocol.given() if protocol else {}))
    return fit(settings, data, settings.epochs)[0]


def save_model(dataset, name, folder, **asked):
    scorer, data = trained(dataset, model=name, **asked)
    fitted = Fitted(scorer, scorer.state_dict(), data.train, data.fold)
    storage.save(assemble(fitted, dataset), folder)
    return folder


def ranked_cases(above, candidates, tied=0, user=None, item="i"):
    table = pd.DataFrame({"above": above, "tied": tied, "candidates": candidates, "item": item})
    user = table.index.astype(str) if user is None else user
    return table.assign(user=user, personalised=True, squared_error=np.nan)
