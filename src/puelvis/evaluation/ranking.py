"""Test cases, where a model ranks each case's photo, and the metrics of those ranks."""

from dataclasses import dataclass, replace
from math import log2
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from puelvis.core.arrays import Array, BoolArray, FloatArray, Groups, IntArray, as_numpy, logistic
from puelvis.core.errors import InputError
from puelvis.core.settings import Protocol
from puelvis.data.dataset import Dataset
from puelvis.data.split import Fold, Train
from puelvis.models.batch_scorer import BatchScorer, People, choose_crowd

TOP = 10
KS = range(1, TOP + 1)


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


class Ranks(NamedTuple):
    """The case's photo is equally likely to stand anywhere from above + 1 to above + tied + 1."""

    above: Array
    tied: Array
    candidates: Array

    @classmethod
    def arrays(cls, cases: pd.DataFrame, prefix: str = "") -> Self:
        columns = (prefix + "above", prefix + "tied", "candidates")
        return cls(*(cases[column].to_numpy(np.float64) for column in columns))


def recall(ranks: Ranks, k: int) -> Array:
    return ((k - ranks.above) / (ranks.tied + 1)).clip(0, 1)


def precision(ranks: Ranks, k: int) -> Array:
    return recall(ranks, k) / k


def ndcg(ranks: Ranks, k: int) -> Array:
    places = ranks.tied + 1
    return sum(
        ((ranks.above < rank) & (rank <= ranks.above + places)) / places / log2(rank + 1)
        for rank in range(1, k + 1)
    )


def auc(ranks: Ranks) -> Array:
    return 1 - (ranks.above + ranks.tied / 2) / (ranks.candidates - 1)


def percentile(ranks: Ranks) -> Array:
    return (ranks.above + ranks.tied / 2) / ranks.candidates


def ndcg_by_chance(candidates: np.ndarray, reviews: np.ndarray) -> tuple[float, float]:
    """Return the mean NDCG@10 of a random order, and its standard error."""
    rank = np.arange(1, TOP + 1)
    gains = (rank <= candidates[:, None]) / np.log2(rank + 1)
    means = gains.sum(1) / candidates
    variances = np.square(gains).sum(1) / candidates - np.square(means)
    return float(means.mean()), _standard_error(variances, reviews)


def auc_by_chance(candidates: np.ndarray, reviews: np.ndarray) -> tuple[float, float]:
    return 0.5, _standard_error((candidates + 1) / (candidates - 1) / 12, reviews)


BY_CHANCE = {"ndcg_at_10": ndcg_by_chance, "auc": auc_by_chance}


def _standard_error(variances: np.ndarray, reviews: np.ndarray) -> float:
    """Cautious, since it lets the cases of one review rise and fall together."""
    return float(np.linalg.norm(np.bincount(reviews, np.sqrt(variances))) / len(variances))


def case_weights(cases: pd.DataFrame, average: str) -> np.ndarray:
    """Weigh every case alike, or every user alike."""
    if average == "case":
        return np.ones(len(cases))
    return 1 / cases.groupby("user")["user"].transform("size").to_numpy(float)


def roc(cases: pd.DataFrame, average: str, points: int = 201) -> tuple[np.ndarray, np.ndarray]:
    """Return the false and the true positive rate as the list grows. Its area is the mean AUC."""
    above, tied, candidates = Ranks.arrays(cases)
    start, width = above / (candidates - 1), tied / (candidates - 1)
    weight, rates = case_weights(cases, average), np.linspace(0, 1, points)
    found = []
    for rate in rates:
        is_found = np.where(rate >= start + width, 1, (rate - start).clip(0) / width.clip(1e-12))
        found.append(np.average(is_found, weights=weight))
    return np.append(0, rates), np.append(0, found)


def list_hits(cases: pd.DataFrame, k: int) -> pd.DataFrame:
    """Rank a review's held-out photos in one list. Return its top-k `hits`, of `relevant`."""
    tiers = cases.groupby(["user", "item", "above", "tied"]).size().rename("relevant").reset_index()
    before = tiers.groupby(["user", "item"])["relevant"].cumsum() - tiers["relevant"]
    share = ((k - tiers["above"] - before) / (tiers["tied"] + tiers["relevant"])).clip(0, 1)
    tiers["hits"] = share * tiers["relevant"]
    return tiers.groupby(["user", "item"])[["hits", "relevant"]].sum()


def summarise(cases: pd.DataFrame, average: str = "case") -> dict[str, float]:
    """Return every metric of some ranked cases, under the names that runs log."""
    ranks, weights = Ranks.arrays(cases), case_weights(cases, average)

    def mean(values: FloatArray) -> float:
        return float(np.average(values, weights=weights))

    summary = {"cases": len(cases), "auc": mean(auc(ranks))}
    summary["median_percentile"] = _weighted_median(percentile(ranks), weights)
    for metric in (recall, ndcg, precision):
        summary |= {f"{metric.__name__}_at_{k}": mean(metric(ranks, k)) for k in KS}
    if "wrong_above" in cases:
        wrong = Ranks.arrays(cases, "wrong_")
        summary["wrong_user_auc"] = mean(auc(wrong))
        summary["wrong_user_ndcg_at_10"] = mean(ndcg(wrong, 10))
    summary["fallback_share"] = float(1 - cases["personalised"].mean())
    if cases["squared_error"].notna().all():
        errors, pairs = (cases[name] @ weights for name in ("squared_error", "candidates"))
        summary |= {"mse": float(errors / pairs), "rmse": float(np.sqrt(errors / pairs))}
    if average == "user":
        summary |= _list_metrics(cases)
    return summary


def _weighted_median(values: FloatArray, weights: FloatArray) -> float:
    order = np.argsort(values)
    reached = weights[order].cumsum()
    around_half = reached[-1] / 2 + np.array([-1e-9, 1e-9])
    return float(values[order][np.searchsorted(reached, around_half)].mean())


def _list_metrics(cases: pd.DataFrame) -> dict[str, float]:
    """Precision and recall as recommenders report them: of one list, with all that is relevant."""
    summary = {}
    for k in KS:
        lists = list_hits(cases, k)
        for name, of in (("precision", k), ("recall", lists["relevant"])):
            by_user = (lists["hits"] / of).groupby("user").mean()
            summary[f"list_{name}_at_{k}"] = float(by_user.mean())
    return summary
