"""The picks of a newly trained model, on a site whose truth is planted."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sites import WIDTH, explainer_of, model_of, photos_of, site, with_photos, with_settings

from puelvis import Dataset, Explainer, InputError

TABLE, VECTORS = site()
BY_PHOTO = TABLE.set_index("photo")
USER = TABLE["user"].mode()[0]
OPTIONS = [
    {},
    {"personal": 0},
    {"personal": 1, "variety": 1},
    {"liked": ["p00001", "p00008"], "exclude": TABLE["photo"][:99], "among": TABLE["photo"][:400]},
]


@pytest.fixture(scope="module", params=["taste", "elvis"])
def explainer(request):
    return explainer_of(TABLE, VECTORS, request.param)


def test_a_visitor_sees_the_item_and_not_people(explainer):
    picks = [pick for item in explainer.index.items for pick in explainer.explain("", item, 5)]
    assert (BY_PHOTO["kind"][photos_of(picks)] == "dish").mean() >= 0.9
    assert not any(pick.personalised or pick.reason for pick in picks)


def test_personal_0_is_the_visitors_order_without_their_own(explainer):
    item = TABLE["item"][TABLE["user"] == USER].iloc[0]
    control = explainer.explain(USER, item, 999, personal=0, variety=0)
    visitor = photos_of(explainer.explain("", item, 999, variety=0))
    assert photos_of(control) == [photo for photo in visitor if BY_PHOTO["user"][photo] != USER]
    assert len(control) < len(visitor)
    assert not any(pick.personalised or pick.reason for pick in control)


def test_variety_spreads_a_list_over_authors():
    table = TABLE.assign(user=TABLE["user"].where(TABLE.index % 5 == 0, "prolific"))
    explainer, authors = explainer_of(table, VECTORS), table.set_index("photo")["user"]
    counts = [
        authors[photos_of(explainer.explain("", "i0", 8, variety=v))].nunique() for v in (0, 1)
    ]
    assert counts[0] < counts[1]


def test_exclude_and_among_only_filter(explainer):
    ranked = photos_of(explainer.explain(USER, "i0", 999, variety=0))
    assert photos_of(explainer.explain(USER, "i0", variety=0, exclude=ranked[0])) == ranked[1:4]
    among = {ranked[9], ranked[4], "gone", "p00001"}
    assert photos_of(explainer.explain(USER, "i0", variety=0, among=among)) == ranked[4:10:5]
    assert explainer.answer([(USER, "i0")], among=[]) == [([], "nothing left to show")]


def test_each_status():
    explainer = explainer_of(*with_photos(TABLE, VECTORS, [("u0", "lone", "x")], -VECTORS[:1]))
    pairs = [("u1", "lone"), ("u0", "lone"), ("u0", "nowhere"), ("u1", "i0")]
    statuses = ["ok", "no photos by others", "unknown item", "nothing left to show"]
    assert [answer.status for answer in explainer.answer(pairs, among=["x"])] == statuses
    table = explainer.explain_many(pd.DataFrame(pairs, columns=["user", "item"]), among=["x"])
    assert table["status"].tolist() == statuses
    assert table["why"].isna().tolist() == [False, True, True, True]
    assert explainer.answer([]) == []


def test_liked_photos_personalise_any_model(explainer):
    liked = TABLE["photo"][(TABLE["kind"] == "person") & (TABLE["item"] != "i0")][:20].tolist()

    def places_of_people(**options):
        picks = explainer.explain("new", "i0", 999, variety=0, **options)
        return np.flatnonzero(BY_PHOTO["kind"][photos_of(picks)] == "person").mean(), picks[0]

    (before, _), (after, first) = places_of_people(), places_of_people(liked=liked)
    assert after < before - 10
    assert first.personalised


def test_to_the_model_liked_photos_count_as_their_own_would():
    model = with_settings(model_of(Dataset.from_frame(TABLE, VECTORS)), history={"liked_weight": 0})
    own = TABLE[TABLE["user"] == "u3"]
    item = min(set(TABLE["item"]) - set(own["item"]))
    as_own = Explainer(model).explain("u3", item)
    as_liked = Explainer(model).explain("", item, liked=own["photo"])
    assert [(p.photo, p.reason) for p in as_own] == [(p.photo, p.reason) for p in as_liked]


def test_no_repeat_of_a_shot_and_no_copy_of_their_own():
    first = int(explainer_of(TABLE, VECTORS).explain("", "i0")[0].photo[1:])
    rows = [("thief", "i0", "copy"), ("thief", "i0", "crop"), ("owner", "i1", "elsewhere")]
    copies = VECTORS[first] + 0.1 * np.random.default_rng(0).normal(size=(3, WIDTH))
    explainer = explainer_of(*with_photos(TABLE, VECTORS, rows, copies))
    shot = {TABLE["photo"][first], "copy", "crop"}
    for user, expected in [("", 1), ("thief", 0), (TABLE["user"][first], 0), ("owner", 0)]:
        for k in (1, 999):
            picks = explainer.explain(user, "i0", k, variety=0, personal=1)
            assert len(shot & set(photos_of(picks))) <= expected
        assert len(shot & set(photos_of(picks))) == expected and len(picks) > 90
    assert not shot & set(photos_of(explainer.explain("", "i0", 9, vectors=copies[:1])))


@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: ",".join(options))
def test_tables_pages_and_single_pairs_agree(explainer, options):
    users = [*TABLE["user"][:140], "stranger", USER, USER]
    pairs = list(zip(users, TABLE["item"][3:], strict=False))
    singles = [explainer.explain(*pair, **options) for pair in pairs]
    table = explainer.explain_many(pd.DataFrame(pairs, columns=["user", "item"]), **options)
    page = [pick for answer in explainer.answer(pairs[-9:], **options) for pick in answer.picks]
    for found in (list(table.astype(object).replace({np.nan: None}).itertuples()), page):
        expected = [pick for picks in singles for pick in picks][-len(found) :]
        for name in ("photo", "personalised", "reason", "why", "score"):
            values = [getattr(pick, name) for pick in expected]
            assert [getattr(pick, name) for pick in found] == pytest.approx(values, abs=1e-3)
    assert len(table) == 3 * len(pairs)
    assert all(picks[0].score >= picks[1].score >= picks[2].score for picks in singles)


def test_a_long_history_is_sampled_for_picks_but_not_for_the_score():
    whole = explainer_of(TABLE, VECTORS)
    bounded = Explainer(with_settings(whole.model, personal={"max_history": 2}))
    assert bounded.explain(USER, "i0") != whole.explain(USER, "i0")
    assert bounded.score(USER, VECTORS[:9]).tolist() == whole.score(USER, VECTORS[:9]).tolist()


def test_ids_that_a_tool_has_respelt_are_matched(caplog):
    explainer = explainer_of(TABLE.assign(user=TABLE["user"].str[1:]), VECTORS)
    expected = explainer.explain("101", "i0")
    assert expected[0].personalised
    for user in ("101.0", " 101 ", 101, 101.0):
        assert explainer.explain(user, "i0 ") == expected
    pairs = pd.DataFrame({"user": [101, None], "item": "i0"})
    assert explainer.explain_many(pairs, 1)["personalised"].tolist() == [True, False]
    assert not caplog.text
    explainer.explain_many(pairs.assign(user=["u101", "u102"]))
    assert "2 of 2 users are unknown" in caplog.text


@pytest.mark.parametrize(
    "options", [{"personal": 2}, {"variety": np.nan}, {"personal": "a"}, {"varety": 1}, {"k": 1.5}]
)
def test_bad_options_are_refused(explainer, options):
    with pytest.raises(InputError, match=next(iter(options))):
        explainer.explain(USER, "i0", **options)


@pytest.mark.parametrize(("photos", "width"), [(1, 4), (2, 4), (7, 3), (30, 2), (30, 700)])
def test_tiny_sites_show_their_distinct_photos(photos, width):
    vectors = np.random.default_rng(0).normal(size=(photos, width))
    explainer = explainer_of(TABLE[:photos].assign(item="i"), vectors, "elvis")
    picks = explainer.explain("", "i", 99)
    assert len(picks) >= 0.8 * photos and np.isfinite([pick.score for pick in picks]).all()


def test_a_few_more_photos_change_few_of_the_visitors_picks():
    table, vectors = site(3060, 600, 30)
    older = model_of(Dataset.from_frame(table[:3000], vectors[:3000]), "centroid")
    newer = model_of(Dataset.from_frame(table, vectors), "centroid", older.projection)
    pairs = table[["item"]][:30].assign(user="")
    firsts = [Explainer(model).explain_many(pairs, 1)["photo"] for model in (older, newer)]
    assert (firsts[0] != firsts[1]).mean() <= 0.2


def test_an_explainer_is_saved_pickled_and_described(explainer):
    explainer.save("m")
    for again in (Explainer.load("m"), pickle.loads(pickle.dumps(explainer))):
        assert again.explain(USER, "i2", 9) == explainer.explain(USER, "i2", 9)
    assert repr(explainer).endswith(
        f"'frame', {TABLE['user'].nunique()} users, 6 items, 600 photos>"
    )
    assert explainer.index.find("p00001")[:2] == tuple(BY_PHOTO.loc["p00001", ["item", "user"]])
    assert set(explainer.index.photos_of(USER)) == set(TABLE["photo"][TABLE["user"] == USER])
