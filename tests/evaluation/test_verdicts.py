"""Intervals against SciPy, and verdicts against a simulation in which the truth is known."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from builders import ranked_cases
from scipy import stats

from puelvis.evaluation import paired
from puelvis.evaluation.paired import Side

SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "experiments/figures/verdicts.py"))
WORLDS, rate = SIMULATION["WORLDS"], SIMULATION["rate"]


def interval(series, users, **options):
    return paired.estimates([np.atleast_2d(series)], pd.DataFrame({"user": users}), **options)[0]


def runs(best, worst, seeds, users=60):
    ranks = np.random.default_rng([best, worst]).integers(best, worst, (seeds, users))
    return [ranked_cases(above, 40) for above in ranks]


@pytest.mark.parametrize("users", [3, 400])
def test_one_run_of_independent_cases_gets_students_interval(users):
    values = np.random.default_rng(0).normal(0.1, 1, users)
    ours, theirs = interval(values, np.arange(users)), stats.ttest_1samp(values, 0)
    assert (ours.low, ours.high, ours.p) == pytest.approx(
        (*theirs.confidence_interval(), theirs.pvalue)
    )


def test_seeds_alone_get_students_interval():
    means = np.array([0.1, 0.4, 0.2])
    ours = interval(np.repeat(means[:, None], 50, axis=1), np.arange(50))
    assert (ours.low, ours.high) == pytest.approx(stats.ttest_1samp(means, 0).confidence_interval())


def test_copies_of_a_case_or_of_a_run_add_no_certainty():
    values, users = np.random.default_rng(0).normal(0, 1, 100), np.arange(100)
    once = interval(values, users)
    for copied in (interval(values.repeat(9), users.repeat(9)), interval([values] * 3, users)):
        assert (copied.low, copied.high) == pytest.approx((once.low, once.high))


def test_averaging_per_user_is_a_t_test_of_their_means():
    rng = np.random.default_rng(0)
    users, values = rng.integers(12, size=200), rng.normal(0.1, 1, 200)
    theirs = stats.ttest_1samp(pd.Series(values).groupby(users).mean(), 0)
    assert interval(values, users, average="user").p == pytest.approx(theirs.pvalue)


def test_holm():
    assert paired.holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])


@pytest.mark.parametrize(
    ("seeds", "users", "steady", "expected"),
    [
        (3, 60, False, ("better", "better", None)),
        (1, 60, False, ("inconclusive", "better", "one seed")),
        (1, 60, True, ("better", "better", None)),
        (3, 9, False, ("inconclusive", "inconclusive", "too few users")),
        (3, 1, False, ("inconclusive", "inconclusive", "too few users")),
    ],
)
def test_a_plain_gain_needs_users_and_seeds(seeds, users, steady, expected):
    good, bad = (Side(runs(*ranks, seeds, users), steady) for ranks in ((0, 5), (20, 40)))
    auc = paired.compare_pairs([(good, bad)])[0]["auc"]
    assert (auc.verdict, auc.on_runs, auc.doubt) == expected


def test_a_family_is_judged_together():
    good, bad = Side(runs(0, 5, 3)), Side(runs(20, 40, 3))
    (alone,) = paired.compare_pairs([(bad, good)])
    beside, same = paired.compare_pairs([(bad, good), (good, good)])
    assert (alone["auc"].verdict, same["auc"].verdict) == ("worse", "inconclusive")
    assert alone["auc"].estimate.p < beside["auc"].adjusted_p > alone["auc"].adjusted_p
    assert same["auc"].estimate.p == 1


@pytest.mark.parametrize("world", WORLDS)
def test_equal_methods_seldom_get_a_verdict(world):
    rates = [rate(WORLDS[world], *size, 0, 300) for size in ((10, 5), (30, 2), (200, 3))]
    assert max(rates) <= 0.085  # 5%, and three standard errors of so few trials.


def test_a_real_gain_is_found():
    assert rate(WORLDS["usual"], 100, 5, 0.1, 100) > 0.85
    assert rate(WORLDS["little seed noise"], 1000, 3, 0.05, 50) > 0.85
