"""`tune`, `benchmark` and the report."""

import re
import shutil
from dataclasses import replace
from itertools import product
from pathlib import Path

import pandas as pd
import pytest
from builders import random_triads, write_dataset

from puelvis import InputError
from puelvis.core.settings import Protocol
from puelvis.data.cities import CITIES
from puelvis.reports.paper import published_for
from puelvis.reports.results import City
from puelvis.reports.summaries import table3
from puelvis.reports.table import Table
from puelvis.studies.discovery import find_cities
from puelvis.studies.queue import WorkQueue
from puelvis.training import fit

QUICK = ("--epochs", 1, "--min-user-photos", 1)


@pytest.fixture
def toys():
    for seed, name in enumerate(("barcelona", "a<b>&c")):
        write_dataset(Path("data", name), random_triads(seed))


def test_tune_visits_each_of_the_papers_cells_once(cli, store, toys):
    few = cli("tune", *QUICK, "--trials", 3, "--json")
    assert "no better than chance" in few.err
    found = cli("tune", *QUICK, "--json").json
    cells = set(product((1e-3, 5e-4, 1e-4, 5e-5, 1e-5), (64, 128, 256, 512, 1024)))
    children = store.find(kind="trial")
    assert len(children) == 25
    assert {
        (float(run.data.params["lr"]), int(run.data.params["dim"])) for run in children
    } == cells
    assert (
        {run.data.tags["mlflow.parentRunId"] for run in children}
        == {found["run_id"], few.json["run_id"]}
        == {found["run_id"]}
    )
    assert found["value"] == max(run.data.metrics["validation_ndcg_at_10"] for run in children)
    assert not any(name.startswith("test_") for run in children for name in run.data.metrics)
    assert [file.path for file in store.client.list_artifacts(found["run_id"])] == ["heat_map.png"]
    assert [file.path for file in store.client.list_artifacts(children[0].info.run_id)] == [
        "weights.safetensors"
    ]

    ran = cli("benchmark", *QUICK, "--models", "elvis+uniform", "--cities", "a<b>&c")
    assert found["run_id"] in ran.err
    (run,) = store.find(kind="test")
    assert {name: float(run.data.params[name]) for name in found["best"]} == found["best"]


def test_tuned_settings_reach_neither_real_data_nor_another_split(cli, store, toys, city_folder):
    shutil.copytree(city_folder, "data/town", ignore=shutil.ignore_patterns("photos"))
    command = ("benchmark", *QUICK, "--models", "brie+uniform", "--cities")
    search = ("tune", *QUICK, "--model", "brie", "--trials", 1, "--dim", 8)
    assert cli(*search, "--city", "town").status == 0
    assert "from the search on town (synthetic)" in cli(*command, "town").err
    assert "(our defaults)" in cli(*command, "barcelona").err
    assert cli(*search, "--split-seed", 1).status == 0
    assert "(our defaults)" in cli(*command, "barcelona").err


@pytest.mark.parametrize("plateau", [0, fit.PLATEAU_STEPS])
def test_pruning_fires_only_past_the_plateau(cli, store, toys, monkeypatch, plateau):
    monkeypatch.setattr(fit, "PLATEAU_STEPS", plateau)
    Path("space.toml").write_text("[elvis]\ndim = [2, 3, 4, 5, 6, 7, 8]")
    trials = cli("tune", "--epochs", 3, "--space", "space.toml", "--prune", "--json").json["trials"]
    assert len(trials) == 7
    assert any(trial["value"] is None for trial in trials) == (plateau == 0)


def test_the_benchmark_reports_skips_and_survives_a_bad_city(cli, store, toys):
    Path("data/broken").mkdir()
    Path("data/broken/triads.csv").write_text("user,item\n")
    command = ("benchmark", *QUICK, "--dim", 8, "--seeds", 2)
    assert cli(*command).refused("gaps in broken")
    results = pd.read_csv("reports/results.csv")
    runs = results.drop_duplicates("run_id")
    assert len(runs) == len(store.find(kind="test")) == 2 * 3 * 2
    assert set(zip(runs["model"], runs["sampler"], strict=True)) == {
        ("random", "none"),
        ("elvis", "uniform"),
        ("elvis", "pu"),
    }
    assert set(results["k"][results["metric"] == "ndcg"]) == set(range(1, 11))
    for row in results[results["metric"] == "auc"].itertuples():
        assert store.client.get_run(row.run_id).data.metrics["test_auc"] == pytest.approx(row.value)

    page = Path("reports/index.html").read_text()
    assert "Gap in broken" in page
    assert "a&lt;b&gt;&amp;c" in page
    assert "(published)" not in page
    assert re.findall(r'src="(\w+:\w+)', page) == ["data:image"] * 4
    assert r"a\textless{}b\textgreater{}\&c" in Path("reports/table.tex").read_text()

    assert "skipping 6 runs" in cli(*command, "--cities", "barcelona", "a<b>&c").err
    assert len(store.find(kind="test")) == 12
    columns = ["city", "model", "sampler", "seed", "metric", "k"]
    again = pd.read_csv("reports/results.csv")
    pd.testing.assert_frame_equal(
        *(table.sort_values(columns, ignore_index=True) for table in (again, results))
    )


def test_changed_data_is_run_again(cli, store, toys):
    command = ("benchmark", *QUICK, "--models", "centroid", "--cities", "barcelona", "--json")
    before = cli(*command).json["runs"][0]["run_id"]
    write_dataset("data/barcelona", random_triads(9))
    assert cli(*command).json["runs"][0]["run_id"] != before


def test_without_data_it_says_synthetic_everywhere(cli, store):
    ran = cli("benchmark", "--models", "random", "--cities", "madrid")
    for text in (ran.err, Path("reports/index.html").read_text()):
        assert "synthetic" in text
        assert "zenodo.org" in text
    assert "madrid (synthetic)" in ran.out
    assert store.find(kind="test")[0].data.tags["synthetic"] == "true"


def test_a_missing_city_is_an_error(toys):
    with pytest.raises(InputError, match="'paris'"):
        find_cities(None, ["barcelona", "paris"])
    with pytest.raises(InputError, match="no dataset folder"):
        find_cities(Path("typo"))


def test_published_figures_stand_only_beside_the_papers_city_and_protocol():
    gijon = City("any name", statistics=CITIES["gijon"]._asdict())
    published = table3(gijon, "recall", published_for(gijon, Protocol())).rows
    assert (published[-1][0], *published[-1][-2:]) == ("PU-ELVis (published)", "0.541", "+2.06")
    assert published_for(gijon, Protocol(min_user_photos=1)) is None
    assert published_for(replace(gijon, synthetic=True), Protocol()) is None
    assert (
        published_for(replace(gijon, statistics=gijon.statistics | {"photos": 9}), Protocol())
        is None
    )


def test_markdown_keeps_text_as_text():
    assert (
        Table(["a", "b"], [["x|*y", "1"]]).markdown() == "| a | b |\n|---|--:|\n| x\\|\\*y | 1 |\n"
    )


def test_a_failed_cell_is_left_for_the_next_command():
    cells, tried = [{"n": 1}, {"n": 2}], []

    def do(cell, report):
        tried.append(cell["n"])
        if len(tried) == 1:
            raise InputError("bad")
        return 0.5

    queue = WorkQueue("study")
    assert queue.work(cells, do)
    assert (queue.error(cells[0]), queue.values()) == ("bad", [(cells[1], 0.5)])
    WorkQueue("study").work(cells[:1], do)
    assert tried == [1, 2, 1]
