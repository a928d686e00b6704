import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from puelvis.site.evaluation import agreement
from puelvis.site.evaluation.clicks import (
    ClickLog,
    difference_interval,
    estimate_rate,
    is_tighter_doubly_robust,
    rate_interval,
)

ITEMS, EACH = 30, 4


def simulated(seed, count, popularity=1.0):
    """Return a log that mostly shows photo 0, the weights of showing photo 1, and its true rate."""
    planted, rng = np.random.default_rng(0), np.random.default_rng(seed)
    rates = 0.04 * np.exp(popularity * planted.normal(size=(ITEMS, 1)))
    rates = (rates * planted.uniform(0.5, 1.5, (ITEMS, EACH))).clip(max=0.9)
    chances = np.array([0.85, 0.05, 0.05, 0.05])
    item, photo = rng.integers(ITEMS, size=count), rng.choice(EACH, count, p=chances)
    clicks = (rng.random(count) < rates[item, photo]).astype(float)
    log = ClickLog(item, np.ones(count), clicks)
    return log, (photo == 1) / chances[photo], rates.mean(0)


def test_the_estimates_are_those_of_a_plain_loop():
    log, weights, _ = simulated(1, 1500)
    plain = sum(w * c for w, c in zip(weights, log.clicks, strict=True)) / sum(weights)
    assert estimate_rate(log, weights, False).value == pytest.approx(plain)

    predicted = []
    for n, item in enumerate(log.item):
        others = np.delete(log.clicks, n)[np.delete(log.item, n) == item]
        predicted.append((others.sum() + 5) / (len(others) + 5 / log.rate))
    robust = np.mean(predicted) + weights @ (log.clicks - predicted) / weights.sum()
    assert estimate_rate(log, weights, True).value == pytest.approx(robust)


def test_the_logged_rate_has_wilsons_interval():
    log, _, _ = simulated(2, 3000)
    found = rate_interval(log, estimate_rate(log, np.ones(3000), False))
    wanted = binomtest(int(log.clicks.sum()), 3000).proportion_ci(method="wilson")
    assert found[1:] == pytest.approx(tuple(wanted), abs=1e-4)


@pytest.mark.parametrize("doubly_robust", [False, True])
def test_totals_give_what_their_impressions_do(doubly_robust):
    log, weights, _ = simulated(3, 4000)
    rows = pd.DataFrame({"item": log.item, "weight": weights, "clicks": log.clicks})
    sums = rows.groupby(["item", "weight"], as_index=False)["clicks"].agg(["size", "sum"])
    totals = ClickLog(*(sums[c].to_numpy() for c in ("item", "size", "sum")))
    each = rate_interval(log, estimate_rate(log, weights, doubly_robust))
    judged = estimate_rate(totals, sums["weight"].to_numpy(), doubly_robust)
    assert rate_interval(totals, judged) == pytest.approx(each, rel=0.03)


@pytest.mark.parametrize("doubly_robust", [False, True])
@pytest.mark.parametrize("count", [600, 6000])
def test_intervals_hold_the_truth_and_are_not_needlessly_wide(count, doubly_robust):
    values, gaps = [], []
    for seed in range(200):
        log, weights, truth = simulated(seed, count)
        model = estimate_rate(log, weights, doubly_robust)
        values.append(rate_interval(log, model))
        gaps.append(difference_interval(log, model, estimate_rate(log, np.ones(count), False)))
    lead = truth[1] - truth @ [0.85, 0.05, 0.05, 0.05]
    for found, wanted in (np.array(values), truth[1]), (np.array(gaps), lead):
        assert np.mean((found[:, 1] <= wanted) & (wanted <= found[:, 2])) >= 0.93
        assert np.mean(found[:, 2] - found[:, 1]) < 1.4 * 2 * 1.96 * found[:, 0].std()


def test_the_doubly_robust_estimate_is_chosen_only_where_items_differ():
    assert is_tighter_doubly_robust(*simulated(0, 20_000, popularity=1.8)[:2])
    assert not is_tighter_doubly_robust(*simulated(0, 20_000, popularity=0)[:2])


def test_a_visitors_repeated_impressions_do_not_narrow_the_interval():
    log, weights, _ = simulated(4, 4000)
    visitor = np.repeat(np.arange(4000), 9)
    again = ClickLog(*(np.repeat(a, 9) for a in (log.item, log.count, log.clicks)), [visitor])
    once = rate_interval(log, estimate_rate(log, weights, False))
    often = rate_interval(again, estimate_rate(again, np.repeat(weights, 9), False))
    assert often.high - often.low == pytest.approx(once.high - once.low, rel=0.2)


def test_marks_pair_up_as_in_a_plain_loop():
    rng = np.random.default_rng(0)
    photo, rating = rng.integers(40, size=90), rng.integers(1, 4, 90).astype(float)
    means = {p: rating[photo == p].mean() for p in set(photo)}
    pairs = itertools.permutations(means, 2)
    wanted = {(a, b) for a, b in pairs if a % 3 == b % 3 and means[a] > means[b]}
    found = agreement.pairs_of_marks(photo, photo % 3, rating)
    assert sorted(zip(*found, strict=True)) == sorted(wanted)


def test_too_many_pairs_are_sampled_within_items(monkeypatch):
    monkeypatch.setattr(agreement, "MAX_PAIRS", 300)
    photo = np.arange(100)
    better, worse = agreement.pairs_of_marks(photo, photo % 2, photo.astype(float))
    assert 250 < len(better) <= 300
    assert ((better > worse) & (better % 2 == worse % 2)).all()


def test_a_pair_of_choices_counts_once_for_its_majority():
    winner, loser, count = np.array([[0, 1, 2, 3, 5], [1, 0, 3, 2, 4], [3, 9, 4, 4, 1]])
    found = agreement.pairs_of_choices(winner, loser, count)
    assert [*zip(*found, strict=True)] == [(1, 0), (5, 4)]


@pytest.mark.parametrize(("items", "each"), [(2, 40), (40, 3)])
def test_agreement_intervals_allow_for_pairs_that_share_a_photo(items, each):
    truth, held, photo = 0.5 + np.arcsin(0.5) / np.pi, [], np.arange(items * each)
    for seed in range(150):
        rating, noise = np.random.default_rng(seed).normal(size=(2, len(photo)))
        pairs = agreement.pairs_of_marks(photo, photo % items, rating)
        found = agreement.interval(agreement.score_pairs(pairs, {"": rating + 3**0.5 * noise})[""])
        held.append(found.low <= truth <= found.high)
    assert 0.9 <= np.mean(held) < 1
