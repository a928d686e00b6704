"""`learn` and `evaluate`, as a site uses them."""

import itertools
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from builders import write_dataset
from sites import model_of
from tastes import taste_site

from puelvis import Explainer, InputError
from puelvis.api.edit import forget_user, remove_photo, update
from puelvis.api.feedback import evaluate, learn
from puelvis.site.edits.sources import load_model
from puelvis.site.feedback import summary
from puelvis.site.feedback.log import Impression, Log
from puelvis.site.model import storage

SITE = taste_site()
RATES = SITE.rates()


@pytest.fixture(scope="module")
def plain():
    return SITE.model()


@pytest.fixture
def folder(plain):
    storage.save(plain, Path("m"))
    return Path("m")


def judged(model, feedback, *dataset, **options):
    return evaluate(model, *dataset, feedback=feedback, track=False, **options)


def test_learning_says_what_it_gained_and_can_be_replaced_and_undone(cli, folder):
    before = Explainer.load(folder).explain("", "i0", 5)
    SITE.marks().to_csv("marks.csv", index=False)
    found = cli("learn", folder, "marks.csv", "--name", "editors", "--json").json
    assert found["marks"] == 300
    assert found["held_out"]["gain"]["low"] > 0.2
    assert found["covers_changed"] > 0.5
    assert SITE.way(load_model(folder)) > 0.9

    assert "goes from" in str(learn(folder, SITE.marks(-SITE.merit), name="editors"))
    assert SITE.way(load_model(folder), -SITE.merit) > 0.9
    assert cli("learn", folder, "--name", "editor", "--undo").refused("Did you mean 'editors'")
    assert "Forgot" in cli("learn", folder, "--name", "editors", "--undo").out
    assert Explainer.load(folder).explain("", "i0", 5) == before


def test_noise_is_not_reported_as_a_gain(folder):
    noise = np.random.default_rng(0).normal(size=300)
    for feedback in SITE.marks(noise), SITE.totals(0.05, 50), SITE.log(np.full(300, 0.05), 9000):
        learnt = learn(folder, feedback)
        assert learnt.gain.verdict in ("unclear", "same")
        assert learnt.covers_changed < 0.15


def test_the_taste_reaches_later_photos_and_outlives_a_change_of_encoder():
    storage.save(model_of(SITE.dataset(180, encoder="one")), Path("m"))
    learn("m", SITE.marks()[:180])
    update("m", SITE.dataset(encoder="one"))
    assert SITE.way(load_model("m")) > 0.9

    turn = np.random.default_rng(1).normal(size=(16, 24)).astype(np.float32)
    other = replace(SITE, vectors=SITE.vectors @ turn)
    Explainer(model_of(other.dataset(encoder="two"))).save("m")
    assert load_model("m").encoder == "two"
    assert SITE.way(load_model("m")) > 0.9


def test_a_forgotten_user_leaves_no_trace_and_is_not_learnt_again(folder, plain):
    theirs = SITE.marks(-SITE.merit, user="gone-for-good")
    marks = pd.concat([SITE.marks(user="ann"), theirs])
    assert learn(folder, marks).users == 2
    forget_user(folder, "gone-for-good")
    storage.save(plain, Path("other"))
    learn("other", SITE.marks(user="ann"))
    wanted = Explainer.load("other").explain("gone-for-good", "i0", 5)
    assert Explainer.load(folder).explain("gone-for-good", "i0", 5) == wanted
    assert not any(b"gone-for-good" in f.read_bytes() for f in folder.rglob("*") if f.is_file())
    assert learn(folder, marks).counted == {"marks": 300}


def test_only_the_busiest_users_keep_rows_and_no_click_is_lost(folder, monkeypatch):
    monkeypatch.setattr(summary, "MAX_USER_ROWS", 500)
    log = SITE.log(RATES, 4000).assign(user=np.arange(4000) % 20)
    learn(folder, log)
    kept = load_model(folder).record.feedback["feedback"]
    assert kept["user"].nunique() == 2 + 1
    assert (kept["count"].sum(), kept["value"].sum()) == (4000, log["clicked"].sum())


