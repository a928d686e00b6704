"""A small site with planted structure, and quick untrained models of it."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import torch
from builders import all_of, triads

from puelvis import Dataset, Explainer
from puelvis.core.settings import Settings
from puelvis.models import model_class
from puelvis.models.batch_scorer import encode_all
from puelvis.saved import storage
from puelvis.saved.catalogue import assemble

WIDTH = 48


def site(photos=600, users=120, items=6, seed=0):
    """Most photos show their item, in their author's style. Some show a person, or anything."""
    planted, rng = np.random.default_rng(0), np.random.default_rng(seed + 1)
    dishes, person = 0.8 * planted.normal(size=(items, WIDTH)), planted.normal(size=WIDTH)
    styles = 0.35 * planted.normal(size=(users, WIDTH))
    user, item = rng.integers(users, size=photos), np.arange(photos) % items
    kind = rng.choice(["dish", "person", "stray"], photos, p=[0.7, 0.15, 0.15])
    shows = (kind == "dish")[:, None] * dishes[item] + (kind == "person")[:, None] * person
    vectors = shows + styles[user] + 0.7 * rng.normal(size=(photos, WIDTH))
    table = triads([f"u{n}" for n in user], [f"i{n}" for n in item], kind=kind)
    return table, vectors.astype(np.float32)


def with_photos(table, vectors, rows, new_vectors):
    """`rows` are (user, item, photo)."""
    added = pd.DataFrame(rows, columns=["user", "item", "photo"], dtype="str")
    return pd.concat([table, added], ignore_index=True), np.vstack([vectors, new_vectors])


def model_of(dataset, name="taste", projection=None):
    train = all_of(dataset)
    torch.manual_seed(0)
    users = len(dataset.user_ids) if model_class(name).reads == "id" else 0
    scorer = model_class(name)(users, dataset.features.width, Settings(model=name, dim=8))
    scorer.prepare(train)
    fold = SimpleNamespace(history=train.photos)
    return assemble(
        scorer, encode_all(scorer, dataset.features), train, dataset, fold, "", projection
    )


def explainer_of(table, vectors, name="taste", **options):
    return Explainer(model_of(Dataset.from_frame(table, vectors, **options), name))


def saved_site(folder="m", name="taste", table_and_vectors=None):
    storage.save(model_of(Dataset.from_frame(*table_and_vectors or site()), name), Path(folder))
    return Path(folder)


def photos_of(picks):
    return [pick.photo for pick in picks]


def all_shown(folder):
    explainer = Explainer.load(folder)
    answers = explainer.answer([("", item) for item in explainer.index.items], 9999)
    return {pick.photo for answer in answers for pick in answer.picks}
