import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.stats import multivariate_normal
from tastes import taste_site, taught

from puelvis import Explainer
from puelvis.site.feedback import regression, tastes
from puelvis.site.feedback.learner import axis_weights
from puelvis.site.feedback.review import next_pair

SITE = taste_site()
COUNT = len(SITE.table)
APPEAL = np.random.default_rng(7).normal(size=COUNT)


@pytest.fixture(scope="module")
def model():
    return SITE.model(APPEAL)


def choices(merit, count, seed=0):
    first = np.random.default_rng(seed).choice(COUNT - 60, count, replace=False)
    pairs = np.column_stack([first, first + 60])
    pairs = np.take_along_axis(pairs, np.argsort(-merit[pairs], axis=1), axis=1)
    return pd.DataFrame(SITE.table["photo"].to_numpy()[pairs], columns=["winner", "loser"])


@pytest.mark.parametrize("has_groups", [True, False])
def test_the_sparse_equations_give_what_a_dense_gaussian_process_does(has_groups):
    rng, own, spreads = np.random.default_rng(0), 0.35, np.array([0.25, 0.5, 0.5, 0.5])
    features, group = rng.normal(size=(12, 4)), np.arange(12) // 3
    design = np.eye(12) if has_groups else np.eye(12) - np.roll(np.eye(12), 1, axis=1)
    value, weight = rng.normal(size=12), rng.integers(1, 4, 12).astype(float)
    seen = regression.Observations(
        sparse.csr_array(design), value, weight, group if has_groups else None, scatter=3.0
    )
    system = regression.EffectEquations(seen, own)
    evidence, mean, _, noise = system.eliminate(features).fit(spreads)

    looks, prior = design @ features, np.array([regression.BASE, 0, 0, 0])
    covariance = looks * spreads**2 @ looks.T + own**2 * design @ design.T + np.diag(1 / weight)
    covariance += has_groups * (own**2 + 0.2**2) * (group[:, None] == group)
    pull = np.linalg.solve(covariance, value - looks @ prior)
    assert mean == pytest.approx(prior + spreads**2 * (looks.T @ pull))
    assert system.solve(features @ mean) == pytest.approx(own**2 * design.T @ pull)
    squares = (value - looks @ prior) @ pull
    assert noise**2 == pytest.approx((squares + 3 + 2) / (weight.sum() + 2))
    normal = multivariate_normal(looks @ prior, covariance).logpdf(value)
    constant = 6 * np.log(2 * np.pi) - np.log(weight).sum() / 2
    rescaled = squares / 2 - (weight.sum() + 2) * np.log(noise)
    assert evidence == pytest.approx(normal + constant + rescaled)


@pytest.mark.parametrize(
    "feedback",
    [
        SITE.marks(np.where(SITE.merit > 0, "good", "bad"))[:100],
        choices(SITE.merit, 100),
        SITE.totals(SITE.rates(), 50),
        SITE.log(SITE.rates(), 15_000),
    ],
    ids=["marks", "choices", "totals", "impressions"],
)
def test_every_kind_of_feedback_teaches_the_planted_taste(model, feedback):
    assert SITE.way(model) < 0.25
    assert SITE.way(taught(model, site=feedback)) > 0.7


def test_noise_changes_few_covers(model):
    before, changed = SITE.covers(model), []
    for seed in range(4):
        noise = np.random.default_rng(seed).normal(size=COUNT)
        for feedback in SITE.totals(0.05, 20, seed), SITE.marks(noise)[:100], choices(noise, 100):
            changed.append(np.mean(SITE.covers(taught(model, site=feedback)) != before))
    assert np.mean(changed) < 0.1


def test_clicks_overrule_the_built_in_appeal(model):
    assert SITE.way(model, -APPEAL) < -0.5
    totals = SITE.totals(0.05 * np.exp(-0.5 * APPEAL), 50)
    assert SITE.way(taught(model, clicks=totals), -APPEAL) > 0.8


def test_clicks_have_the_last_word_over_marks(model):
    both = taught(model, a=SITE.totals(SITE.rates(), 300), b=SITE.marks(-SITE.merit))
    assert SITE.way(both) > 0.7


def test_a_photos_own_record_counts_as_far_as_its_count_supports(model):
    hidden = np.random.default_rng(3).normal(size=COUNT)
    rates = 0.05 * np.exp(0.4 * hidden)
    assert SITE.way(taught(model, clicks=SITE.totals(rates, 2000)), hidden) > 0.9

    totals, worst = SITE.totals(0.05 * np.exp(0.4 * APPEAL), 200), APPEAL.argmin()
    totals.loc[worst, ["impressions", "clicks"]] = 1, 1
    assert worst not in SITE.covers(taught(model, clicks=totals))


