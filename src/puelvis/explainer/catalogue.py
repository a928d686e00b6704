"""Builds a saved model's catalogue, and indexes it for scoring."""

from dataclasses import replace

import numpy as np
import pandas as pd
from torch import Tensor

from puelvis.core.arrays import Groups
from puelvis.data.dataset import Dataset
from puelvis.data.split import Fold
from puelvis.data.train import Train
from puelvis.explainer.saved import SavedModel
from puelvis.models.base import Scorer
from puelvis.ranking.ranker import People, Ranker, choose_crowd


class Index:
    """The catalogue with dense integers in place of ids."""

    def __init__(self, model: SavedModel) -> None:
        author, authors = pd.factorize(model.catalogue["author"], sort=True)
        item, self.items = pd.factorize(model.catalogue["item"], sort=True)
        table = model.users.dropna()
        # A user whose photos were all taken down is still in a model's table of users.
        self.users = authors.append(pd.Index(table[~table.isin(authors)]))
        index = np.full(len(self.users), -1)
        index[self.users.get_indexer(table)] = table.index
        photos = np.arange(len(author))
        read = np.flatnonzero(model.catalogue["in_history"])
        history = Groups.by(author[read], read, len(self.users))
        known = history.sizes > 0 if model.scorer.reads == "history" else index >= 0
        people = People(index, history, choose_crowd(self.users, known), author, item, read)
        self.ranker = Ranker(model.scorer, model.encoded, people)
        self.by_item = Groups.by(item, photos, len(self.items))


def catalogue_of(dataset: Dataset) -> pd.DataFrame:
    triads = dataset.triads().rename(columns={"user": "author"})
    folder = str(dataset.folder.resolve())
    return triads[["photo", "item", "author"]].assign(folder=folder, in_history=True)


def assemble(
    scorer: Scorer, encoded: Tensor, train: Train, dataset: Dataset, fold: Fold, run_id: str
) -> SavedModel:
    """Make a model with every photo of the dataset in its catalogue.

    A test photo is a candidate, but no part of its author's history: whoever scores the test cases
    again with the saved model would otherwise be comparing each photo with itself.
    """
    in_history = np.isin(np.arange(len(dataset)), fold.history)
    users = pd.Series(
        dataset.user_ids[train.dataset_users] if scorer.reads == "id" else [], dtype="str"
    )
    about = {"dataset": dataset.name, "synthetic": dataset.synthetic, "run_id": run_id}
    model = SavedModel(
        scorer,
        encoded.cpu(),
        catalogue_of(dataset).assign(in_history=in_history),
        users,
        dataset.features.width,
        dataset.encoder,
        about,
    )
    return with_crowd_scores(model)


def with_crowd_scores(model: SavedModel) -> SavedModel:
    """Work out the non-personal order now, so that serving it is a look-up."""
    index = Index(model)
    ranker, strangers = index.ranker, np.full(len(index.items), -1)
    scores = np.zeros(len(model.catalogue), dtype=np.float32)
    for items in ranker.chunks(strangers, index.by_item.sizes):
        photos, real = index.by_item.padded(items)
        scored = ranker.score(strangers[items], ranker.gather(photos), ranker.tensor(real))
        scores[photos[real]] = scored.numpy()[real]
    return replace(model, catalogue=model.catalogue.assign(crowd_score=scores))
