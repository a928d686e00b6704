"""What each signal prefers, and what it says."""

import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sites import DISHES, covers, menu, photos_of, plain_site, with_settings

from puelvis import Explainer, InputError
from puelvis.core.arrays import unit
from puelvis.geometry.projection import learn_line
from puelvis.site.model.model import Policy
from puelvis.site.picks import personal, query, typicality

MODEL, DISH = menu()
DAY = 86_400


def topic_of(dish):
    rows = MODEL.catalogue["row"][(DISH[MODEL.catalogue["photo"]] == dish).to_numpy()]
    examples = MODEL.embeddings[rows.to_numpy()[:12]]
    return (learn_line(MODEL.projection, examples, examples[:0], MODEL.embeddings),)


MENU = Explainer(replace(MODEL, topics={"Desserts": topic_of(2)}))
USUAL = covers(MENU)


def has(dish):
    photos = MODEL.catalogue
    return (DISH[photos["photo"]] == dish).groupby(photos["item"].to_numpy()).any()


def test_agreement_equals_a_plain_reference():
    rng = np.random.default_rng(0)
    content, authors = unit(rng.normal(size=(60, 8))), rng.integers(15, size=60)
    elsewhere, group = unit(rng.normal(size=(40, 8))), np.arange(60) // 2
    expected = []
    for photo, author, own_group in zip(content, authors, group, strict=True):
        near = np.where(group == own_group, 0, content @ photo)
        votes = [near[authors == other].max() for other in set(authors) - {author}]
        common = np.sort(elsewhere @ photo)[-10:].mean()
        expected.append(np.mean(sorted(votes)[-10:]) - 0.75 * common)
    found = typicality.agreement(content, authors, group, np.arange(60), elsewhere)
    assert found == pytest.approx(expected)


def test_each_half_life_costs_one_deviation():
    times = time.time() - DAY * np.array([910, 10, np.nan])
    model = replace(plain_site("aaa", [0, 0, 0], time=times), policy=Policy(half_life=180))
    picks = Explainer(model).explain("", "a", variety=0)
    assert photos_of(picks) == ["p1", "p0", "p2"]
    assert picks[0].score - picks[1].score == pytest.approx(5)


def test_several_boosts_add_up_by_their_weights():
    model = plain_site("aaa", [0, 0, 0], boost_0=[99, 9, 0], boost_1=[5, 0, np.nan])
    policy = Policy(boost_column=["likes", "reports:-2"])
    picks = Explainer(replace(model, policy=policy)).explain("", "a", variety=0)
    assert (photos_of(picks), picks[0].why) == (["p1", "p0", "p2"], "")
    assert picks[0].score - picks[1].score == pytest.approx(4 - 1.5**0.5)


def test_more_photos_count_for_more():
    assert personal.share(np.array([0, 1, 100]), 0.5) == pytest.approx([0, 1 / 3, 100 / 201])


def test_cards_show_the_dish_of_saved_places():
    found = covers(MENU, history=["r02", "r08", "r14"])
    assert (DISH[USUAL[has(2)]] == 2).mean() < 0.5 < 0.9 < (DISH[found[has(2)]] == 2).mean()
    (pick,) = MENU.explain("", "r20", 1, history=["r02", "r08", "r14"])
    assert pick.personalised
    assert covers(MENU, history=["r02", "r08"], personal=0).equals(USUAL)
    assert covers(MENU, history=["gone", {"item": "r02", "weight": 0}]).equals(USUAL)


def test_a_stray_item_does_not_turn_the_page_over():
    saved = ["r02", "r08", "r14"]
    assert 0 < (covers(MENU, history="r03") != USUAL).mean() < 0.5
    assert (DISH[covers(MENU, history=[*saved, "r03"])[has(2)]] == 2).mean() > 0.8
    assert covers(MENU, history={"item": "r03", "weight": 999}).equals(covers(MENU, history="r03"))


def test_a_booking_counts_for_more_than_a_view():
    both = has(2) & has(3)
    for dish, (first, second) in {2: (5, 1), 3: (1, 5)}.items():
        history = [{"item": f"r{n:02}", "weight": first} for n in (2, 8)]
        history += [{"item": f"r{n:02}", "weight": second} for n in (3, 9)]
        assert (DISH[covers(MENU, history=history)[both]] == dish).mean() > 0.8


def test_liked_photos_show_their_dish():
    assert (DISH[covers(MENU, liked=DISH.index[DISH == 2][:3])[has(2)]] == 2).mean() > 0.8


def test_a_topic_shows_its_dish_and_leaves_other_places_alone():
    table = MENU.explain_many(pd.DataFrame({"user": "", "item": USUAL.index}), 1, query=" desserts")
    table = table.set_index("item")
    assert (DISH[table["photo"][has(2)]] == 2).all()
    assert table["photo"][~has(2)].equals(USUAL[~has(2)])
    assert (table["match"] > 0.5).equals(has(2)) and table["match"].between(0, 1).all()
    assert table["why"].str.lower().str.contains("matches your search").equals(has(2))
    assert MENU.explain("", "r02")[0].match is None


@pytest.mark.parametrize("kind", ["person", "text"])
def test_people_and_text_come_last_unless_the_query_asks_for_them(kind):
    is_dessert = (DISH[MODEL.catalogue["photo"]] == 2).to_numpy()
    is_in_r02 = (MODEL.catalogue["item"] == "r02").to_numpy()
    for marked, is_shown in (is_dessert, True), (is_dessert & is_in_r02, False):
        catalogue = MODEL.catalogue.assign(**{kind: 0.99 * marked})
        explainer = Explainer(replace(MENU.model, catalogue=catalogue))
        assert (DISH[covers(explainer, query="desserts")["r02"]] == 2) == is_shown
        assert DISH[covers(explainer)["r02"]] != 2


