"""The site's policy, and its rules of what to avoid."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from builders import write_dataset
from sites import all_shown, model_of, photos_of, saved_site, site

import puelvis
from puelvis import Dataset, Explainer, InputError
from puelvis.site.edits import decisions
from puelvis.site.edits.trained import Moderation
from puelvis.site.edits.update import update
from puelvis.site.model import storage
from puelvis.site.model.model import Policy
from puelvis.site.moderation.apply import obey
from puelvis.site.moderation.policy import failures

TABLE, VECTORS = site()
NUMBER = np.arange(len(TABLE))
TABLE = TABLE.assign(
    status=np.where(NUMBER % 5, "Approved", "pending"),
    likes=NUMBER * 37 % 101,
    date=np.datetime64("2020-01-01") + NUMBER * 11 % 599,
)
BY_PHOTO = TABLE.set_index("photo")
APPROVED = set(TABLE["photo"][TABLE["status"] == "Approved"])
PEOPLE = TABLE["photo"][TABLE["kind"] == "person"].tolist()


def retrain(vectors=VECTORS, table=TABLE, **options):
    dataset = Dataset.from_frame(table, vectors)
    return puelvis.train(dataset, model="centroid", track=False, all_data=True, out="m", **options)


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        (["state=ok"], [0]),
        (["STATE = ok", "state=new"], [0, 1]),
        (["state!=ok", "state!="], [1, 3]),
        (["state=a=b"], [3]),
        (["safe=true"], [0, 1]),
        (["stars>=2.5", "stars<=4"], [0, 1]),
        (["seen<=2024-03-01"], [0, 1]),
        (["seen>=2024-03-01", "user!=c"], [1]),
    ],
)
def test_conditions(conditions, expected):
    table = TABLE[:4].assign(
        user=list("abcd"),
        state=["OK", "new", None, "a=b"],
        safe=["1.0", "True", "0", ""],
        stars=["2,5", "4", "10", ""],
        seen=["2024-02-28", "2024-03-01 18:00", "2024-03-02", ""],
    )
    found = failures(conditions, Dataset.from_frame(table, VECTORS[:4]))
    assert np.flatnonzero(found == "").tolist() == expected


def test_a_condition_may_name_a_column_whose_header_is_one_of_ours():
    table = TABLE[:4].assign(member=list("abcd"), user=["staff", "guest", "guest", "staff"])
    dataset = Dataset.from_frame(table, VECTORS[:4], user_column="member")
    for conditions in (["user=guest"], ["USER=guest", "item!=none"]):
        found = failures(conditions, dataset)
        assert np.flatnonzero(found == "").tolist() == [1, 2]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"show_if": "statos=ok"}, "Did you mean 'status'"),
        ({"show_if": "likes>3"}, "COLUMN=VALUE"),
        ({"show_if": "likes>=many"}, "compare with a number"),
        ({"boost_column": "status"}, "must hold numbers"),
        ({"half_life": 9, "table": TABLE.drop(columns="date")}, "no date column"),
    ],
)
def test_a_bad_policy_is_refused_before_training(options, words):
    with pytest.raises(InputError, match=words):
        retrain(**options)
    assert not Path("m").exists()


def test_the_policy_stays_with_the_model_and_follows_the_table(cli):
    plain = retrain().explainer
    retrain(show_if="status=approved")
    retrain(half_life=1000)
    assert all_shown("m") == APPROVED
    reasons = Explainer.load("m").explain_many(TABLE.assign(item="i1"))["reason"].dropna()
    assert len(reasons) > 100 and set(reasons) <= APPROVED
    with pytest.raises(InputError, match="--show-if"):
        plain.save("m")
    table = TABLE.assign(status=np.where(TABLE["item"] == "i0", "rejected", "approved"))
    data = write_dataset("d", table, VECTORS)
    assert cli("update", "m", data, "--json").json["hidden"] == 100
    assert Explainer.load("m").answer([("", "i0")])[0].status == "nothing left to show"
    bare = write_dataset("bare", table.drop(columns="status"), VECTORS)
    assert cli("update", "m", bare).refused("'status'")
    assert cli("update", "m", bare, "--show-if", "", "--json").json["hidden"] == 0
    assert storage.load(Path("m")).policy.half_life == 1000


def test_photos_that_a_new_condition_has_not_seen_are_hidden(caplog):
    model, part = saved_site(), Dataset.from_frame(TABLE[:50], VECTORS[:50])
    update(model, part, Policy(show_if=["status=approved"]))
    assert all_shown(model) == APPROVED & set(part.photo_ids)
    assert "lacks 550 of the model's photos" in caplog.text


@pytest.mark.parametrize(
    ("flags", "column"),
    [({"boost_column": "likes"}, "likes"), ({"half_life": 200}, "date")],
)
@pytest.mark.parametrize("user", ["", "u3"])
def test_a_boost_or_a_half_life_joins_the_order(flags, column, user):
    def firsts():
        answers = Explainer.load("m").answer([(user, f"i{n}") for n in range(6)], 5)
        picks = [pick for answer in answers for pick in answer.picks]
        return BY_PHOTO[column].rank(pct=True)[photos_of(picks)].mean()

    model, before = saved_site(), firsts()
    update(model, Dataset.from_frame(TABLE, VECTORS), Policy(**flags))
    assert firsts() > before + 0.05


def hidden_shares(folder="m"):
    is_hidden = ~TABLE["photo"].isin(all_shown(folder))
    return is_hidden[TABLE["kind"] == "person"].mean(), is_hidden[TABLE["kind"] != "person"].mean()


def test_avoid_hides_the_kind_shows_its_line_and_can_be_undone(cli):
    model = saved_site()
    done = cli("avoid", model, *PEOPLE[:10], "--name", "<people>", "--json").json
    kind, rest = hidden_shares()
    assert kind > 0.9 and rest < 0.05
    assert done["hidden"] == len(TABLE) - len(all_shown(model))
    assert Path(done["sheet"]).exists()
    assert cli("avoid", model, "--name", "<peple>", "--undo").refused("Did you mean '<people>'")
    assert cli("avoid", model, "--name", "<people>", "--undo", "--json").json["hidden"] == 0
    assert hidden_shares() == (0, 0)


def test_a_rule_is_taught_more_under_its_name(cli):
    model = saved_site()
    assert cli("avoid", model, *PEOPLE[:10], "--name", "people").status == 0
    odd = TABLE["photo"][TABLE["kind"] == "dish"].iloc[0]
    assert cli("avoid", model, odd, "--name", "people", "--keep", *PEOPLE[10:12]).status == 0
    shown = all_shown(model)
    assert set(PEOPLE[10:12]) <= shown and not shown & {odd, *PEOPLE[:10]}


def test_avoid_refuses_bad_input_and_changes_nothing(cli):
    model = saved_site()
    generation = storage.load(model).id
    Path("avoid-x.html").write_text("mine")
    assert cli("avoid", model, PEOPLE[0], "--name", "x").refused("no sheet")
    assert cli("avoid", model, PEOPLE[0], "--name", "y", "--out", "t.csv").refused(".html")
    assert cli("avoid", model, PEOPLE[0], "typo", "--name", "y").refused("'typo'")
    assert cli("avoid", model, "--name", "y", "--keep", PEOPLE[0]).refused("needs a photo")
    assert cli("avoid", model, "--name", "y").refused("--undo")
    assert storage.load(model).id == generation


def test_a_rule_from_files_covers_later_photos_a_retraining_and_a_rollback(monkeypatch):
    model = saved_site(table_and_vectors=(TABLE[:300], VECTORS[:300]))
    older = storage.load(saved_site("older"))
    table, vectors = site(seed=1)
    Path("selfie.jpg").touch()
    outside = vectors[table["kind"] == "person"][:10]
    monkeypatch.setattr("puelvis.encoders.encoder.encode_photos", lambda *_: outside)
    decisions.teach(model, "rule", "people", ["selfie.jpg"] * 10)
    update(model, Dataset.from_frame(TABLE, VECTORS))
    shares = [hidden_shares()]
    retrain()
    storage.save(obey(older, storage.read_record(model)), Path("rolled"))
    shares += [hidden_shares(), hidden_shares("rolled")]
    retrain(VECTORS[:, :40])  # Under another encoder, what it hid stands in for the files.
    for kind, rest in [*shares, hidden_shares()]:
        assert kind > 0.9 and rest < 0.05
    with pytest.raises(InputError, match="another encoder"):
        retrain(VECTORS[:, :32], TABLE.assign(photo="other-" + TABLE["photo"]))


def test_a_rule_is_learnt_again_for_another_encoder():
    decisions.teach(saved_site(), "rule", "people", PEOPLE[:10])
    retrain(VECTORS[:, ::-1][:, :40])
    kind, rest = hidden_shares()
    assert kind > 0.9 and rest < 0.05


def test_a_misspelt_value_is_refused_but_not_one_that_is_yet_to_come(caplog):
    model = saved_site()
    dataset = Dataset.from_frame(TABLE.assign(level="level1", hidden=["t", "f"] * 300), VECTORS)
    for condition in ("status!=pendng", "status=aproved", "status!=pedning"):
        with pytest.raises(InputError, match="Did you mean"):
            update(model, dataset, Policy(show_if=[condition]))
    update(model, dataset, Policy(show_if=["hidden!=true"]))
    assert not caplog.text
    update(model, dataset, Policy(show_if=["status!=unapproved", "level!=level2"]))
    assert "'unapproved' never occurs" in caplog.text and "'pending'" in caplog.text


@pytest.mark.parametrize("condition", ["status=approved", "status!=rejected", "likes<=200"])
def test_a_photo_fails_if_any_of_its_rows_does(condition):
    table = pd.concat([TABLE[1:4], TABLE[2:3].assign(status="rejected", likes=999)])
    dataset = Dataset.from_frame(table, VECTORS[table.index])
    assert failures([condition, "item!=none"], dataset).tolist() == ["", condition, ""]


@pytest.mark.parametrize("kinds", [[0, 1], [2, 2, 2], [0, 1, 2, 3, 4, 5, 6, 7]])
def test_few_or_unrelated_examples_hide_no_more_than_each_does_alone(kinds):
    table, vectors = site(items=40)
    model = saved_site(table_and_vectors=(table, vectors))
    dishes = table[table["kind"] == "dish"].groupby("item")["photo"].agg(list)
    examples = [dishes[f"i{kind}"].pop() for kind in kinds]

    def hidden_by(photos):
        catalogue = decisions.teach(model, "rule", "few", photos)[1].catalogue
        puelvis.avoid(model, name="few", undo=True)
        return set(catalogue["photo"][catalogue["avoided"]])

    together = hidden_by(examples)
    assert together == set().union(*(hidden_by([photo]) for photo in examples))
    assert len(together) > len(examples)


def test_a_rule_that_the_new_model_cannot_apply_keeps_it_from_being_saved():
    model, table = saved_site(), TABLE.assign(photo="other-" + TABLE["photo"])
    moderation = Moderation(model)
    dataset = moderation.admit(Dataset.from_frame(table, VECTORS[:, :32]))
    decisions.teach(model, "rule", "people", PEOPLE[:10])
    with pytest.raises(InputError, match="cannot apply the rule 'people'"):
        moderation.apply(model_of(dataset), dataset)
    with pytest.raises(InputError, match="cannot apply the rule 'people'"):
        Explainer(model_of(dataset)).save(model)


def test_a_first_training_has_kept_nothing_from_before(caplog):
    with caplog.at_level("INFO", "puelvis"):
        retrain(show_if="status=approved")
        assert "Kept" not in caplog.text
        retrain()
    assert "Kept from before: the condition 'status=approved'." in caplog.text


@pytest.mark.parametrize("words", [["WAHR", "FALSCH"], ["sí", "no"]])
def test_a_stored_condition_is_refused_on_truth_in_another_language(words):
    model, english = saved_site(), TABLE.assign(hidden=["true", "false"] * 300)
    update(model, Dataset.from_frame(english, VECTORS), Policy(show_if=["hidden!=true"]))
    with pytest.raises(InputError, match="hidden"):
        update(model, Dataset.from_frame(TABLE.assign(hidden=words * 300), VECTORS))
    assert len(all_shown(model)) == 300


def test_several_boosts_each_have_their_weight(cli):
    model, data = saved_site(), write_dataset("d", TABLE.assign(reports=NUMBER * 13 % 7), VECTORS)

    def means(*boosts):
        assert cli("update", model, data, *(f"--boost-column={b}" for b in boosts)).status == 0
        picks = photos_of(Explainer.load(model).explain("", "i0", 10, variety=0))
        number = TABLE.index[TABLE["photo"].isin(picks)].to_numpy()
        return TABLE["likes"][number].mean(), (number * 13 % 7).mean()

    plain, both, likes = means(""), means("likes:2", "reports:-2"), means("likes:9")
    assert plain[0] < both[0] < likes[0] and both[1] < min(plain[1], likes[1]) - 1
    assert "boost_1" not in storage.load(model).catalogue