def test_the_summary_of_format_1_still_teaches(folder):
    from puelvis.site.edits.decisions import decide
    from puelvis.site.model.record import keys_of

    totals = SITE.totals(RATES, 200)
    stored = pd.DataFrame(
        {"photo": keys_of(totals["photo"]), "user": "", "count": 200.0, "exposure": 200.0}
    ).assign(value=totals["clicks"].astype(float))
    rows = {"count": 300, "sum": "1", "smallest": ["1"], "are_distinct": True, "span": None}
    stored.attrs = {"format": 1, "kind": "clicks", "rows": rows}
    assert SITE.way(decide(folder, lambda m: m.record.with_feedback("old", stored))[1]) > 0.8
    assert judged(folder, SITE.log(RATES, 3000)).counted["impressions"] == 3000
    stored.attrs["format"] = 2
    with pytest.raises(InputError, match="Upgrade"):
        decide(folder, lambda m: m.record.with_feedback("old", stored))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("photo,likes\np00001,3", ["rating", "winner", "clicked"]),
        ("photo,rating\np00001,superb", ["line 2", "superb"]),
        ("photo,rating\n", ["holds no marks"]),
        ("photo,rating\nelsewhere,3", ["elsewhere", "p000"]),
        ("photo,impressions,clicks\np00001,3,", ["'clicks' is blank"]),
        ("photo,clicked\np00001,2", ["line 2", "0 or 1"]),
        ("photo,clicked,propensity\np00001,1,0", ["propensity is 0"]),
        ("photo,impressions,clicks\np00001,3,4", ["clicks is 4"]),
        ("winner,loser,count\np00001,p00061,-1", ["count is -1"]),
    ],
)
def test_bad_feedback_is_named_and_changes_nothing(cli, folder, text, words):
    generation = load_model(folder).id
    Path("f.csv").write_text(text)
    assert cli("learn", folder, "f.csv").refused(*words)
    assert load_model(folder).id == generation


def test_an_export_of_clicks_may_carry_other_columns_and_blanks_for_no_click(cli, folder):
    log = SITE.log(RATES, 900).assign(score=0.3, browser="x")
    log.assign(clicked=log["clicked"].map({True: "t"})).to_csv("f.csv", index=False, sep=";")
    ran = cli("evaluate", folder, "--feedback", "f.csv", "--no-track", "--json")
    assert ran.json["counted"] == {"impressions": 900, "clicks": log["clicked"].sum()}
    assert "read as impressions" in ran.err


def test_flags_that_do_not_go_together_are_refused(cli, folder):
    SITE.marks().to_csv("f.csv", index=False)
    write_dataset("data", SITE.table, SITE.vectors)
    assert cli("learn", folder).refused("either")
    assert cli("evaluate", folder).refused("--feedback")
    asked = "--feedback", "f.csv", "--no-track"
    assert cli("evaluate", folder, *asked, "--against", "likes").refused("needs the dataset")
    assert cli("evaluate", folder, "data", *asked, "--against", "like").refused("'likes'")
    assert cli("evaluate", folder, *asked, "--out", "f.csv").refused("overwrite")


def test_agreement_is_that_of_the_served_order_in_a_plain_loop(cli, folder):
    marks = pd.concat([SITE.marks(user="ann"), SITE.marks(SITE.vectors[:, 0], user="bob")])
    marks.to_parquet("marks.parquet")
    write_dataset("data", SITE.table, SITE.vectors)
    remove_photo(folder, "p00007")
    asked = "--feedback", "marks.parquet", "--against", "likes", "--json", "--no-track"
    found = cli("evaluate", folder, "data", *asked).json

    mean, explainer = marks.groupby("photo")["rating"].mean(), Explainer.load(folder)
    likes, right = SITE.table.set_index("photo")["likes"].astype(int), []
    for item in explainer.index.items:
        order = [pick.photo for pick in explainer.explain("", item, 9, variety=0)]
        for a, b in itertools.combinations(order, 2):
            right.append((mean[a] > mean[b], (mean[a] > mean[b]) == (likes[a] > likes[b])))
    assert set(found["policies"]) == {"model", "likes", "random"}
    values = [found["policies"][name]["value"] for name in ("model", "likes", "random")]
    assert values == pytest.approx([*np.mean(right, 0), 0.5])
    assert found["left_out"]["marks of photos that the model lacks"] == 2