def test_an_items_popularity_is_no_merit_of_its_photos():
    site = taste_site()
    popularity = np.tile(np.random.default_rng(1).normal(size=60), 5)
    site.vectors[:, 0] += 2 * popularity  # Popular items look alike.
    model = site.model(APPEAL)
    after = taught(model, clicks=site.totals(0.04 * np.exp(popularity), 300))
    assert np.mean(site.covers(after) != site.covers(model)) < 0.1


@pytest.mark.parametrize("column", ["position", "time"])
def test_a_cards_position_and_the_day_are_no_merit(model, column):
    rng, log = np.random.default_rng(0), SITE.log(np.zeros(COUNT), 60_000).drop(columns="time")
    is_lucky = SITE.merit[pd.Index(SITE.table["photo"]).get_indexer(log["photo"])] > 0
    is_top = rng.random(len(log)) < np.where(is_lucky, 0.9, 0.1)
    log["clicked"] = rng.random(len(log)) < np.where(is_top, 0.1, 0.02)
    assert SITE.way(taught(model, clicks=log)) > 0.6

    log[column] = np.where(
        is_top, *{"position": (1, 9), "time": ("2025-01-01", "2025-01-02")}[column]
    )
    assert np.mean(SITE.covers(taught(model, clicks=log)) != SITE.covers(model)) < 0.1


def test_a_generous_rater_does_not_lift_the_photos_that_they_rated(model):
    is_theirs = SITE.vectors[:, 8] > 0
    marks = SITE.marks(SITE.merit + 5 * is_theirs, user=np.where(is_theirs, "kind", "strict"))
    assert SITE.way(taught(model, marks=marks)) > 0.85


@pytest.mark.parametrize("kind", ["marks", "choices", "totals"])
def test_users_with_enough_feedback_get_their_own_taste(model, kind):
    def of(user, merit, seed):
        tables = {
            "marks": SITE.marks(merit)[:150],
            "choices": choices(merit, 120, seed),
            "totals": SITE.totals(0.05 * np.exp(0.6 * merit), 20, seed),
        }
        return tables[kind].assign(user=user)

    feedback = pd.concat(
        [of("ann", SITE.merit, 0), of("7", -SITE.merit, 1), of("cy", APPEAL, 2)[:2]]
    )
    after = taught(model, site=feedback)
    assert SITE.way(after, user="ann") > 0.55
    assert SITE.way(after, -SITE.merit, user=7.0) > 0.55
    explainer = Explainer(after)
    assert explainer.explain("ann", "i0")[0].personalised
    assert explainer.explain("cy", "i0") == explainer.explain("", "i0")
    assert explainer.explain("ann", "i0", personal=0) == explainer.explain("", "i0", personal=0)


def test_users_who_do_not_differ_get_no_taste_of_their_own(model):
    log = SITE.log(SITE.rates(), 20_000).assign(user=np.arange(20_000) % 50)
    assert not len(taught(model, clicks=log).learnt["tastes"])


def test_why_credits_feedback_only_where_it_lifted_a_good_photo(model):
    explainer = Explainer(taught(model, marks=SITE.marks()))
    picks = explainer.explain_many(SITE.table[:60].assign(user="")[["user", "item"]], 5, variety=0)
    answers = explainer.answer([("", item) for item in SITE.table["item"][:60]], 5, variety=0)
    codes = [[reason["code"] for reason in pick.reasons] for each in answers for pick in each.picks]
    is_said = np.array(["feedback" in each for each in codes])
    merit = pd.Series(SITE.merit, SITE.table["photo"])[picks["photo"]]
    lead = merit - merit.groupby(picks["item"].to_numpy()).transform("mean")
    assert 0.1 < is_said.mean() < 0.5
    assert (lead[is_said] > 0).all()


def test_a_photo_with_less_feedback_is_less_certain(model):
    hidden = np.random.default_rng(3).normal(size=COUNT)
    totals = SITE.totals(0.05 * np.exp(0.4 * hidden), 1000)[:240]
    uncertainty = taught(model, clicks=totals).catalogue.set_index("photo")["uncertainty"]
    assert uncertainty.drop(totals["photo"]).min() > 1.3 * uncertainty[totals["photo"]].median()


def test_a_large_site_fits_its_taste_on_a_part_and_own_terms_on_all(model, monkeypatch):
    monkeypatch.setattr(tastes, "MAX_PHOTOS", 100)
    merit = SITE.merit + np.random.default_rng(3).normal(size=COUNT)
    totals = SITE.totals(0.05 * np.exp(0.3 * merit), 2000)
    assert SITE.way(taught(model, clicks=totals), merit) > 0.9


