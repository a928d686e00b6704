"""`train --from`, and what a retraining takes over."""

import shutil

import numpy as np
import pytest
import torch
from builders import dataset_of, random_triads, random_vectors, write_dataset

import puelvis
from puelvis import Explainer, InputError
from puelvis.api.edit import forget_user, update

TABLE, VECTORS = random_triads(0, photos=300), random_vectors(300)
TABLE.loc[295:, "user"] = ["newcomer", "newcomer", "newcomer", "3", "3"]
BEFORE, AFTER = dataset_of(TABLE[:295], VECTORS[:295]), dataset_of(TABLE, VECTORS)


def train(dataset, **settings):
    return puelvis.train(dataset, track=False, min_user_photos=1, **settings)


def rows_by_user(result):
    return dict(zip(result.model.users, result.fitted.scorer.users.weight.tolist(), strict=True))


@pytest.mark.parametrize("sparse", [True, False])
def test_only_users_with_new_photos_are_learnt_again(sparse):
    settings = {"model": "brie", "dim": 8, "epochs": 3, "sparse_updates": sparse}
    older = train(BEFORE, **settings, all_data=True, out="old")
    newer = train(AFTER, from_="old", all_data=True)
    before, after = rows_by_user(older), rows_by_user(newer)
    assert {user for user in after if after[user] != before.get(user)} == {"newcomer", "3"}
    assert (newer.epochs, newer.settings["dim"], newer.job.settings.source("dim")) == (
        3,
        8,
        "the older model",
    )
    weights = [result.fitted.scorer.photos.weight for result in (older, newer)]
    steps = 3 * 5
    assert 0 < (weights[0] - weights[1]).abs().max() < steps * 1e-3 * 5 / 300


def test_photos_that_an_update_added_are_learnt_too():
    older = train(BEFORE, model="brie", dim=8, epochs=3, all_data=True, out="old")
    update("old", AFTER)
    before, after = rows_by_user(older), rows_by_user(train(AFTER, from_="old", all_data=True))
    assert {user for user in after if after[user] != before.get(user)} == {"newcomer", "3"}


def test_the_first_training_after_forget_user_starts_afresh_with_the_older_settings():
    train(BEFORE, model="brie", dim=8, epochs=2, all_data=True, out="m")
    forget_user("m", "3")
    first, second = (train(BEFORE, from_="m", all_data=True, out="m") for _ in range(2))
    fresh = train(first.job.dataset, model="brie", dim=8, epochs=2, all_data=True)
    torch.testing.assert_close(first.fitted.weights, fresh.fitted.weights, atol=0, rtol=0)
    assert second.job.start


def test_without_new_photos_nothing_changes():
    older = train(BEFORE, max_epochs=2, out="old")
    newer = train(BEFORE, from_="old")
    shutil.rmtree("old")
    torch.testing.assert_close(newer.fitted.scorer.state_dict(), older.fitted.scorer.state_dict())
    assert newer.cases.equals(older.cases)


def test_no_photo_that_the_older_model_read_is_tested(caplog):
    older = train(BEFORE, epochs=1, out="old")
    tested = set(train(AFTER, from_="old", split_seed=5).cases["photo"])
    assert set(older.cases["photo"]) <= tested <= {*older.cases["photo"], *TABLE["photo"][295:]}
    train(BEFORE, epochs=1, all_data=True, out="whole")
    assert train(BEFORE, from_="whole").metrics == {}
    assert "no test" in caplog.text


@pytest.mark.parametrize(
    ("dataset", "settings", "cause"),
    [
        (AFTER, {"model": "elvis"}, "Leave out --model"),
        (AFTER, {"dim": 4}, "shape"),
        (AFTER, {"scenario": "cold-user"}, "in-matrix"),
        (dataset_of(TABLE, np.hstack([VECTORS, VECTORS])), {}, "other features"),
    ],
)
def test_what_cannot_go_on_is_refused(dataset, settings, cause):
    train(BEFORE, model="brie", dim=8, epochs=0, out="old")
    with pytest.raises(InputError, match=cause):
        train(dataset, from_="old", **settings)


@pytest.mark.parametrize("where", [("--out", "m"), ("--from", "m", "--out", "n")])
def test_takedowns_and_the_policy_outlive_a_retraining(cli, where):
    table = TABLE.assign(state=np.where(TABLE.index % 2, "ok", "flagged"))
    quick = ("train", write_dataset("toy", table), "--epochs", 1, "--all-data", "--no-track")
    assert cli(*quick, "--show-if", "state=ok", "--out", "m").status == 0
    assert cli("remove-photo", "m", "p00001").status == cli("forget-user", "m", "3").status == 0

    def shown():
        explainer = Explainer.load(where[-1])
        picks = (explainer.explain("", item, 300) for item in set(table["item"]))
        return {pick.photo for each in picks for pick in each}

    allowed, gone = set(table["photo"][1::2]), {"p00001", *table["photo"][table["user"] == "3"]}
    assert cli(*quick, *where).status == 0
    assert shown() == allowed - gone
    assert cli(*quick, *where, "--restore").status == 0
    assert shown() == allowed


def test_a_registered_model_can_be_gone_on_from(cli, store):
    quick = ("train", write_dataset("toy", TABLE), "--epochs", 1, "--all-data", "--json")
    assert cli(*quick, "--dim", 8, "--register", "site@live").json["registered"] == "models:/site/1"
    again = cli(*quick, "--from", "models:/site@live", "--register", "site").json
    assert (again["registered"], again["settings"]["dim"]) == ("models:/site/2", 8)
    assert cli(*quick, "--register", "site", "--no-track").refused("tracked")