def test_a_search_outweighs_an_uploaders_taste_and_a_history():
    found = covers(MENU, user="u479", query="desserts", history=["r03", "r09", "r15"])
    assert (DISH[found[has(2)]] == 2).mean() > 0.9


def test_an_unknown_topic_is_refused_with_the_known_ones():
    assert MENU.words.is_ready("pizza")
    with pytest.raises(InputError, match="Did you mean 'Desserts'"):
        MENU.explain("", "r02", query="Deserts")
    with pytest.raises(InputError, match="siglip"):
        Explainer(MODEL).explain("", "r02", query="desserts")


def test_one_pairs_unknown_query_gives_its_usual_cover_and_a_warning(caplog):
    pairs = [("", "r01", {"query": "Deserts"}), ("", "r03", {"query": " DESSERTS "})]
    unknown, known = (answer.picks[0] for answer in MENU.answer(pairs, 1))
    assert (unknown.photo, unknown.match) == (USUAL["r01"], None)
    assert known == MENU.explain("", "r03", 1, query="Desserts")[0]
    assert "Did you mean 'Desserts'" in caplog.text
    table = pd.DataFrame({"user": "", "item": ["r01", "r03"], "query": ["Deserts", "desserts"]})
    assert MENU.explain_many(table, 1)["photo"].tolist() == [unknown.photo, known.photo]


@pytest.mark.parametrize(
    "words", ["no cake", "Pizza WITHOUT olives", "gluten-free bread", "fruit -melon", "sin queso"]
)
def test_a_negation_is_said_to_be_ignored_and_never_matches(words, caplog):
    explainer = Explainer(replace(MENU.model, encoder="siglip-stages-v1"))
    assert explainer.explain("", "r02", query=words) == explainer.explain("", "r02")
    assert "Negation is not understood" in caplog.text


def test_other_words_and_a_topics_name_are_no_negation():
    model = replace(MODEL, encoder="siglip-stages-v1", topics={"No meat": topic_of(2)})
    for words in ("noodles", "pinot noir", "free-range eggs", "t-bone", "menu no. 5", "no  MEAT"):
        assert Explainer(model).words.problem(words) is None


def test_words_are_encoded_once_in_a_bounded_cache(monkeypatch):
    """A stand-in encoder puts each word at the mean of one dish."""
    centres, asked = DISHES, []

    def encode(encoder, texts, weights):
        asked.extend(texts)
        centre = centres[int(texts[0][-1])]
        return 0.12 * centre / (centre @ centre)  # What SigLIP gives a good match.

    monkeypatch.setattr("puelvis.encoders.words.encode_kind", encode)
    monkeypatch.setattr(query, "_CACHED_QUERIES", 2)
    monkeypatch.setattr(query, "_ENCODED_WORDS", query._LruCache())
    model = replace(MODEL, encoder="siglip-stages-v1")
    assert not Explainer(model).words.is_ready("dish 4")
    for words in ("dish 4", "Dish  4"):
        assert (DISH[covers(Explainer(model), query=words)[has(4)]] == 4).mean() > 0.9
    assert asked == ["dish 4"] and Explainer(model).words.is_ready("dish 4")
    for words in ("dish 1", "dish 2"):
        covers(Explainer(model), query=words)
    assert not Explainer(model).words.is_ready("dish 4")


def test_a_wide_card_prefers_a_wide_photo_and_cuts_around_the_subject():
    sizes = {"width": [300, 400, 0], "height": [400, 300, 0]}
    subjects = {"subject_x": [0.5, 0.9, np.nan], "subject_y": [0.3, 0.5, np.nan]}
    explainer = Explainer(plain_site("aaa", [0.3, 0, -1], **sizes, **subjects))
    usual = explainer.explain("", "a", variety=0)
    assert [(p.photo, p.width, p.height, p.crop) for p in usual] == [
        ("p0", 300, 400, None),
        ("p1", 400, 300, None),
        ("p2", None, None, None),
    ]
    wide = {pick.photo: pick.crop for pick in explainer.explain("", "a", aspect="2:1", variety=0)}
    assert next(iter(wide)) == "p1" and wide["p2"] is None
    assert wide["p0"] == pytest.approx((0, 0.3 - 0.1875, 1, 0.3 + 0.1875))
    assert explainer.index.crop("p1", 1) == pytest.approx((0.25, 0, 1, 1))


@given(st.integers(0, 1000), st.floats(0.2, 5))
def test_a_crop_is_the_largest_box_of_its_shape_and_holds_the_subject(seed, aspect):
    rng, catalogue = np.random.default_rng(seed), MODEL.catalogue
    (width, height), (x, y) = rng.integers(50, 999, 2), rng.random(2)
    catalogue = catalogue.assign(width=width, height=height, subject_x=x, subject_y=y)
    explainer = Explainer(replace(MODEL, catalogue=catalogue))
    left, top, right, bottom = explainer.explain("", "r00", aspect=f"{aspect:f}:1")[0].crop
    assert 0 <= left <= x <= right <= 1 and 0 <= top <= y <= bottom <= 1
    assert (right - left) * width / ((bottom - top) * height) == pytest.approx(aspect, rel=2e-3)
    assert max(right - left, bottom - top) == 1


def test_a_models_own_weights_decide_and_not_the_present_defaults():
    Explainer(with_settings(MODEL, appeal={"weight": -1})).save("m")
    least = MODEL.catalogue.set_index("photo").groupby("item")["appeal"].idxmin()
    assert covers(Explainer.load("m")).tolist() == least.tolist()
