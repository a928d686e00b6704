import numpy as np
import pandas as pd
import pytest
from builders import dataset_of, random_triads, triads
from hypothesis import given
from hypothesis import strategies as st

from puelvis import InputError
from puelvis.core.settings import Protocol
from puelvis.data.split import Train, make_split
from puelvis.evaluation.ranking import Cases

SEEDS = st.integers(0, 10_000)


def cases_of(dataset, **protocol):
    fold = make_split(dataset, Protocol(**protocol)).refit
    return Cases.of(dataset, fold, Train.of(dataset, fold.train)), fold


@given(SEEDS, st.integers(5, 200))
def test_one_whole_review_per_user_is_held_out(seed, photos):
    dataset = dataset_of(random_triads(seed, photos))
    split = make_split(dataset, Protocol(split_seed=seed))
    parts = [split.select.train, split.select.held_out, split.refit.held_out]
    assert sorted(np.concatenate(parts)) == list(range(photos))
    for fold in (split.select, split.refit):
        train, held = dataset.triads(fold.train), dataset.triads(fold.held_out)
        assert (held.groupby("user")["item"].nunique() == 1).all()
        assert held.merge(train, on=["user", "item"]).empty
        assert held["user"].isin(train["user"]).all()
        assert held["item"].isin(train["item"]).all()


def test_every_user_with_two_reviews_is_tested_and_the_seed_decides_how():
    dataset = dataset_of(random_triads(0, photos=400, users=150, items=4))
    reviews = dataset.triads().groupby("user")["item"].nunique()
    first, again, other = (make_split(dataset, Protocol(split_seed=seed)) for seed in (0, 0, 1))
    assert set(dataset.triads(first.refit.held_out)["user"]) == set(reviews.index[reviews >= 2])
    assert first.fingerprint == again.fingerprint != other.fingerprint


@pytest.mark.parametrize("unit", ["review", "photo"])
def test_latest_holds_out_each_users_newest(unit):
    table = random_triads(3, photos=400)
    dataset = dataset_of(table)
    held = table.iloc[make_split(dataset, Protocol(holdout="latest", unit=unit)).refit.held_out]
    pd.testing.assert_series_equal(*(part.groupby("user")["date"].max() for part in (held, table)))
    assert held["user"].is_unique == (unit == "photo")


def test_latest_is_refused_without_dates():
    with pytest.raises(InputError, match="no date column"):
        make_split(dataset_of(random_triads(0).drop(columns="date")), Protocol(holdout="latest"))


@given(SEEDS, st.sampled_from(["cold-user", "cold-item", "cold-both"]), st.integers(0, 3))
def test_cold_means_never_trained_on(seed, scenario, given_photos):
    dataset = dataset_of(random_triads(seed))
    cold_users, cold_items = scenario != "cold-item", scenario != "cold-user"
    cases, fold = cases_of(dataset, scenario=scenario, given_photos=given_photos * cold_users)
    for ids, is_cold in ((dataset.user, cold_users), (dataset.item, cold_items)):
        assert (np.isin(ids[cases.targets], ids[fold.train]) != is_cold).all()
    assert not np.isin(fold.held_out, fold.history).any()
    if cold_users:
        users = dataset.user[cases.targets]
        assert (
            cases.people.history.sizes[users] == np.minimum(cases.user_photos, given_photos)
        ).all()

    photos, real, own = cases.candidates(np.arange(len(cases)))
    assert (real.sum(1) == cases.sizes).all()
    for target, row, others in zip(cases.targets, photos, real & ~own, strict=True):
        rivals = (dataset.item == dataset.item[target]) & (dataset.user != dataset.user[target])
        expected = np.flatnonzero(rivals)
        assert list(row[others]) == list(
            expected if cold_items else np.intersect1d(expected, fold.train)
        )


@pytest.mark.parametrize(
    ("history", "candidates", "counts"), [(10, 10, True), (9, 10, False), (10, 9, False)]
)
def test_the_papers_filters_at_their_boundaries(history, candidates, counts):
    rows = [("u", "home", "train")] * history + [("v", "cafe", "train")] * (candidates - 1)
    users, items, parts = zip(*rows, ("u", "cafe", "test"), strict=True)
    cases, _ = cases_of(dataset_of(triads(users, items, split=parts)))
    if counts:
        assert cases.counted(Protocol()).tolist() == [True]
    else:
        with pytest.raises(InputError, match="--min-user-photos or --min-candidates"):
            cases.counted(Protocol())


def test_a_case_with_one_candidate_is_dropped_and_counted():
    table = triads(list("uvuu"), list("ijjk"), split=["train", "train", "test", "test"])
    cases, _ = cases_of(dataset_of(table))
    assert (len(cases), cases.dropped) == (1, 1)


def test_the_wrong_user_is_never_the_right_one(city):
    cases, _ = cases_of(city)
    assert (cases.wrong_users() != city.user[cases.targets]).all()