def test_each_users_order_is_held_against_their_own_marks(folder):
    marks = pd.concat([SITE.marks(user="ann"), SITE.marks(-SITE.merit, user="bob")])
    is_early = marks["photo"] < "p00120"
    learn(folder, marks[is_early])
    found = judged(folder, marks)
    assert found.left_out["marks that the model has learnt from"] == 240
    assert found.personal["shared"].value == pytest.approx(0.5)
    assert found.personal["own"].low > 0.7


def test_click_rates_are_those_of_a_plain_reference(folder):
    learn(folder, SITE.marks())
    log = SITE.log(RATES, 30_000)
    found = judged(folder, log, SITE.dataset(), against="likes")
    likes = SITE.table["likes"].astype(int).groupby(SITE.table["item"]).idxmax().to_numpy()
    for name, covers in ("model", SITE.covers(load_model(folder))), ("likes", likes):
        plain = log["clicked"][log["photo"].isin(SITE.table["photo"][covers])].mean()
        assert found.policies[name].value == pytest.approx(plain)
        assert found.policies[name].low < RATES[covers].mean() < found.policies[name].high
    assert found.policies["random"].value == pytest.approx(log["clicked"].mean())
    assert found.policies["logged"].value == pytest.approx(log["clicked"].mean())
    assert found.verdict == "better"
    assert "more clicks than the top photo by likes" in found.answer


def test_a_log_that_is_small_or_never_explored_says_what_it_lacks(folder):
    small = judged(folder, SITE.log(RATES, 300))
    assert small.verdict == "unclear"
    assert f"needs about {small.more_needed:,} more impressions" in str(small)
    assert not small.is_not_worse()

    log = SITE.log(RATES, 20_000)
    fixed = judged(folder, log[log["photo"] < "p00060"].assign(propensity=1))
    assert "always showed its first choice" in str(fixed)
    assert fixed.more_needed > 100_000
    assert np.isnan([fixed.policies[name].value for name in ("model", "random")]).all()


@pytest.mark.parametrize("columns", [["time"], []], ids=["timed", "untimed"])
def test_a_model_is_not_judged_on_what_it_has_learnt_from(folder, columns):
    rates = 0.05 * np.exp(0.5 * np.random.default_rng(5).normal(size=300))
    old, new = (
        SITE.log(rates, 20_000, seed, 20_000 * seed)[["photo", "clicked", "propensity", *columns]]
        for seed in (0, 1)
    )
    learn(folder, old)
    fresh, grown = judged(folder, new), judged(folder, pd.concat([old, new]))
    assert grown.policies == fresh.policies
    assert grown.left_out["impressions that the model has learnt from"] == 20_000

    covers = SITE.covers(load_model(folder))
    flattering = old["clicked"][old["photo"].isin(SITE.table["photo"][covers])].mean()
    same = judged(folder, old.sample(frac=1, random_state=0))
    assert "has learnt from these impressions" in str(same)
    assert same.policies["model"].high < flattering
    assert same.policies["model"].low < rates[covers].mean()


def test_the_other_half_of_a_log_that_was_split_at_random_is_fresh(folder):
    log = SITE.log(RATES, 8000)
    learn(folder, log[::2])
    assert not judged(folder, log[1::2]).notes


