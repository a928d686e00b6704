"""A cover shows what its place is known for, and each reason is true or absent."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sites import DISHES, WIDTH, covers, menu, plain_site, with_settings

from puelvis import Explainer
from puelvis.compat.saved_models import upgrade_stages
from puelvis.data.triads import NO_USER
from puelvis.site.picks.pipeline import precompute

JUICE, BERRIES, CAKE = range(3)
MENU, DISH = menu()


def place(dishes, appeal=None, authors=None, **columns):
    """The place "a" has these dishes, in photos p0, p1, ... Thirty others have two photos each."""
    rng, count = np.random.default_rng(0), len(dishes)
    dishes = np.append(dishes, np.arange(60) % 6)
    vectors = DISHES[dishes] + 0.5 * rng.normal(size=(len(dishes), WIDTH))
    items = ["a"] * count + [f"b{n // 2:02}" for n in range(60)]
    authors = [*(authors or (f"u{n}" for n in range(count))), *(f"v{n}" for n in range(60))]
    appeal = np.append(np.zeros(count) if appeal is None else appeal, np.zeros(60))
    columns = {name: np.append(c, np.repeat(c[-1], 60)) for name, c in columns.items()}
    model = plain_site(items, None, vectors, author=authors, appeal=appeal, **columns)
    return Explainer(model)


def reason(pick, code):
    return next((each for each in pick.reasons if each["code"] == code), None)


def test_the_cover_is_the_most_attractive_photo_of_what_most_customers_photographed():
    explainer = place([JUICE] * 7 + [BERRIES, CAKE], [0, 0, 0.5, 0, 0, 0, -1, 2, 1])
    (cover,) = explainer.explain("", "a", 1)
    assert (cover.photo, cover.why) == ("p2", "7 of 9 customers photographed this.")
    assert cover.reasons == [{"code": "known_for", "authors": 7, "of": 9}]
    (cover,) = explainer.explain("", "a", 1, typical=0)
    assert (cover.photo, cover.reasons) == ("p7", [{"code": "appeal"}])
    assert cover.why == "One of its most attractive photos."


def test_at_typical_1_no_appeal_outweighs_the_subject():
    explainer = place([JUICE] * 4 + [BERRIES], [-2, -1, -2, -2, 4])
    assert [covers(explainer, ["a"], typical=t)["a"] for t in (0.5, 1)] == ["p4", "p1"]


def test_one_prolific_author_does_not_decide():
    authors = ["owner"] * 12 + ["u1", "u2", "u3"]
    explainer = place([CAKE] * 12 + [JUICE] * 3, [1] * 12 + [0] * 3, authors)
    (cover,) = explainer.explain("", "a", 1)
    assert cover.reasons == [{"code": "known_for", "authors": 3, "of": 4}]
    assert cover.photo in ("p12", "p13", "p14")


def test_copies_under_many_names_count_once():
    explainer = place([CAKE] * 5 + [JUICE] * 3, [1] * 5 + [0] * 3)
    embeddings, rows = explainer.model.embeddings.copy(), explainer.model.catalogue["row"]
    embeddings[rows[1:5]] = embeddings[rows[0]]
    (cover,) = Explainer(precompute(replace(explainer.model, embeddings=embeddings))).explain(
        "", "a", 1
    )
    assert cover.photo in ("p5", "p6", "p7")


@pytest.mark.parametrize("dishes", [[JUICE], [JUICE, BERRIES], [JUICE, JUICE, CAKE], range(6)])
def test_a_place_that_is_known_for_nothing_falls_back_on_appeal(dishes):
    appeal = np.append(np.zeros(len(dishes) - 1), 0.9)
    (cover,) = place(list(dishes), appeal).explain("", "a", 1)
    assert (cover.photo, cover.reasons, cover.why) == (f"p{len(dishes) - 1}", [], "")


def test_hidden_photos_are_not_counted():
    explainer = place([JUICE] * 5 + [CAKE], allowed=[False, False, True, True, True, True])
    assert explainer.explain("", "a", 1)[0].reasons == [
        {"code": "known_for", "authors": 3, "of": 4}
    ]


def test_without_uploaders_photos_are_counted_and_no_customers():
    explainer = place([JUICE] * 3 + [CAKE], authors=[f"{NO_USER}p{n}" for n in range(4)])
    assert explainer.explain("", "a", 1)[0].why == "3 of its 4 photos show this."


@pytest.mark.parametrize(("photos", "width"), [(12, 48), (400, 16), (400, 48), (400, 512)])
def test_vectors_that_show_nothing_give_no_reasons(photos, width):
    rng = np.random.default_rng(0)
    items, authors = np.arange(photos) // (photos // 4), rng.integers(photos // 2, size=photos)
    vectors = rng.normal(size=(photos, width))
    explainer = Explainer(plain_site(items.astype(str), None, vectors, author=authors.astype(str)))
    pairs = pd.DataFrame({"user": authors, "item": items[::-1]})
    assert (explainer.explain_many(pairs, history=["0", "1"])["why"] != "").mean() < 0.05


def test_a_history_names_the_saved_place_that_the_pick_resembles():
    names = MENU.catalogue["item"].map({"r02": "Casa <Pepe>"}).fillna("")
    explainer = Explainer(replace(MENU, catalogue=MENU.catalogue.assign(item_name=names)))
    assert [explainer.item_name(item) for item in ("r02 ", "r03")] == ["Casa <Pepe>", "r03"]
    pairs = pd.DataFrame({"user": "", "item": explainer.index.items})
    said = set()
    for pick in explainer.explain_many(pairs, 3, history=["r02", "r03"]).itertuples():
        for each in json.loads(pick.reasons):
            if each["code"] == "history":
                assert each["item"] != pick.item and DISH[pick.photo] == int(each["item"][1:])
                said.add(pick.why.split(";")[0].rstrip("."))
    assert said == {"Like Casa <Pepe>, which you saved", "Like a place that you saved"}


def test_a_photo_of_their_own_is_a_reason_only_where_it_shows_the_same():
    explainer = place([JUICE, CAKE])
    own, liked = "p2", "p4"  # Of juice, by v0; and of cake.
    picks = {pick.photo: pick for pick in explainer.explain("v0", "a")}
    assert (picks["p0"].reason, picks["p0"].reasons) == (own, [{"code": "taste", "photo": own}])
    assert picks["p0"].why == "Like a photo that you took."
    assert (picks["p1"].reason, picks["p1"].reasons) == (None, [])
    picks = {pick.photo: pick for pick in explainer.explain("v0", "a", liked=liked)}
    assert (picks["p1"].reason, picks["p1"].why) == (liked, "Like a photo that you liked.")
    given = {pick.photo: pick.reason for pick in explainer.explain("", "a", vectors=DISHES[CAKE])}
    assert given.get("p1", "given:0") == "given:0" and given["p0"] is None


def test_the_strongest_reason_is_first_and_a_caller_cannot_spoil_the_next_answer():
    explainer = place([JUICE] * 4 + [CAKE], [2, 0, 0, 0, 0])
    (pick,) = explainer.explain("", "a", liked="p5", among="p0")
    assert [each["code"] for each in pick.reasons] == ["taste", "known_for", "appeal"]
    assert pick.why == "Like a photo that you liked; 4 of 5 customers photographed this."
    reason(pick, "known_for")["of"] = 0
    assert reason(explainer.explain("", "a", 1)[0], "known_for")["of"] == 5


def test_a_caption_comes_with_its_pick():
    explainer = Explainer(plain_site("aa", [1, 0], caption=["=A green juice", ""]))
    assert [pick.caption for pick in explainer.explain("", "a")] == ["=A green juice", None]
    table = explainer.explain_many(pd.DataFrame({"user": [""], "item": "a"}))
    assert table["caption"].fillna("none").tolist() == ["=A green juice", "none"]
    assert explainer.index.find("p0").caption == "=A green juice"


def test_an_older_model_keeps_its_cover():
    model = place([JUICE] * 4 + [CAKE] * 2, [0, 0, 0, 0, 1, 0], text=[0, 0, 0, 0, 1, 0]).model
    older = with_settings(replace(model, stages=upgrade_stages({"space": 1})), appeal={"weight": 9})
    assert covers(Explainer(older))["a"] == "p4" != covers(Explainer(model))["a"]
