"""Cases as data, and where a model ranks each case's photo."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from puelvis.core.arrays import BoolArray, FloatArray, Groups, IntArray, as_numpy, logistic
from puelvis.core.errors import InputError
from puelvis.core.settings import Protocol
from puelvis.data.dataset import Dataset
from puelvis.data.split import Fold, Train
from puelvis.models.batch_scorer import BatchScorer, People, choose_crowd


@dataclass(frozen=True)
class Cases:
    """Each held-out photo, to be found among the other candidates of its item."""

    dataset: Dataset
    targets: IntArray
    sizes: IntArray
    """Each case's candidates, itself included."""
    user_photos: IntArray
    """How many photos each case's user has, for the filter."""
    pool: Groups
    """Each item's candidates."""
    pool_is_held_out: bool
    people: People
    dropped: int
    """Held-out photos that had no other candidate."""

    @classmethod
    def of(cls, dataset: Dataset, fold: Fold, train: Train) -> Self:
        targets, pool = fold.held_out, dataset.by_item(fold.pool)
        pool_is_held_out = bool(np.isin(targets, fold.pool).any())
        sizes = 1 + pool.sizes[dataset.item[targets]]
        if pool_is_held_out:
            sizes -= np.bincount(dataset.review)[dataset.review[targets]]
        targets, sizes = targets[sizes > 1], sizes[sizes > 1]
        index = train.user_index(np.arange(len(dataset.user_ids)))
        crowd = choose_crowd(dataset.user_ids, index >= 0)
        history = dataset.by_user(fold.history)
        people = People(index, history, crowd, dataset.user, dataset.item, fold.train)
        user_photos = dataset.by_user(fold.owned).sizes[dataset.user[targets]]
        dropped = len(fold.held_out) - len(targets)
        return cls(dataset, targets, sizes, user_photos, pool, pool_is_held_out, people, dropped)

    def __len__(self) -> int:
        return len(self.targets)

    def subset(self, chosen: IntArray) -> Self:
        targets, sizes, photos = self.targets[chosen], self.sizes[chosen], self.user_photos[chosen]
        return replace(self, targets=targets, sizes=sizes, user_photos=photos)

    def counted(self, protocol: Protocol) -> BoolArray:
        """Mark the cases that pass the filters, or say why none does."""
        kept = protocol.counts(self.user_photos, self.sizes)
        if not len(self):
            raise InputError(
                f"{self.dataset.name} has no test case under the protocol {protocol.name}: a case "
                "needs a user with two or more reviews, and an item with other photos. To train "
                "without testing, use --all-data."
            )
        if not kept.any():
            raise InputError(
                f"No test case of {self.dataset.name} is left after the filters: none of the "
                f"{len(self):,} has a user with {protocol.min_user_photos} training photos (the "
                f"most is {self.user_photos.max()}) and {protocol.min_candidates} candidates (the "
                f"most is {self.sizes.max()}). Lower --min-user-photos or --min-candidates."
            )
        return kept

    def candidates(self, cases: IntArray) -> tuple[IntArray, BoolArray, BoolArray]:
        """Return padded candidates, their mask, and which of them is the case's own photo."""
        targets = self.targets[cases][:, None]
        others, real = self.pool.padded(self.dataset.item[targets[:, 0]])
        if self.pool_is_held_out:
            real &= self.dataset.user[others] != self.dataset.user[targets]
        # In the order of their ids, so that a photo's place says nothing of which is held out.
        padding = len(self.dataset)
        photos = np.sort(np.hstack([targets, np.where(real, others, padding)]), axis=1)
        return photos % padding, photos < padding, photos == targets

    def wrong_users(self) -> IntArray:
        """Give each case another case's user, for the control. The same for every model."""
        users, place = np.unique(self.dataset.user[self.targets], return_inverse=True)
        # Neighbours in this order have histories of like length, so only the identity changes.
        tie_break = np.random.default_rng(0).random(len(users))
        order = np.lexsort((tie_break, np.digitize(self.people.history.sizes[users], [1, 3, 10])))
        others = np.empty_like(users)
        others[order] = np.roll(users[order], 1)
        return others[place]


def rank_cases(
    batch_scorer: BatchScorer, cases: Cases, *, control: bool = False, logits: bool = False
) -> pd.DataFrame:
    """Return one row per case: how many candidates beat its photo, and how many tie with it.

    With `control`, `wrong_above` and `wrong_tied` say the same when another user is asking.
    Scores that are `logits` of authorship also get a `squared_error`.
    """
    users, items = cases.dataset.user[cases.targets], cases.dataset.item[cases.targets]
    askers = {"": users} | ({"wrong_": cases.wrong_users()} if control else {})
    counts = {who + name: np.zeros(len(cases), int) for who in askers for name in ("above", "tied")}
    squared_error = np.full(len(cases), np.nan)
    for chunk in batch_scorer.chunks(users, cases.sizes):
        photos, real, is_target = cases.candidates(chunk)
        candidates, mask = batch_scorer.gather(photos), batch_scorer.asarray(real)
        for prefix, asking in askers.items():
            scores = as_numpy(batch_scorer.score(asking[chunk], candidates, mask, items[chunk]))
            if not np.isfinite(scores[real]).all():
                raise InputError("The model's scores turned NaN or infinite. Lower --lr.")
            target, others = scores[is_target][:, None], real & ~is_target
            counts[prefix + "above"][chunk] = ((scores > target) & others).sum(1)
            counts[prefix + "tied"][chunk] = ((scores == target) & others).sum(1)
            if not prefix and logits:
                squared_error[chunk] = squared_errors(logistic(scores), is_target, real)
    return cases.dataset.triads(cases.targets).assign(
        **counts,
        candidates=cases.sizes,
        user_photos=cases.user_photos,
        history=cases.people.history.sizes[users],
        personalised=batch_scorer.knows(users),
        squared_error=squared_error,
    )


def squared_errors(predicted: FloatArray, actual: np.ndarray, mask: BoolArray) -> FloatArray:
    return np.square(predicted - actual, dtype=float).sum(1, where=mask)
