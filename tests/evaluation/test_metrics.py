"""Metrics against worked examples, brute force and torchmetrics."""

from itertools import permutations

import numpy as np
import pytest
import torch
from builders import dataset_of, random_triads, ranked_cases, trained
from hypothesis import given
from hypothesis import strategies as st
from torchmetrics.functional import retrieval

from puelvis.evaluation import ranking
from puelvis.evaluation.ranking import rank_cases, squared_errors, summarise
from puelvis.models.batch_scorer import BatchScorer, encode_all
from puelvis.report.paper import average_improvement, table3


@given(st.integers(2, 30), st.integers(0, 10_000))
def test_untied_metrics_are_torchmetrics(size, seed):
    scores = torch.tensor(np.random.default_rng(seed).permutation(size) + 1.0) / size
    target = torch.arange(size) == 0
    ours = summarise(ranked_cases([int((scores > scores[0]).sum())], size))
    assert ours["auc"] == pytest.approx(float(retrieval.retrieval_auroc(scores, target)), abs=1e-6)
    theirs = {
        "recall": retrieval.retrieval_recall,
        "ndcg": retrieval.retrieval_normalized_dcg,
        "precision": retrieval.retrieval_precision,
    }
    for name, function in theirs.items():
        for k in (1, 3, 10):
            assert ours[f"{name}_at_{k}"] == pytest.approx(
                float(function(scores, target, top_k=k)), abs=1e-6
            )


@given(st.integers(0, 12), st.integers(1, 3), st.integers(0, 4))
def test_ties_score_their_mean_over_all_orders(above, tied, below):
    size = above + tied + below + 1
    every = [above + order.index(0) for order in permutations(range(tied + 1))]
    ours, brute = summarise(ranked_cases([above], size, tied)), summarise(ranked_cases(every, size))
    assert ours | {"cases": 0} == pytest.approx(brute | {"cases": 0})


def test_a_constant_scorer_gets_exactly_chance():
    scorer, data = trained(dataset_of(random_triads(0)), model="mf-elvis", epochs=0)
    scorer.users.weight.data.zero_()
    cases = rank_cases(
        BatchScorer(scorer, encode_all(scorer, data.dataset.features), data.test_cases.people),
        data.test_cases,
        logits=True,
    )
    found = summarise(cases)
    assert (found["auc"], found["mse"], found["rmse"]) == pytest.approx((0.5, 0.25, 0.5))
    assert found["recall_at_3"] == pytest.approx((3 / cases["candidates"]).mean())
    chance, _ = ranking.ndcg_by_chance(cases["candidates"].to_numpy(), np.arange(len(cases)))
    assert found["ndcg_at_10"] == pytest.approx(chance)


def test_median_percentile():
    assert summarise(ranked_cases([0, 1, 3, 9], 10))["median_percentile"] == pytest.approx(0.2)


def test_worked_example_of_mse():
    errors = np.array([[0.2, 3, 0.1, 0.4]])
    total = squared_errors(errors, np.zeros((1, 4)), np.ones((1, 4), bool))
    found = summarise(ranked_cases([0], 4).assign(squared_error=total))
    assert (found["mse"], found["rmse"]) == pytest.approx((2.3025, 1.517), abs=5e-4)


def test_worked_example_of_precision_and_recall():
    # Relevant at ranks 2, 4, 5 and 9: one hit in the top 3.
    found = summarise(ranked_cases([1, 2, 2, 5], 9, user="u"), "user")
    assert (found["list_precision_at_3"], found["list_recall_at_3"]) == pytest.approx(
        (1 / 3, 1 / 4)
    )


def test_worked_example_of_auc_and_the_roc_curve():
    relevant = np.array([1, 2, 3, 5, 6, 7, 11])
    cases = ranked_cases(relevant - 1 - np.arange(7), 15 - 7 + 1, user="u")
    assert summarise(cases, "user")["auc"] == pytest.approx(7 / 8)
    false_rate, true_rate = ranking.roc(cases, "user", points=4001)
    assert np.trapezoid(true_rate, false_rate) == pytest.approx(7 / 8, abs=1e-3)


def test_per_user_averaging_weighs_users_alike():
    cases = ranked_cases([0, 0, 0, 9], 10, user=[*"aaab"])
    assert [summarise(cases, how)["auc"] for how in ("case", "user")] == pytest.approx([0.75, 0.5])


@pytest.mark.parametrize(
    ("metric", "printed"),
    [
        ("recall", [2.06, 2.38, 12.87, 18.96, 20.90, 18.44]),
        ("ndcg", [5.21, 2.73, 18.34, 27.62, 27.93, 22.62]),
    ],
)
def test_the_papers_average_improvement(metric, printed):
    cities = table3().query("metric == @metric").groupby("city", sort=False)
    found = [average_improvement(rows["elvis_pu"], rows["elvis_uniform"]) for _, rows in cities]
    assert found == pytest.approx(printed, abs=0.006)
