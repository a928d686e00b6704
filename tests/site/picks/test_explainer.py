import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from sites import photos_of, plain_site, saved_site

import puelvis
from puelvis import Explainer, InputError
from puelvis.models import MODELS
from puelvis.site.model import storage
from puelvis.site.picks.index import Index


@pytest.fixture(scope="module")
def asker(city):
    """A user with many photos, their most photographed item, and the table of all photos."""
    table = city.triads()
    user = table["user"].mode()[0]
    sizes = table["item"].value_counts()
    return user, sizes[table["item"][table["user"] == user]].idxmax(), table


@pytest.mark.parametrize("model", MODELS)
def test_explain_is_the_top_of_score_without_the_users_own(model, saved_models, city, asker):
    user, item, table = asker
    explainer = Explainer.load(str(saved_models(model)))
    others = np.flatnonzero((table["item"] == item) & (table["user"] != user))
    scores = pd.Series(explainer.score(user, city.features[others]), table["photo"][others])
    picks = explainer.explain(user, item, k=10_000, personal=1, variety=0)
    assert {pick.photo: pick.score for pick in picks} == pytest.approx(scores.to_dict(), abs=1e-4)
    assert [pick.score for pick in picks] == sorted((pick.score for pick in picks), reverse=True)
    assert explainer.explain(user, item, personal=1, variety=0) == picks[:3]
    if model != "random":
        assert picks[0].personalised
        assert {pick.reason for pick in picks} <= {None, *table["photo"][table["user"] == user]}


@pytest.mark.parametrize("model", ["elvis", "taste"])
def test_a_strangers_score_is_the_mean_over_a_sample_of_users(model, saved_models, city, asker):
    _, item, table = asker
    explainer, index = Explainer.load(saved_models(model)), Index(storage.load(saved_models(model)))
    photos = np.flatnonzero(table["item"] == item)
    crowd = index.user_ids[index.batch_scorer.people.crowd]
    mean = np.mean([explainer.score(user, city.features[photos]) for user in crowd], axis=0)
    picks = explainer.explain("stranger", item, k=3)
    assert len(crowd) == 32
    assert explainer.score("stranger", city.features[photos]) == pytest.approx(mean, abs=1e-4)
    assert not picks[0].personalised


def test_one_given_photo_personalises_taste(saved_models, city, asker):
    _, item, table = asker
    explainer, photos = Explainer.load(saved_models("taste")), np.flatnonzero(table["item"] == item)
    firsts = set()
    for photo in photos[:6]:
        picks = explainer.explain("new", item, 999, vectors=city.features[photo[None]], personal=1)
        assert picks[0].personalised and picks[0].reason in ("given:0", None)
        assert table["photo"][photo] not in [pick.photo for pick in picks]
        firsts.add(picks[0].photo)
    assert len(firsts) > 2
    with pytest.raises(InputError, match="encoder resnet50"):
        explainer.explain("new", item, vectors=city.features[:1], encoder="resnet50")
    with pytest.raises(InputError, match="--model taste"):
        Explainer.load(saved_models("elvis")).explain("new", item, vectors=city.features[:1])


@pytest.mark.parametrize(
    ("vectors", "cause"),
    [(np.ones((2, 5)), "shape"), (np.full((1, 1536), np.nan), "NaN"), ([["a"]], "numbers")],
)
def test_bad_vectors_are_refused(saved_models, vectors, cause):
    with pytest.raises(InputError, match=cause):
        Explainer.load(saved_models("taste")).score("u", vectors)


def test_explain_command(cli, saved_models, asker):
    user, item, _ = asker
    model = saved_models("taste")
    picks = cli("explain", model, "--user", user, "--item", item, "-k", 2, "--json").json
    assert [pick["photo"] for pick in picks] == [
        p.photo for p in Explainer.load(model).explain(user, item, 2)
    ]
    assert cli("explain", model, "--user", user, "--item", "nowhere").refused("no item 'nowhere'")
    assert cli("explain", "absent", "--user", user, "--item", item).refused("no saved model")


def test_explain_takes_a_file_of_vectors(cli, saved_models, asker):
    model, item = saved_models("taste"), asker[1]
    vectors = np.random.default_rng(0).random((2, 1536), np.float32)
    np.save("mine.npy", vectors)
    asked = "explain", model, "--user", "new", "--item", item, "--vectors"
    picks = cli(*asked, "mine.npy", "--json").json
    wanted = Explainer.load(model).explain("new", item, vectors=vectors)
    assert [pick["score"] for pick in picks] == [pick.score for pick in wanted]
    assert picks[0]["personalised"]
    Path("mine.csv").write_text("0.1,0.2,0.3,0.4\n")
    assert cli(*asked, "mine.csv").refused("no .npy array")


