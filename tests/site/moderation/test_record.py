"""The record against a plain dictionary, and each kind of decision on a folder."""

import logging
import shutil
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from builders import write_dataset
from hypothesis import given
from hypothesis import strategies as st
from sites import all_shown, photos_of, saved_site, site, with_photos

import puelvis
from puelvis import Dataset, Explainer, InputError
from puelvis.api.edit import avoid, forget_user, pin, remove_photo, topic, update
from puelvis.site.edits import decisions
from puelvis.site.edits.sources import load_model
from puelvis.site.edits.trained import Moderation
from puelvis.site.model import storage
from puelvis.site.model.record import Record, merged, next_segment
from puelvis.site.moderation.apply import why_hidden

TABLE, VECTORS = site(photos=300, users=60)
ALL = set(TABLE["photo"])
PEOPLE = TABLE["photo"][TABLE["kind"] == "person"].tolist()
DISHES = TABLE["photo"][(TABLE["kind"] == "dish") & (TABLE["item"] == "i0")].tolist()
STEPS = st.lists(st.tuples(st.sets(st.integers(0, 9), min_size=1), st.booleans()), max_size=8)


@pytest.fixture
def model():
    return saved_site(table_and_vectors=(TABLE, VECTORS))


def dataset(table=TABLE, vectors=VECTORS):
    return Dataset.from_frame(table, vectors)


def retrain(data=None, **options):
    options = {"out": "m"} | options
    return puelvis.train(data or dataset(), model="centroid", track=False, all_data=True, **options)


@given(STEPS, st.randoms())
def test_the_last_word_counts_in_whatever_order_it_arrives(steps, random):
    record, expected, changes, stored = Record(), set(), [], []
    for keys, holds in steps:
        before, numbers = record, np.array([*keys], np.uint64)
        with patch("time.time_ns", lambda: random.randrange(10**6)):  # No clock is trusted.
            record = record.decide("pin", numbers) if holds else record.undo("pin", numbers)
        expected = expected | keys if holds else expected - keys
        changes.append(record.since(before))
        assert len(changes[-1]) <= len(keys)
        kept, segment = next_segment(stored, record)
        stored = [*stored[:kept], segment] if segment else stored[:kept]
    random.shuffle(changes)
    for copy in (record, merged(changes), merged(stored)):
        assert set(copy.held("pin").index) == expected


def test_single_takedowns_make_few_segments_and_seldom_rewrite_any():
    record, stored, written = Record(), [], 0
    for key in range(100):
        record = record.decide("photo", np.array([key]))
        kept, segment = next_segment(stored, record)
        stored, written = [*stored[:kept], segment], written + len(segment)
    assert len(stored) <= 7 and written < 100 * 7


def test_a_takedown_knows_its_photo_under_a_new_signature(caplog):
    def export(signature):
        return dataset(TABLE.assign(photo="https://cdn.test/" + TABLE["photo"] + f"?s={signature}"))

    retrain(export(1))
    update("m", export(2))
    assert remove_photo("m", "https://cdn.test/p00007?s=1")["removed"] == 2
    update("m", export(3), sync=True)
    assert len(load_model("m").catalogue) == len(TABLE) - 1
    assert not retrain(export(4), from_="m").model.catalogue["photo"].str.contains("p00007").any()
    assert len(retrain(export(5), restore=True).model.catalogue) == len(TABLE)


def test_anothers_copy_stays_and_is_named_but_a_later_one_is_kept_out(caplog):
    table, vectors = with_photos(TABLE, VECTORS, [("thief", "i1", "stolen")], VECTORS[:1])
    retrain(dataset(table, vectors))
    assert remove_photo("m", "stolen")["removed"] == 1
    assert "still shown as 'p00000'" in caplog.text
    again = dataset(table.replace("stolen", "again"), vectors)
    assert set(retrain(again, from_="m", out="n").model.catalogue["photo"]) == ALL