def test_the_servers_log_is_learnt_from_and_its_requests_are_replayed(folder):
    explainer, log = Explainer.load(folder), Log(Path("log"))
    rng, rate = np.random.default_rng(0), pd.Series(4 * RATES, SITE.table["photo"])
    excluded = SITE.table["photo"][SITE.covers(explainer.model)].tolist()
    options = {"explore": 0.5, "exclude": excluded}
    pairs = [(f"v{n}", f"i{n % 60}") for n in range(4000)]
    picks = [answer.picks[0] for answer in explainer.answer(pairs, 1, **options)]
    shown = [
        Impression(f"{n:032x}", *pair, pick.photo, 1, pick.propensity, {})
        for n, (pair, pick) in enumerate(zip(pairs, picks, strict=True))
    ]
    log.served(shown, "g", options)
    log.clicked([each.impression for each in shown if rng.random() < rate[each.photo]])
    log.flush()
    seconds = [a.picks[0].photo for a in explainer.answer(pairs[:60], 1, exclude=excluded)]
    found = judged(folder, "log").policies["model"]
    assert found.low < rate[seconds].mean() < found.high
    assert learn(folder, "log").counted == {"impressions": 4000}
    assert SITE.way(load_model(folder)) > 0.6


def test_a_script_can_promote_only_what_is_not_worse(cli, folder, plain):
    storage.save(plain, Path("live"))
    SITE.log(RATES, 20_000).to_parquet("log.parquet")
    asked = "--feedback", "log.parquet", "--baseline", "live", "--max-loss", "0.05", "--no-track"
    assert cli("evaluate", folder, *asked).status == 0
    learn(folder, SITE.marks())
    assert cli("evaluate", folder, *asked).status == 0
    learn(folder, SITE.marks(-SITE.merit))
    worse = cli("evaluate", folder, *asked, "--json")
    assert (worse.status, json.loads(worse.out)["verdict"]) == (3, "worse")


def test_the_page_leads_with_the_answer_and_mlflow_gets_the_figures(folder, store):
    column = "<b>likes</b> @home"
    dataset = replace(SITE, table=SITE.table.rename(columns={"likes": column})).dataset()
    found = evaluate(folder, dataset, feedback=SITE.log(RATES, 5000), against=column, out="a.html")
    page = Path("a.html").read_text()
    assert "<b>likes" not in page
    assert "the top photo by &lt;b&gt;likes" in page.split("<h1>")[1].split("</h1>")[0]
    (run,) = store.find(kind="evaluation")
    assert run.data.metrics["click_rate_model"] == found.policies["model"].value
    assert run.data.metrics["lead_over_random_low"] == found.differences["random"].low
    assert len(store.client.list_artifacts(run.info.run_id)) == 2


def test_rivals_pass_over_people_only_where_the_log_does(plain):
    likes = SITE.table["likes"].astype(int)
    people = SITE.table["photo"][likes.groupby(SITE.table["item"]).idxmax()]
    catalogue = plain.catalogue.assign(person=plain.catalogue["photo"].isin(people).astype("f4"))
    storage.save(replace(plain, catalogue=catalogue), Path("m"))
    log = SITE.log(RATES, 20_000)
    log["clicked"] |= (is_person := log["photo"].isin(people))
    assert judged("m", log, SITE.dataset(), against="likes").policies[
        "likes"
    ].value == pytest.approx(1)

    found = judged("m", log[~is_person].assign(propensity=1 / 4), SITE.dataset(), against="likes")
    assert found.policies["likes"].high < 0.1
    assert "taken among the others" in str(found)


def test_two_models_with_the_same_covers_are_equal_on_a_log_of_sure_clicks(folder):
    log = pd.concat([SITE.table[["photo"]].assign(clicked=SITE.merit > 0, propensity=0.2)] * 10)
    learn(folder, log)
    found = judged(folder, log, baseline=folder)
    assert found.verdict == "same"
    assert found.is_not_worse(0)
    assert found.policies["model"].low > 0.85
    assert "never shows" not in str(found)


def test_learning_and_evaluating_import_no_heavy_library(folder):
    SITE.log(RATES, 900).to_csv("f.csv", index=False)
    code = (
        "import sys, puelvis; puelvis.learn('m', 'f.csv')\n"
        "puelvis.evaluate('m', feedback='f.csv', track=False, out='a.html')\n"
        "import puelvis.site.evaluation.unseen; print(*sys.modules)"
    )
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "pytorch_lightning", "mlflow", "optuna"} & {*imported}
