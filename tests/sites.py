"""A small site with planted structure, and quick untrained models of it."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import torch
from builders import all_of, triads

from puelvis import Dataset, Explainer
from puelvis.core.settings import Settings
from puelvis.models import model_class
from puelvis.site.edits.trained import assemble
from puelvis.site.model import storage
from puelvis.site.picks.pipeline import precompute
from puelvis.training.job import Fitted
from puelvis.training.resolve import resolve

WIDTH = 48
DISHES = np.random.default_rng(9).normal(size=(6, WIDTH))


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
    scorer = model_class(name)(
        users, dataset.features.width, resolve(Settings(model=name, dim=8), dataset)
    )
    scorer.prepare(train)
    fold = SimpleNamespace(history=train.photos)
    return assemble(Fitted(scorer, scorer.state_dict(), train, fold), dataset, projection)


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


def plain_site(items, scores=None, vectors=None, name="centroid", **columns):
    """A model of a few photos, named p0, p1, ..., whose `appeal` alone decides a visitor's order.

    `items` has a letter for each photo. Each photo has its own author, u0, u1, ..., unless
    `columns` name them. The other columns are put into the catalogue as they are.
    """
    numbers = range(len(items))
    authors = columns.pop("author", [f"u{n}" for n in numbers])
    table = pd.DataFrame(
        {"user": authors, "item": list(items), "photo": [f"p{n}" for n in numbers]}
    )
    if vectors is None:
        vectors = np.random.default_rng(0).normal(size=(len(table), WIDTH))
    model = model_of(Dataset.from_frame(table, vectors), name)
    order = model.catalogue["photo"].str[1:].astype(int).to_numpy()
    columns = columns if scores is None else columns | {"appeal": np.array(scores, float)}
    catalogue = model.catalogue.assign(**{n: np.asarray(c)[order] for n, c in columns.items()})
    model = with_settings(replace(model, catalogue=catalogue), appeal={"weight": 1})
    return precompute(model if scores is None else with_settings(model, typicality={"weight": 0}))


def with_settings(model, **changes):
    """Change some stages' settings, by the stages' names."""
    stages = tuple(stage | changes.get(stage["stage"], {}) for stage in model.stages)
    return replace(model, stages=stages)


def menu(places=60, photos=8, seed=0):
    """Half of a place's photos show its own dish, number `place % 6`, and the rest any."""
    rng, place = np.random.default_rng(seed), np.arange(places * photos) // photos
    dish = np.where(np.arange(len(place)) % 2, rng.integers(6, size=len(place)), place % 6)
    vectors = DISHES[dish] + 0.6 * rng.normal(size=(len(place), WIDTH))
    items = [f"r{n:02}" for n in place]
    model = plain_site(items, rng.normal(size=len(place)), vectors)
    return model, pd.Series(dish, [f"p{n}" for n in range(len(place))])


def covers(explainer, items=None, user="", **options):
    items = explainer.index.items if items is None else items
    answers = explainer.answer([(user, item) for item in items], 1, **options)
    return pd.Series([answer.picks[0].photo for answer in answers], items)
