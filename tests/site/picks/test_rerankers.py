"""What changes the order that the scores give."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare
from sites import covers, menu, photos_of, plain_site, with_settings

import puelvis
from puelvis import Explainer
from puelvis.core.arrays import unit
from puelvis.site.model.model import Policy
from puelvis.site.picks.rerankers import clusters

TWENTY = plain_site("a" * 20, [0] * 20)
MODEL, DISH = menu(places=120)
ONE_DISH = [f"r{n:02}" for n in range(0, 120, 6)]


@given(st.integers(0, 1000), st.sampled_from([0, 0.3, 1]))
def test_variety_equals_a_plain_greedy_order(seed, variety):
    rng = np.random.default_rng(seed)
    values, is_allowed = rng.normal(size=20), rng.random(20) < 0.8
    author, cluster, group = rng.integers([[5], [4], [15]], size=(3, 20))
    settings = {"repeat_cost": 0.7, "cluster_repeats": 3, "rises_until": 5, "max_repeats": 9}
    expected, left = [], set(np.flatnonzero(is_allowed))
    while left:
        authors, taken = list(author[expected]), list(cluster[expected])
        repeats = {n: authors.count(author[n]) + 3 * taken.count(cluster[n]) for n in left}
        cost = 0.7 * variety * min(len(expected), 5)
        expected.append(max(left, key=lambda n: values[n] - cost * min(repeats[n], 9)))
        left = {n for n in left if group[n] != group[expected[-1]]}
    columns = {"author": author.astype(str), "cluster": cluster, "duplicates": group}
    catalogue = TWENTY.catalogue.assign(appeal=values, allowed=is_allowed, **columns)
    model = with_settings(replace(TWENTY, catalogue=catalogue), variety=settings)
    picks = Explainer(model).explain("", "a", 20, variety=variety)
    assert photos_of(picks) == catalogue["photo"][expected].tolist()
    assert (np.diff([pick.score for pick in picks]) <= 0).all()


@pytest.mark.parametrize(("count", "kinds"), [(1, 1), (6, 2), (100, 3), (100, 10), (3000, 16)])
def test_clusters_are_the_planted_ones(count, kinds):
    rng, planted = np.random.default_rng(0), np.arange(count) % kinds
    found = clusters(unit(np.eye(16)[planted] + 0.1 * rng.random((count, 16)) + 1), np.ones(count))
    assert len(set(zip(found, planted, strict=True))) == len(set(found)) == kinds


def test_unlike_photos_make_few_clusters_and_untypical_ones_a_single_one():
    content = unit(np.random.default_rng(0).normal(size=(500, 64)))
    assert len(set(clusters(content, np.ones(500)))) == 16
    assert len(set(clusters(content, -np.ones(500)))) == 1


@pytest.mark.parametrize("options", [{}, {"variety": 1}, {"personal": 1}, {"page_variety": 1}])
@pytest.mark.parametrize("user", ["", "u5"])
def test_small_photos_then_people_then_text_then_soft_rules_then_flaws_come_last(user, options):
    model = plain_site(
        "aaaaaaab",
        [50, 40, 35, 30, 20, 0, 0.1, 0],
        author=["u0", "u1", "u2", "u3", "u4", "u6", "u6", "u5"],
        flaw=["dark", *[""] * 7],
        demoted=np.arange(8) == 1,
        text=[0, 0, 0.9, 0, 0, 0.1, np.nan, 0],
        person=[0, 0, 0, 0.99, 0, 0.01, np.nan, 0.99],
        width=[800, 800, 800, 800, 200, 800, 0, 200],
        height=[600, 600, 600, 600, 150, 600, 0, 150],
    )
    picks = Explainer(model).answer([(user, "a")] * 2, 9, **options)[1].picks
    assert photos_of(picks[2:]) == ["p4", "p3", "p2", "p1", "p0"]
    assert not any(pick.reasons for pick in picks[2:])
    assert covers(Explainer(replace(model, policy=Policy(people=True))))["a"] == "p3"
    assert "mainly a person" in str(puelvis.why(Explainer(model), "p3"))


@pytest.mark.parametrize(
    ("sides", "is_last"),
    [
        ([120, 256], True),
        ([400, 3000, 4000], True),
        ([120, 120, 120], False),
        ([500, 500, 500, 4000], False),
        ([1080, 4000, 4000], False),
        ([256, 0, 0], False),
    ],
)
def test_a_photo_is_small_only_beside_its_items_others(sides, is_last):
    appeal = [1] + [0] * len(sides)
    model = plain_site("a" * len(sides) + "b", appeal, width=[*sides, 4000], height=[*sides, 4000])
    assert (covers(Explainer(model))["a"] != "p0") == is_last


def test_a_pin_is_first_for_everybody_unless_it_is_hidden_or_excluded():
    columns = {"pinned": [0, 1, 2, 0, 3], "allowed": [True] * 4 + [False]}
    explainer = Explainer(
        plain_site("aaabb", [9, 0, -9, 0, 9], flaw=["", "", "dark", "", ""], **columns)
    )
    for user in ("", "u2", "u3"):
        first, *rest = explainer.explain(user, "a", explore=1, page_variety=1)
        assert (first.photo, first.why, first.propensity) == ("p2", "Chosen by the site.", 1)
        assert first.reasons == [{"code": "pinned"}]
        assert first.score > rest[0].score
    assert covers(explainer, exclude="p2").tolist() == ["p1", "p3"]


def test_a_fallback_fills_a_blank_card_with_what_moderation_allows():
    authors, allowed = ["me", "me", "me", "other", "other"], [True, True, False, False, True]
    explainer = Explainer(plain_site("aaabc", [0, 1, 9, 0, 0], author=authors, allowed=allowed))
    pairs = [("me", item) for item in "abc"]
    assert [photos_of(a.picks) for a in explainer.answer(pairs, exclude="p4")] == [[], [], []]
    answers = explainer.answer(pairs, exclude="p4", fallback=True, explore=1)
    assert [(photos_of(a.picks), a.status) for a in answers] == [
        (["p1"], "ok"),
        ([], "nothing left to show"),
        (["p4"], "ok"),
    ]
    assert explainer.explain("", "a", fallback=True) == explainer.explain("", "a")


def test_page_variety_spreads_one_users_page_and_keeps_its_first_card():
    explainer = Explainer(MODEL)
    pages = [covers(explainer, ONE_DISH, page_variety=variety) for variety in (0, 1)]
    assert (DISH[pages[1]] == 0).sum() <= (DISH[pages[0]] == 0).sum() / 2
    assert pages[0].iloc[0] == pages[1].iloc[0]
    assert covers(explainer, ONE_DISH[:7], page_variety=1).equals(pages[1][:7])

    # Other users' cards in between, and options of a card's own, change nothing.
    table = pd.DataFrame([(f"v{n}", item) for item in ONE_DISH for n in range(9)])
    table = table.set_axis(["user", "item"], axis=1).assign(variety=np.arange(180) % 4 / 4)
    found = explainer.explain_many(table, 1, page_variety=1)
    assert found["photo"][found["user"] == "v4"].tolist() == pages[1].tolist()


EXPLORED = Explainer(
    plain_site(
        "aaaaaaab",
        [2, 1, 0, 0, 9, 9, 9, 0],
        allowed=np.arange(8) != 4,
        flaw=np.where(np.arange(8) == 5, "dark", ""),
        turned=np.array([0] * 6 + [255] * 2, np.uint64),
        uncertainty=[0.2, 0.2, 0.2, 2, 2, 2, 2, 2],
    )
)


@pytest.mark.parametrize("is_seeded", [True, False])
def test_a_propensity_is_how_often_the_photo_comes_first(is_seeded, monkeypatch):
    rng = np.random.default_rng(0)
    monkeypatch.setattr(np.random, "default_rng", lambda *seed: rng)
    pairs = pd.DataFrame({"user": [f"v{n}" for n in range(20_000)], "item": "a"})
    options = {"explore": 0.4, "exclude": "p6", "seed": 7 if is_seeded else None}
    firsts = EXPLORED.explain_many(pairs, 1, **options).groupby("photo")["propensity"]
    chances = firsts.first()
    assert chances.index.tolist() == ["p0", "p1", "p2", "p3"]
    assert chances.sum() == pytest.approx(1) and (firsts.std() < 1e-12).all()
    assert chisquare(firsts.size(), chances * len(pairs)).pvalue > 0.001
    assert chances["p0"] >= 0.6 and chances["p3"] > 2 * chances["p2"]


def test_propensities_leave_out_copies_of_the_users_own():
    found = [EXPLORED.explain("u7", "a", 2, explore=1, seed=seed) for seed in range(300)]
    assert sum({p[0].photo: p[0].propensity for p in found}.values()) == pytest.approx(1)
    assert all(p[0].photo != "p6" and p[0].score > p[1].score for p in found)
    assert {picks[1].propensity for picks in found} == {None}


def test_one_seed_gives_one_visitor_the_same_cover_on_every_load():
    explainer = Explainer(MODEL)
    page = covers(explainer, user="v", explore=1, seed="week 3")
    alone = [
        explainer.explain("v", item, 1, explore=1, seed="week 3")[0] for item in page.index[:9]
    ]
    assert photos_of(alone) == page[:9].tolist()
    for other in ({"user": "w", "seed": "week 3"}, {"user": "v", "seed": "week 4"}):
        assert (covers(explainer, explore=1, **other) != page).mean() > 0.5
    assert Counter(p.propensity for p in explainer.explain("v", "r00", seed=1)) == {1: 1, None: 2}
