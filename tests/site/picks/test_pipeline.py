"""Options, each pair's own, a signal from the site's code, and the commands over them."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars
import pytest
from sites import covers, menu, photos_of, plain_site

import puelvis
from puelvis import Explainer, InputError
from puelvis.site.model.model import Policy
from puelvis.site.picks.pipeline import Picking

MODEL, _ = menu()
MODEL = replace(MODEL, catalogue=MODEL.catalogue.assign(width=400, height=300))
MENU = Explainer(MODEL)
OWN = [
    {},
    {"history": ["r02", "r08", {"item": "r14", "weight": 2}], "aspect": "1:1"},
    {"liked": ["p1", "p9"], "personal": 0.8, "k": 1},
    {"among": ["p16"], "exclude": ["p16"], "fallback": True},
    {"explore": 1, "seed": "7"},
]
PAIRS = [(f"u{n}", f"r{n:02}") for n in range(20, 25)]
SIGNAL = """
import puelvis

class Odd(puelvis.Signal):
    words = ("odd",)

    class Options(puelvis.Signal.Options):
        favourite: str = ""

    def per_photo(self, photos):
        return photos["photo"].str[1:].astype(int) % 2

    def per_request(self, candidates):
        return candidates.column("photo") == candidates.options.favourite
"""


def expected():
    return [
        MENU.explain(*pair, **{"k": 2, "variety": 0} | own)
        for pair, own in zip(PAIRS, OWN, strict=True)
    ]


def test_each_pair_may_have_its_own_options():
    pairs = [(*pair, own) for pair, own in zip(PAIRS, OWN, strict=True)]
    answers = MENU.answer([*pairs, ("", "nowhere", {"aspect": 1})], 2, variety=0)
    assert [answer.picks for answer in answers] == [*expected(), []]


@pytest.mark.parametrize("form", ["frame", "polars", "csv", "jsonl"])
def test_so_may_each_row_of_a_table(form):
    table = pd.DataFrame(PAIRS, columns=["user", "item"]).join(pd.DataFrame(OWN))
    if form != "frame":
        table["history"] = table["history"].map(json.dumps, na_action="ignore")
    if form == "polars":
        table = polars.from_dicts(json.loads(table.to_json(orient="records")))
    elif form == "csv":
        table.assign(liked=table["liked"].str.join("|")).to_csv(table := "pairs.csv", index=False)
    elif form == "jsonl":
        table.to_json(table := "pairs.jsonl", orient="records", lines=True)
    found = puelvis.explain(MENU, pairs=table, k=2, variety=0)
    picks = [pick for picks in expected() for pick in picks]
    assert found["photo"].tolist() == photos_of(picks)
    assert found["crop"].tolist() == [pick.crop for pick in picks]
    assert found["propensity"].fillna(0).tolist() == [pick.propensity or 0 for pick in picks]


@pytest.mark.parametrize(
    "options",
    [
        {"aspect": "wide"},
        {"aspect": "16:0"},
        {"explore": 1.5},
        {"page_variety": -1},
        {"history": [{"item": "r01", "weight": -1}]},
        {"history": [{"place": "r01"}]},
        {"query": "x" * 999},
    ],
)
def test_a_bad_option_is_refused_by_its_name(options):
    for ask in (
        lambda: MENU.explain("", "r00", **options),
        lambda: MENU.answer([("", "r00", options)]),
    ):
        with pytest.raises(InputError, match=f"^{next(iter(options))} is"):
            ask()


def test_a_bad_cell_is_refused_with_its_line():
    Path("pairs.csv").write_text("user,item,personal\nu1,r00,0.5\nu1,r01,#DIV/0!\n")
    with pytest.raises(InputError, match="line 3: personal is '#DIV/0!'"):
        puelvis.explain(MENU, pairs="pairs.csv")


def test_every_option_is_a_flag_and_help_needs_no_torch():
    code = """
import sys
from puelvis.cli.main import make_app
from typer.main import get_command
explain = get_command(make_app("explain")).commands["explain"]
print(*(parameter.name for parameter in explain.params))
assert "torch" not in sys.modules
"""
    flags = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert set(Picking.model_fields) < set(flags)


def test_a_signal_from_the_sites_own_code(monkeypatch):
    Path("own_signal.py").write_text(SIGNAL)
    monkeypatch.syspath_prepend(Path.cwd())
    model = replace(plain_site("aaa", [1, 0, 0.5]), policy=Policy(signal="own_signal:Odd:2"))
    explainer = Explainer(model)
    (pick,) = explainer.explain("", "a", 1)
    assert (pick.photo, pick.why) == ("p1", "Odd.")
    assert pick.reasons == [{"code": "signal", "words": "odd"}]
    assert covers(explainer, favourite="p2")["a"] == "p2"
    with pytest.raises(InputError, match="Unknown keyword 'favourite'"):
        covers(MENU, favourite="p2")


def test_tables_of_picks_carry_credits_and_crops(cli):
    Path("attribution.csv").write_text("photo,author,licence\np0,=Ann,CC BY 2.0\n")
    Explainer(plain_site("aa", [1, 0], width=[400, 400], height=[300, 300])).save("m")
    Path("pairs.csv").write_text("user,item,aspect\n,a,1:1\n,nowhere,\n")
    for name in ("out.csv", "out.xlsx", "out.parquet"):
        assert cli("explain", "m", "--pairs", "pairs.csv", "--out", name, "--json").json["ok"] == 1
    table = pd.read_parquet("out.parquet")
    assert table["credit"].fillna("").tolist() == ["=Ann", "", ""]
    assert table["crop"][0].tolist() == [0.125, 0, 0.875, 1]
    for table in (pd.read_csv("out.csv"), pd.read_excel("out.xlsx")):
        assert json.loads(table["crop"][0]) == [0.125, 0, 0.875, 1]
        assert table["width"][0] == 400
    assert cli("explain", "m", "--pairs", "pairs.csv", "--json").json[0]["licence"] == "CC BY 2.0"


def test_why_gives_each_part_and_they_add_up_to_the_order(cli):
    Explainer(MODEL).save("m")
    options = {"history": ["r02", "r08"], "variety": 0}
    picks = MENU.explain("u0", "r05", 99, **options)
    totals = MENU.parts("u0", "r05", **options).sum(axis=1)[photos_of(picks)]
    assert np.diff(totals) == pytest.approx(np.diff([pick.score for pick in picks]))

    flags = ["--user", "u0", "--history", "r02", "r08", "--variety", 0]
    found = cli("why", "m", picks[2].photo, *flags, "--json").json
    assert (found["item"], found["rank"], found["cover"]) == ("r05", 3, picks[0].photo)
    assert {"appeal", "personal", "history"} <= set(found["parts"])
    assert "is number 3 of 8 for r05" in cli("why", "m", picks[2].photo, *flags).out
    assert "user's own" in cli("why", "m", "p0", "--user", "u0").out
    assert cli("why", "m", "typo").refused("no photo 'typo'")


def test_why_names_what_hides_a_photo(cli):
    Explainer(MODEL).save("m")
    puelvis.remove_photo("m", ["p0"])
    puelvis.avoid("m", ["p1"], name="menus")
    assert "taken down" in cli("why", "m", "p0").out
    assert "the rule 'menus'" in puelvis.why("m", "p1")["hidden"][0]