@pytest.mark.parametrize(
    "named",
    [
        "/photos/photos/a%20b.jpg",
        "https://site.test/api/photos/photos/a%20b.jpg?signature=1f&w=300",
        "/photos/photos%2Fa%20b.jpg",
        "https://cdn.test/7.jpg?s=1",
        "https://cdn.test/7.jpg?s=2",
        "./photos/a b.jpg",
    ],
)
def test_a_photo_is_found_by_its_url_address_or_path(named):
    table = TABLE.assign(url=[f"https://cdn.test/{n}.jpg?s=1" for n in TABLE.index])
    model = saved_site(table_and_vectors=(table.replace("p00007", "photos/a b.jpg"), VECTORS))
    assert remove_photo(model, named)["removed"] == 1
    assert ALL - all_shown(model) == {"p00007"}


def test_takedowns_can_be_undone(cli, model):
    remove_photo(model, "p00000")
    forget_user(model, "u3")
    assert cli("remove-photo", model, "p00001", "--undo").refused("not taken down")
    assert cli("forget-user", model, "u4", "--undo").refused("not forgotten")
    assert update(model, dataset())["added"] == 0
    assert cli("remove-photo", model, "p00000", "--undo", "--json").json == {"restored": 1}
    assert cli("forget-user", model, "u3", "--undo").status == 0
    update(model, dataset())
    assert all_shown(model) == ALL


def test_a_pin_is_first_outlives_a_retraining_and_yields_to_moderation(cli, model):
    def cover():
        return Explainer.load(model).explain("u1", "i0")[0].photo

    usual = cover()
    one, other = [photo for photo in DISHES if photo != usual][-2:]
    assert cli("pin", model, one, "typo").refused("'typo'")
    assert cli("pin", model, one, "--undo").refused("not pinned")
    assert cli("pin", model, one, "--json").json == {"pinned": 1, "items": 1}
    pin(model, other)
    retrain()
    assert cover() == other
    update(model, dataset(), show_if=f"photo!={other}")
    assert cover() == one
    pin(model, [one, other], undo=True)
    assert cover() not in (one, other)


def test_a_soft_rule_puts_its_photos_last_until_it_is_made_hard(cli, model):
    done = cli("avoid", model, *DISHES[:10], "--name", "food", "--soft", "--json").json
    assert (done["hidden"], all_shown(model)) == (0, ALL) and done["demoted"] >= 10
    assert not set(photos_of(Explainer.load(model).explain("", "i0"))) & set(DISHES[:10])
    assert avoid(model, DISHES[10], name="food")["hidden"] == 0
    assert cli("avoid", model, "--name", "food", "--hard", "--json").json["hidden"] >= 11


def test_a_topic_steers_a_query_under_any_encoder_until_undone(cli, model):
    def share_of_people():
        pairs = [("", f"i{n}") for n in range(6)]
        answers = Explainer.load(model).answer(pairs, query="niños")
        return np.mean([answer.picks[0].photo in PEOPLE for answer in answers])

    assert cli("topic", model, "--name", "niños").refused("--text")
    assert cli("topic", model, *PEOPLE[:12], "--name", "niños", "--json").json["items"] == 6
    assert share_of_people() > 0.8 and all_shown(model) == ALL
    retrain(dataset(vectors=VECTORS[:, ::-1][:, :40]))
    assert share_of_people() > 0.8
    topic(model, name="niños", undo=True)
    assert not Explainer.load(model).topics


def test_words_make_a_rule_that_examples_refine_and_another_encoder_keeps(cli, model, monkeypatch):
    assert cli("avoid", model, "--text", "a person", "--name", "people").refused("encoder")
    meaning = VECTORS[TABLE["kind"] == "person"].mean(0) - VECTORS.mean(0)
    words = 0.1 * meaning / (meaning @ meaning)  # SigLIP gives a good match about 0.1.
    monkeypatch.setattr("puelvis.encoders.words.encode_kind", lambda *_: words)

    def is_right():
        hidden = ALL - all_shown(model)
        return len(hidden & {*PEOPLE}) > 0.7 * len(PEOPLE) and len(hidden - {*PEOPLE}) < 20

    avoid(model, text="a person", name="people")
    assert is_right()
    avoid(model, keep=PEOPLE[0], name="people")
    retrain(dataset(vectors=VECTORS[:, ::-1][:, :40]))
    assert is_right() and PEOPLE[0] in all_shown(model)


