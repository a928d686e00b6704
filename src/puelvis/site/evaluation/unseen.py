"""Scores a saved model on photos that it has not seen, as a run scores its test cases."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from puelvis.core.arrays import BoolArray, FloatArray, IntArray
from puelvis.core.errors import InputError
from puelvis.data.dataset import Dataset
from puelvis.data.features import Features
from puelvis.data.split import Fold, Train
from puelvis.evaluation import paired
from puelvis.evaluation.ranking import Cases, rank_cases
from puelvis.models.batch_scorer import BatchScorer, choose_crowd, encode_all
from puelvis.site.edits.update import check_features
from puelvis.site.evaluation.assessment import list_counts
from puelvis.site.model.model import SavedModel

_SAME_VECTOR = 2e-3
"""A distance, as a share of the length, that rounding to float16 stays under."""


@dataclass(frozen=True)
class Evaluation:
    label: str
    cases: pd.DataFrame
    left_out: dict[str, int]
    """How many of the dataset's photos are no case, by reason."""

    def estimates(self) -> dict[str, paired.Estimate]:
        swapped = self.cases.assign(above=self.cases["wrong_above"], tied=self.cases["wrong_tied"])
        true, wrong = paired.Side([self.cases]), paired.Side([swapped])
        return {name: paired.interval(true, name) for name in paired.MEASURES} | {
            "wrong_user_auc": paired.interval(wrong, "auc"),
            "personal_auc_gain": paired.interval(true, paired.PERSONAL),
        }

    def as_dict(self) -> dict[str, Any]:
        found = self.estimates()
        return {
            "dataset": self.label,
            "cases": len(self.cases),
            "users": self.cases["user"].nunique(),
            "metrics": {name: estimate.mean for name, estimate in found.items()},
            "intervals": {name: [estimate.low, estimate.high] for name, estimate in found.items()},
            "left_out": self.left_out,
        }

    def __str__(self) -> str:
        users = self.cases["user"].nunique()
        lines = [f"{len(self.cases):,} unseen photos of {self.label}, by {users:,} users", ""]
        lines += [
            f"{name:18}{e.mean:7.3f}   95% interval {e.low:.3f} to {e.high:.3f}"
            for name, e in self.estimates().items()
        ]
        return "\n".join([*lines, "", f"Left out: {list_counts(self.left_out)}."])


def evaluate(
    model: SavedModel, dataset: Dataset, min_user_photos: int = 1, min_candidates: int = 2
) -> Evaluation:
    """Make each unseen photo a case, to be found among the model's photos of its item."""
    check_features(model, dataset)
    catalogue, triads = model.catalogue, dataset.triads()
    left_out: dict[str, int] = {}

    def without(photos: IntArray, is_out: BoolArray, reason: str) -> IntArray:
        left_out[reason] = int(is_out.sum())
        if is_out.all():
            raise InputError(
                f"{dataset.name} has no unseen photo to score the model on. Left out: "
                f"{list_counts(left_out)}. Give a dataset with newer photos by its users."
            )
        return photos[~is_out]

    is_listed = pd.Index(catalogue["photo"]).get_indexer(triads["photo"]) >= 0
    photos = without(np.arange(len(dataset)), is_listed, "in the model")
    new = triads.iloc[photos]
    barred = model.record.bars(new.rename(columns={"user": "author"}))
    photos = without(photos, barred, "taken down")
    # A photo's siblings in the user's history would give it away, as they would in a split.
    reviews = pd.MultiIndex.from_frame(catalogue[["author", "item"]])
    has_siblings = pd.MultiIndex.from_frame(triads.iloc[photos][["user", "item"]]).isin(reviews)
    photos = without(photos, has_siblings, "of a review that is in the model")

    known = model.encoded[catalogue["row"].to_numpy()].astype(np.float32, copy=False)
    encoded = encode_all(model.scorer, dataset.features.of(photos))
    is_copy = _copies(encoded, known) & (model.scorer.reads != "nothing")
    photos = without(photos, is_copy, "copies of a photo in the model")

    vectors = np.concatenate([known, encoded[~is_copy]])
    batch_scorer, cases = _cases(model, dataset, triads.iloc[photos], vectors)
    left_out["of a new item"] = cases.dropped
    is_stranger = cases.user_photos < min_user_photos
    chosen = without(np.arange(len(cases)), is_stranger, "by a user with too few photos")
    chosen = without(chosen, cases.sizes[chosen] < min_candidates, "with too few candidates")
    ranked = rank_cases(batch_scorer, cases.subset(chosen), control=True)
    return Evaluation(dataset.label, ranked, left_out)


def _copies(vectors: FloatArray, known: FloatArray) -> BoolArray:
    """Mark the vectors that equal a known one, but for rounding."""
    directions = np.random.default_rng(0).standard_normal((known.shape[1], 8), dtype=np.float32)
    nearest = KDTree(known @ directions).query(vectors @ directions)[1]
    distances = np.linalg.norm(vectors - known[nearest], axis=1)
    return distances <= _SAME_VECTOR * np.linalg.norm(vectors, axis=1)


def _cases(
    model: SavedModel, dataset: Dataset, new: pd.DataFrame, vectors: FloatArray
) -> tuple[BatchScorer, Cases]:
    """Join the catalogue and the new photos, whose `vectors` are encoded, into one split."""
    listed = model.catalogue.rename(columns={"author": "user"})
    table = pd.concat([listed[[*new.columns, "in_history"]], new], ignore_index=True)
    table = table.sort_values("photo")  # So that a photo's place does not say that it is new.
    (user, users), (item, items) = (pd.factorize(table[c], sort=True) for c in ("user", "item"))
    features = Features(vectors, table.index.to_numpy())
    ids = {"user_ids": users, "item_ids": items, "photo_ids": pd.Index(table["photo"])}
    joined = replace(dataset, user=user, item=item, features=features, **ids)
    is_new = table["in_history"].isna()
    fold = Fold.in_matrix(np.flatnonzero(table["in_history"].eq(True)), np.flatnonzero(is_new))
    cases = Cases.of(joined, fold, Train.of(joined, fold.train))

    rows = model.users.dropna()
    index = pd.Series(rows.index, rows).reindex(users, fill_value=-1).to_numpy()
    is_known = cases.people.index >= 0 if model.scorer.reads_history else index >= 0
    people = replace(cases.people, index=index, crowd=choose_crowd(users, is_known))
    return BatchScorer(model.scorer, vectors[table.index], people), cases
