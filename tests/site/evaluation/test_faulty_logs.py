"""Logs that would give a false answer: with repeated, lost or dependent rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tastes import taste_site

import puelvis
from puelvis.site.edits.sources import load_model
from puelvis.site.evaluation.clicks import Covers, compare_clicks
from puelvis.site.feedback.log import Impression, Log
from puelvis.site.feedback.tables import read_feedback
from puelvis.site.model import storage

SITE = taste_site()
PHOTOS, EQUAL = SITE.table["photo"].to_numpy(), np.full(300, 0.05)


@pytest.fixture(scope="module")
def plain():
    return SITE.model()


@pytest.fixture
def folder(plain):
    storage.save(plain, Path("m"))
    return Path("m")


def evaluate(model, feedback, **options):
    return puelvis.evaluate(model, feedback=feedback, track=False, **options)


def explored_log(count, rates=EQUAL, seed=0, days=None):
    """Photo 0 of each item is the cover, and the four others get 5% each. `days` share a draw."""
    rng, chances = np.random.default_rng(seed), np.array([0.8, 0.05, 0.05, 0.05, 0.05])
    item, seconds = rng.integers(60, size=count), np.arange(count) * (7 * 86_400 // count)
    arm = rng.choice(5, count, p=chances)
    if days:
        arm = rng.choice(5, (days, 60), p=chances)[seconds // 86_400, item]
    photo = 60 * arm + item
    return pd.DataFrame(
        {
            "photo": PHOTOS[photo],
            "clicked": rng.random(count) < rates[photo],
            "propensity": chances[arm],
            "time": pd.Timestamp("2025-01-01") + pd.to_timedelta(seconds, "s"),
        }
    )


@pytest.mark.parametrize("kind", ["ids", "times", "totals"])
def test_rows_that_were_sent_twice_count_once(kind, caplog):
    log = SITE.log(EQUAL, 3000)
    table = {
        "ids": log.drop(columns="time").assign(impression_id=[f"x{n}" for n in range(3000)]),
        "times": log,
        "totals": SITE.totals(0.05, np.random.default_rng(0).integers(50, 900, 300)),
    }[kind]
    once = read_feedback(table).rows
    assert not caplog.text
    pd.testing.assert_frame_equal(read_feedback(pd.concat([table, table[100:]])).rows, once)
    assert "repeat" in caplog.text


def test_rows_that_are_equal_by_chance_all_count():
    log = SITE.log(EQUAL, 9000)
    for table in (
        log.assign(time=log["time"].dt.floor("997s")),
        log.assign(time=log["time"].dt.floor("D"), user=np.arange(9000) % 3),
        log.drop(columns="time").assign(impression=1),
        log.drop(columns="time").assign(
            impression_id=np.where(log.index < 50, log.index.astype(str), "")
        ),
        pd.concat([SITE.totals(0.05, 20, seed) for seed in range(30)]),
    ):
        assert len(read_feedback(table).rows) == 9000


def test_of_two_rows_with_one_id_the_clicked_one_counts():
    rows = {"impression_id": [*"abcc"], "photo": "p", "clicked": [0, 0, 0, 1]}
    assert read_feedback(pd.DataFrame(rows)).rows["value"].tolist() == [0, 0, 1]


def test_guests_are_not_one_visitor():
    rows = pd.DataFrame({"user": ["Guest", "ann", "", "anonymous"], "photo": "p", "clicked": 1})
    assert (read_feedback(rows).visitors < 0).tolist() == [True, False, True, True]


def test_a_propensity_is_read_under_its_usual_names_and_a_photographer_is_no_visitor():
    Path("f.csv").write_text(
        "visitor,photographer,photo,clicked,propensity_score\nv1,ana,p0,1,0.8\nv2,bo,p1,0,0.1\n"
    )
    rows = read_feedback("f.csv").rows
    assert (rows["user"].tolist(), rows["propensity"].tolist()) == (["v1", "v2"], [0.8, 0.1])
    assert set(read_feedback(pd.read_csv("f.csv").drop(columns="visitor")).rows["user"]) == {""}


@pytest.mark.parametrize("arm", ["the model's", "the cover", "another"])
@pytest.mark.parametrize("dropped", [[], ["time"]], ids=["timed", "untimed"])
def test_a_log_that_lost_one_arms_unclicked_rows_gives_no_verdict(folder, plain, arm, dropped):
    log = explored_log(100_000).drop(columns=dropped)
    assert evaluate(folder, log).problem is None
    covers = {"the model's": SITE.covers(plain), "the cover": range(60), "another": range(60, 120)}
    is_lost = log["photo"].isin(PHOTOS[covers[arm]]) & ~log["clicked"] & (log.index % 3 == 0)
    found = evaluate(folder, log[~is_lost], max_loss=0.5)
    assert found.verdict == "unclear"
    assert "propensities say" in found.answer
    assert found.failure.status == 3


def test_new_photos_takedowns_and_unexplored_requests_are_no_mismatch(folder, plain):
    log = explored_log(100_000, SITE.rates())
    is_early = log.index < 60_000
    before_upload = log.copy()  # Until then, the cover was shown in place of the new photos.
    number = pd.Index(PHOTOS).get_indexer(log["photo"])
    before_upload.loc[is_early & (number >= 120), "photo"] = PHOTOS[number % 60][
        is_early & (number >= 120)
    ]
    before_upload.loc[is_early & before_upload["photo"].isin(PHOTOS[:60]), "propensity"] = 0.95
    assert evaluate(folder, before_upload).problem is None

    unexplored = log.assign(photo=PHOTOS[number % 60], propensity=1.0)
    assert evaluate(folder, pd.concat([log[::2], unexplored[1::2]])).problem is None
    puelvis.remove_photo(folder, PHOTOS[:20].tolist())
    assert evaluate(folder, log).problem is None


@pytest.mark.parametrize("column", ["position", "time"])
def test_without_propensities_covers_that_had_better_places_give_no_verdict(folder, plain, column):
    rng, log = np.random.default_rng(0), SITE.log(EQUAL, 30_000)[["photo"]]
    values = {"position": (1, 9), "time": ("2025-01-01", "2025-01-02")}[column]
    for favour, is_fair in (0.3, True), (0.9, False):
        is_ours = log["photo"].isin(PHOTOS[SITE.covers(plain)])
        is_top = rng.random(len(log)) < np.where(is_ours, favour, 0.3)
        log["clicked"] = rng.random(len(log)) < np.where(is_top, 0.1, 0.02)
        found = evaluate(folder, log.assign(**{column: np.where(is_top, *values)}))
        assert (found.verdict, found.problem is None) == ("unclear", is_fair)


@pytest.mark.parametrize("known", ["seed", "time"])
def test_intervals_hold_the_truth_with_one_seed_a_day(plain, known):
    rates = SITE.rates() * np.tile(np.random.default_rng(1).lognormal(0, 0.3, 60), 5)
    numbers = pd.Index(plain.catalogue["photo"]).get_indexer(PHOTOS)
    items, held = pd.factorize(plain.catalogue["item"])[0], []
    for seed in range(40):
        log = explored_log(12_000, rates, seed, days=7)
        if known == "seed":
            log["seed"] = log.pop("time").dt.day
        feedback = read_feedback(log).for_model(plain)
        item = pd.Index(PHOTOS).get_indexer(log["photo"]) % 60
        covers = {"model": Covers(numbers[60 + item]), "baseline": Covers(numbers[item])}
        found = compare_clicks(feedback, items, covers).policies["model"]
        held.append(found.low <= rates[60:120].mean() <= found.high)
    assert np.mean(held) >= 0.9


def test_the_seed_of_a_logged_request_names_its_visitor():
    log = Log(Path("log"))
    for n, seed in enumerate(["a", "b", "a", None]):
        options = {"explore": 0.2} | ({"seed": seed} if seed else {})
        log.served([Impression(str(n), "", "i0", "p00000", 1, 0.5)], "g", options)
    log.flush()
    table = read_feedback("log")
    assert pd.factorize(table.visitors)[0].tolist() == [0, 1, 0, 2]
    assert (table.visitors[-1], table.rows["options"][:3].nunique()) == (-1, 1)


def test_a_logged_query_is_looked_up_as_the_server_does(folder):
    puelvis.topic(folder, PHOTOS[np.argsort(-SITE.vectors[:, 0])[:12]].tolist(), name="desserts")
    explainer, log = puelvis.Explainer.load(folder), Log(Path("log"))
    pairs = [("", f"i{n}") for n in range(60)]
    for query in ("Desserts", "desserts "):
        picks = [answer.picks[0] for answer in explainer.answer(pairs, 1, query=query)]
        assert picks != [answer.picks[0] for answer in explainer.answer(pairs, 1)]
        shown = [
            Impression(query + item, "", item, pick.photo, 1, 1.0)
            for (_, item), pick in zip(pairs, picks, strict=True)
        ]
        log.served(shown, "g", {"query": query})
    log.served(
        [Impression("x", "", "i0", explainer.explain("", "i0")[0].photo, 1, 1.0)],
        "g",
        {"query": "gone"},
    )
    log.flush()
    found = evaluate(folder, "log")
    assert found.differences["logged"] == pytest.approx((0, 0, 0), abs=1e-9)


@pytest.mark.parametrize("case", ["grown", "a part", "a rolling window", "their impressions"])
def test_totals_that_the_model_may_have_learnt_from_are_judged_by_fold(folder, case):
    weeks = [SITE.log(EQUAL * np.exp(0.3 * SITE.merit), 15_000, seed) for seed in range(8)]

    def totals(first, last):
        clicks = pd.concat(weeks[first:last]).groupby("photo")["clicked"]
        return clicks.agg(impressions="size", clicks="sum").reset_index()

    puelvis.learn(folder, totals(0, 4))
    assert "learnt from" not in str(evaluate(folder, totals(4, 8)))
    asked = {
        "grown": totals(0, 8),
        "a part": totals(1, 2),
        "a rolling window": totals(1, 5),
        "their impressions": pd.concat(weeks[:4]),
    }
    assert "cut into 5 parts" in str(evaluate(folder, asked[case]))


def test_clicks_are_learnt_only_if_they_pass_the_gate(cli, folder):
    def learn(log):
        log.to_parquet("log.parquet")
        return cli("learn", folder, "log.parquet", "--max-loss", 0.05, "--json")

    generation, first = load_model(folder).id, SITE.log(SITE.rates(), 30_000)
    small = learn(first[:600])
    assert (small.status, "Nothing was learnt" in small.err) == (3, True)
    assert load_model(folder).id == generation
    assert learn(first).status == 0
    assert SITE.way(load_model(folder)) > 0.8

    # A week later, the rival is the model as it is, and only that week's clicks are held out.
    later = pd.concat([first, SITE.log(SITE.rates(), 9000, 1, start=30_000)])
    gain = puelvis.learn(folder, later).gain
    assert gain.counted["impressions"] == 9000
    assert gain.policies["baseline"].low > 1.2 * SITE.rates().mean()


def test_a_report_on_a_handful_of_clicks_says_so_first_in_plain_words(folder):
    log = SITE.log(EQUAL, 200).assign(propensity=0.2)
    for clicks, words in (1, "1 click is too few"), (5, "5 clicks are too few"):
        found = evaluate(folder, log.assign(clicked=log.index < clicks), out="a.html")
        page = Path("a.html").read_text()
        assert found.answer.startswith(words)
        assert f"<h1>{words}" in page
        assert not any(text in page for text in ("robust", "importance", "1 clicks"))
