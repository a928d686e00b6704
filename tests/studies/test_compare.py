"""`compare`, on results and on tracked runs."""

from dataclasses import replace
from pathlib import Path

import pytest
from runs import train

import puelvis
from puelvis import InputError


@pytest.fixture(scope="module")
def plain():
    return [train(seed=seed) for seed in range(3)]


def test_runs_are_paired_by_seed(plain):
    found = puelvis.compare(plain, plain[::-1])
    assert (found.seeds, found.cases) == (3, plain[0].metrics["cases"])
    assert found.differences[["difference", "low", "high"]].loc["auc"].tolist() == pytest.approx(
        [0, 0, 0], abs=1e-9
    )
    mean = sum(result.metrics["auc"] for result in plain) / 3
    assert found.metrics["auc"]["first"] == pytest.approx(mean)


def test_one_seed_judges_the_runs_and_not_the_method(plain):
    perfect = replace(plain[0], cases=plain[0].cases.assign(above=0, tied=0))
    found = puelvis.compare(perfect, plain[1])
    auc = found.metrics["auc"]
    assert (auc["verdict"], auc["on_runs"], auc["doubt"]) == ("inconclusive", "better", "one seed")
    for text in (str(found), found._repr_html_()):
        assert "this run is ahead" in text
        assert "better" not in text


def test_one_run_of_an_untrained_rule_meets_any_number_of_seeds(plain):
    centroid = train(model="centroid")
    auc = puelvis.compare(plain, centroid).metrics["auc"]
    assert (auc["second"], auc["doubt"]) == (pytest.approx(centroid.metrics["auc"]), None)


def test_what_cannot_be_paired_is_refused(plain):
    for first, words in (
        ([plain[0]] * 3, "seed 0 twice"),
        ([*plain[:2], train(seed=2, lr=0.1)], "mixes methods.*lr"),
        (plain[:2], "same number"),
        ([], "at least one"),
        (train(split_seed=1), "different splits"),
        (train(all_data=True), "no test cases"),
    ):
        with pytest.raises(InputError, match=words):
            puelvis.compare(first, plain)


def test_run_ids_and_results_are_interchangeable(cli, store, plain):
    ids = [train(seed=seed, track=True).run_id for seed in (0, 1)]
    printed = cli("compare", ",".join(ids), ",".join(ids[::-1]), "--json").json
    assert printed == puelvis.compare([ids[0], plain[1]], plain[:2]).as_dict()
    assert {"first", "second", "synthetic", "cases", "seeds"} < set(printed)
    assert cli("compare", ids[0], "nothing").refused("'nothing'")


def test_compare_makes_no_store(cli):
    assert cli("compare", "a", "b").refused()
    assert not Path("mlruns").exists()
