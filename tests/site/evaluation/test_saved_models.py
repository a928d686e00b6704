"""Comparing two saved models, and scoring one on photos that it has not seen."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from builders import random_triads, random_vectors, ranked_cases, save_model, write_dataset

from puelvis import Explainer
from puelvis.data.folder import load_dataset
from puelvis.site.edits import decisions
from puelvis.site.evaluation.unseen import Evaluation, evaluate
from puelvis.site.model import storage


def model_of(name, table, vectors=None, model="centroid"):
    dataset = load_dataset(write_dataset(f"{name}-data", table, vectors))
    return save_model(dataset, model, Path(name))


def test_diff_counts_what_a_plain_loop_counts_and_gates(cli):
    table = random_triads(0)
    old = model_of("old", table)
    new = Path(shutil.copytree(old, "new"))
    assert cli("diff", old, new, "--max-changed", 0, "--json").json["changed"] == 0
    decisions.remove_photos(new, table["photo"][:40].tolist())

    pairs = table[["user"]].drop_duplicates().merge(table[["item"]].drop_duplicates(), how="cross")
    pairs.to_csv("pairs.csv", index=False)
    before, after = (
        np.array([explainer.explain(*pair, 1)[0].photo for pair in pairs.to_numpy()])
        for explainer in map(Explainer.load, (old, new))
    )
    found = cli("diff", old, new, "--pairs", "pairs.csv", "--json").json
    assert found["changed"] == pytest.approx((before != after).mean())
    assert found["old_pick_gone"] == pytest.approx(np.isin(before, table["photo"][:40]).mean())
    assert found["reordered"] == pytest.approx(found["changed"] - found["old_pick_gone"])
    assert cli("diff", new, old, "--json").json["new_photo_first"] > 0

    failed = cli("diff", old, new, "--max-changed", 0.01, "--out", "d.html")
    assert (failed.status, "--max-changed" in failed.err) == (1, True)
    assert Path("d.html").read_text().count('class="card"') == table["item"].nunique()
    assert cli("diff", old, new, "--max-changed", 0.99).status == 0


def test_a_model_that_lost_its_items_does_not_pass_the_gate(cli):
    table = random_triads(0)
    old, new = model_of("old", table), model_of("new", table[table["item"] == "0"])
    assert cli("diff", old, new, "--json").json["old_pick_gone"] > 0.7


def split_by_review(table, share):
    review = table.groupby(["user", "item"]).ngroup().to_numpy()
    return np.random.default_rng(0).random(review.max() + 1)[review] < share


@pytest.mark.parametrize("name", ["centroid", "elvis"])
def test_evaluate_equals_ranking_each_new_photo_by_hand(cli, name):
    table, vectors = random_triads(0), random_vectors(240)
    is_old = split_by_review(table, 0.8)
    model = model_of("m", table[is_old], vectors[is_old], name)
    explainer, aucs = Explainer.load(model), []
    is_read = table["photo"].isin(explainer.model.catalogue.query("in_history")["photo"])
    for row in table[~is_old].itertuples():
        others = vectors[is_read & (table["item"] == row.item)]
        scores = explainer.score(row.user, np.vstack([vectors[row.Index], others]))
        aucs.append((scores[0] > scores[1:]).mean())
    found = cli("evaluate", model, write_dataset("later", table, vectors), "--json").json
    assert (found["cases"], found["left_out"]["in the model"]) == (len(aucs), is_old.sum())
    assert found["metrics"]["auc"] == pytest.approx(np.mean(aucs))
    assert found["intervals"]["auc"][0] < np.mean(aucs) < found["intervals"]["auc"][1]
    assert cli("evaluate", model, "m-data").refused("no unseen photo", "in the model")


def test_evaluate_leaves_out_whatever_the_model_has_met():
    table, vectors = random_triads(0).drop(columns="date"), random_vectors(244)
    model = model_of("m", table, vectors[:240], "taste")
    decisions.remove_photos(model, ["p00000"])
    held = storage.load(model).catalogue
    user = held["author"][0]
    theirs = set(table["item"][table["user"] == user])
    fresh = min(set(table["item"]) - theirs)
    later = [(user, held["item"][0]), (user, fresh), (user, fresh), ("newcomer", fresh)]
    later = pd.DataFrame(later, columns=["user", "item"]).assign(photo=list("abcd"))
    vectors[241] = vectors[7]
    found = evaluate(
        storage.load(model), load_dataset(write_dataset("d", pd.concat([table, later]), vectors))
    )
    assert found.cases["photo"].tolist() == ["c"]
    assert [count for count in found.left_out.values() if count] == [239, 1, 1, 1, 1]


def test_evaluate_finds_nothing_in_noise():
    """The new photo is the only candidate that the model has not seen, and that must not tell."""
    table, vectors = random_triads(0, 3000, 300, 300), random_vectors(3000, 32)
    is_old = split_by_review(table, 0.6)
    model = storage.load(model_of("m", table[is_old], vectors[is_old], "taste"))
    found = evaluate(model, load_dataset(write_dataset("later", table, vectors)))
    assert len(found.cases) > 1000
    assert found.estimates()["auc"].mean == pytest.approx(0.5, abs=0.03)


def test_an_interval_of_a_few_unseen_photos_stays_between_0_and_1():
    cases = ranked_cases([0, 0, 0, 7], 9).assign(wrong_above=[8, 8, 8, 1], wrong_tied=0)
    intervals = Evaluation("few", cases, {}).as_dict()["intervals"]
    assert intervals["personal_auc_gain"][1] == intervals["auc"][1] == 1
    assert intervals["wrong_user_auc"][0] == 0