@pytest.mark.parametrize(
    "feedback",
    [SITE.marks(1), SITE.marks()[:1], choices(SITE.merit, 1), SITE.totals(0, 5), SITE.totals(1, 1)],
)
def test_feedback_that_says_next_to_nothing_leaves_finite_scores(model, feedback):
    after = taught(model, site=feedback)
    assert np.isfinite([pick.score for pick in Explainer(after).explain("", "i0")]).all()
    assert np.mean(SITE.covers(after) != SITE.covers(model)) < 0.15


def test_pairs_are_new_showable_and_of_one_item_until_none_is_left():
    site = taste_site(items=3, each=4)
    model, made = site.model(), []
    model.catalogue.loc[model.catalogue["photo"] == "p00000", "allowed"] = False
    model.catalogue.loc[model.catalogue["photo"] == "p00001", "flaw"] = "dark"
    item, skipped = site.table.set_index("photo")["item"], [("p00002", "p00005"), ("gone", "x")]
    while pair := next_pair(model, made, skipped):
        assert pair == next_pair(model, made, skipped)
        assert item[pair.left] == item[pair.right] == pair.item
        made.append(pair[1:])
    assert len(made) == len({frozenset(pair) for pair in made}) == 3 + 3 + 5
    assert not {"p00000", "p00001"} & {photo for pair in made for photo in pair}


def test_chosen_pairs_leave_less_open_than_random_ones(model):
    looks = pd.DataFrame(model.embeddings[model.catalogue["row"]], model.catalogue["photo"])

    def gaps(pairs):
        winner, loser = np.array(pairs).T
        return (looks.loc[winner].to_numpy() - looks.loc[loser].to_numpy()) * axis_weights(model)

    def left_open(pairs):
        covariance = np.linalg.inv(4 * np.eye(16) + gaps(pairs).T @ gaps(pairs))
        others = gaps(choices(SITE.merit, 240))
        return np.trace(others @ covariance @ others.T)

    made = []
    for _ in range(20):
        made.append(next_pair(model, made)[1:])
    assert left_open(made) < min(left_open(choices(SITE.merit, 20, seed)) for seed in range(20))


def crowd_log(rates, seed):
    visitors = np.random.default_rng(seed).integers(3000, size=7500).astype(str)
    return SITE.log(rates, 7500, seed).assign(user=visitors).drop(columns="time")


def reloads(user, clicks=25):
    """One card is shown 1,500 times, and one of its photos is clicked."""
    photos = np.tile(SITE.table["photo"][::60], 300)
    return pd.DataFrame({"photo": photos, "user": user}).assign(
        clicked=(np.arange(1500) % 5 == 2) & (np.arange(1500) < 5 * clicks)
    )


@pytest.mark.parametrize(("user", "clicks"), [("bot", 25), ("", 25), ("", 250)])
def test_one_visitor_or_one_photo_moves_no_other_item(model, user, clicks):
    moved = []
    for seed in range(3):
        honest = crowd_log(np.full(COUNT, 0.05), seed)
        logs = honest, pd.concat([honest, reloads(user, clicks)])
        before, after = (SITE.covers(taught(model, clicks=log)) for log in logs)
        moved.append((before != after)[1:].mean())
    assert np.mean(moved) < 0.02


def test_a_visitor_who_clicks_one_kind_of_photo_everywhere_moves_few_items(model):
    honest = crowd_log(np.full(COUNT, 0.05), 0)
    bot = SITE.table[["photo"]].assign(user="bot", clicked=SITE.merit > 0.5)
    logs = honest, pd.concat([honest, bot, bot])
    before, after = (SITE.covers(taught(model, clicks=log)) for log in logs)
    assert (before != after).mean() < 0.1


def test_one_photo_that_many_click_becomes_the_cover_of_its_item_alone(model):
    totals, last = SITE.totals(0.05, 400), APPEAL[::60].argmin() * 60
    totals.loc[last, "clicks"] = 100
    after, before = SITE.covers(taught(model, clicks=totals)), SITE.covers(model)
    assert after[0] == last != before[0]
    assert (after[1:] != before[1:]).mean() < 0.05


def test_one_mistyped_or_repeated_mark_does_not_drown_the_others(model):
    marks, worst = SITE.marks(user=np.arange(COUNT) % 7), SITE.merit.argmin()
    typo = marks.iloc[[worst]].assign(rating=5000)
    repeats = marks.iloc[[worst] * 2000].assign(rating=2)
    for more in typo, repeats:
        assert SITE.way(taught(model, marks=pd.concat([marks, more]))) > 0.85


def test_a_high_click_rate_does_not_hide_the_photos_own_effects(model):
    hidden = np.random.default_rng(3).normal(size=COUNT)
    totals = SITE.totals((0.45 + 0.08 * hidden).clip(0, 1), 30)
    assert SITE.way(taught(model, clicks=totals), hidden) > 0.45