def test_update_and_why_name_what_hides_a_photo(cli):
    model = saved_site(table_and_vectors=(TABLE[:200], VECTORS[:200]))
    avoid(model, PEOPLE[:10], name="people")
    remove_photo(model, DISHES[0])
    table = TABLE.assign(hidden=np.where(TABLE["photo"].isin([DISHES[-1], PEOPLE[-1]]), "t", "f"))
    said = cli("update", model, write_dataset("d", table, VECTORS), "--show-if", "hidden!=true").out
    assert "the condition 'hidden!=true' hides 2." in said and "the rule 'people' hides" in said
    saved = load_model(model)
    assert why_hidden(saved, PEOPLE[-1]) == [
        "It is hidden by the condition 'hidden!=true'.",
        "It is hidden by the rule 'people'.",
    ]
    assert "taken down" in why_hidden(saved, DISHES[0])[0]
    assert why_hidden(saved, DISHES[1]) == why_hidden(saved, "unknown") == []


def test_a_training_says_what_it_kept_that_one_of_its_models_had_undone(caplog):
    model = saved_site(name="centroid", table_and_vectors=(TABLE, VECTORS))
    avoid(model, PEOPLE[:10], name="people")
    shutil.copytree(model, "b")
    avoid(model, name="people", undo=True)
    with caplog.at_level(logging.INFO, "puelvis"):
        retrain(from_=model, out="b")
    assert "Kept the rule 'people': that was undone in m" in caplog.text
    assert not all_shown("b") & {*PEOPLE[:10]}
    retrain(from_="b", out=model)
    assert all_shown(model) == ALL


def test_a_rejection_during_a_training_outranks_its_older_table():
    table = TABLE.assign(status="ok")
    trained = retrain(dataset(table), show_if="status=ok").model
    data = (moderation := Moderation(Path("m"))).admit(dataset(table))
    update("m", dataset(table.assign(status=np.where(table.index == 0, "spam", "ok"))))
    moderation.save(moderation.apply(trained, data))
    assert ALL - all_shown("m") == {"p00000"}


def test_hidden_photos_do_not_vote():
    odd = TABLE["photo"][(TABLE["kind"] == "stray") & (TABLE["item"] == "i0")].iloc[0]
    noise = 0.5 * np.random.default_rng(0).normal(size=(12, VECTORS.shape[1]))
    rows = [(f"spammer{n}", "i0", f"spam{n}") for n in range(12)]
    table, vectors = with_photos(TABLE, VECTORS, rows, VECTORS[TABLE["photo"] == odd] + noise)

    def place():
        explainer = Explainer.load("m")
        return photos_of(explainer.explain("", "i0", 99, variety=0, among=[odd, *DISHES])).index(
            odd
        )

    retrain(dataset(table, vectors))
    lifted = place()
    update("m", dataset(table.assign(spam=table["kind"].isna()), vectors), show_if="spam=false")
    assert lifted < len(DISHES) / 2 < place()


def test_feedback_outlives_a_retraining_and_forgetting_erases_it(model, monkeypatch):
    fits = []
    monkeypatch.setattr("puelvis.site.moderation.apply.refit", lambda m, t: fits.append(t) or m)
    marks = pd.DataFrame({"user": ["visitor-7", "other"], "value": [1, 2]})
    decisions.decide(model, lambda before: before.record.with_feedback("editors", marks))
    remove_photo(model, "p00000")
    retrain()
    forget_user(model, "visitor-7")
    assert [len(tables["editors"]) for tables in fits] == [2, 2, 1]
    for path in model.glob("record*"):
        assert b"visitor-7" not in b"".join(pd.read_parquet(path)["data"])
    with pytest.raises(InputError, match="Did you mean 'editors'"):
        storage.read_record(model).with_feedback("editor", None)