def test_without_out_a_table_of_picks_is_printed_as_csv(cli, saved_models, asker):
    model, (user, item, _) = saved_models("taste"), asker
    Path("pairs.csv").write_text(f"user,item\n{user},{item}\n")
    Path("printed.csv").write_text(cli("explain", model, "--pairs", "pairs.csv").out)
    wanted = [pick.photo for pick in Explainer.load(model).explain(user, item)]
    assert pd.read_csv("printed.csv", dtype=str)["photo"].tolist() == wanted


def test_a_table_of_pairs_has_a_status_per_row_and_stays_text(cli, saved_models, asker):
    user, item, _ = asker
    Path("pairs.csv").write_text(f"User ID;Restaurant\n{user};{item}\n007;nowhere\n=1+1;{item}\n")
    for name in ("out.parquet", "out.csv", "out.xlsx"):
        counts = cli(
            "explain",
            saved_models("taste"),
            "--pairs",
            "pairs.csv",
            "-k",
            1,
            "--out",
            name,
            "--json",
        ).json
        assert (counts["ok"], counts["unknown item"]) == (2, 1)
    exact = pd.read_parquet("out.parquet")
    assert exact["status"].tolist() == ["ok", "unknown item", "ok"]
    assert exact["user"].tolist() == [user, "007", "=1+1"]
    assert pd.read_csv("out.csv", dtype=str)["user"].tolist() == [user, "007", "'=1+1"]
    cells = openpyxl.load_workbook("out.xlsx").active["A"][2:]
    assert [(cell.value, cell.data_type) for cell in cells] == [("007", "s"), ("=1+1", "s")]


@pytest.mark.parametrize("model", MODELS)
def test_many_users_of_one_item_equal_single_ones(model, saved_models, asker):
    explainer, (_, item, table) = Explainer.load(saved_models(model)), asker
    users = [*table["user"][table["item"] == item][:10], *table["user"][:20], "stranger"]
    many = explainer.explain_many(pd.DataFrame({"user": users, "item": item}), k=2)
    single = [pick.score for user in users for pick in explainer.explain(user, item, 2)]
    assert many["score"].tolist() == pytest.approx(single, abs=1e-3)
    assert explainer.explain_many(many[:0]).empty


def test_a_loaded_explainer_obeys_a_takedown_after_a_pause(monkeypatch):
    explainer = Explainer.load(saved_site(name="centroid"))
    frozen, (cover,) = Explainer(explainer.model), explainer.explain("", "i0", 1)
    puelvis.remove_photo("m", cover.photo)
    later = time.time() + 2
    monkeypatch.setattr(time, "time", lambda: later)
    assert cover.photo not in photos_of(explainer.explain("", "i0", 999))
    assert frozen.explain("", "i0", 1) == [cover]


def test_while_calls_keep_coming_none_waits_for_the_new_generation(monkeypatch):
    explainer = Explainer.load(saved_site(name="centroid"))
    (cover,), loaded_in = explainer.explain("", "i0", 1), []
    puelvis.remove_photo("m", cover.photo)
    monkeypatch.setattr("puelvis.site.explainer._WAIT_AFTER", np.inf)
    monkeypatch.setattr(
        "puelvis.site.picks.pipeline.Index",
        lambda model: loaded_in.append(threading.current_thread()) or Index(model),
    )
    deadline = time.monotonic() + 60
    while explainer.explain("", "i0", 1) == [cover]:
        assert time.monotonic() < deadline
        time.sleep(0.02)
    assert loaded_in and threading.main_thread() not in loaded_in


def test_weights_for_one_call_leave_the_callers_explainer_alone():
    explainer = Explainer(plain_site("aa"))
    assert len(puelvis.explain(explainer, item="a", weights="other.safetensors")) == 2
    assert explainer.words.weights is None


def test_explaining_imports_no_heavy_library():
    code = """
import sys, puelvis
puelvis.explain("m", user="u1", item="i0", history="i1")
puelvis.why("m", "p00001")
print(*{"torch", "pytorch_lightning", "mlflow", "optuna", "scipy"} & set(sys.modules))
"""
    saved_site()
    assert not subprocess.check_output([sys.executable, "-c", code], text=True).strip()
