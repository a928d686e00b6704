"""`benchmark`: what it runs, what it skips, and what a failure costs."""

import re
import shutil
import subprocess
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from builders import dataset_of, random_triads, write_dataset
from processes import ROOT
from runs import TOY

import puelvis
from puelvis import InputError
from puelvis.core.settings import Settings
from puelvis.studies.discovery import find_cities
from puelvis.studies.methods import Listing, asked_for

QUICK = ("--epochs", 1, "--min-user-photos", 1, "--dim", 8)
UNTRACKED = {"epochs": 1, "min_user_photos": 1, "dim": 8, "track": False}


class Failing(puelvis.Sampler):
    def admits(self, users, photos):
        if self.settings.seed == 1:
            raise ZeroDivisionError("my own mistake")
        return (users + photos) % 2 == 0


class Hinge(puelvis.Loss):
    margin: float = 1.0

    def __call__(self, positive, negative, weights):
        return ((self.margin + negative - positive[:, None]).relu() * weights).mean()


@pytest.fixture
def toys():
    for seed, name in enumerate(("barcelona", "a<b>&c")):
        write_dataset(Path("data", name), random_triads(seed))


def last_count(text):
    return re.findall(r"Runs on .*: (\d+)/(\d+)", text)[-1]


def test_the_benchmark_reports_skips_and_survives_bad_cities(cli, store, toys):
    for name, file in (("broken", "triads.csv"), ("raw", "reviews.pkl")):
        Path("data", name).mkdir()
        Path("data", name, file).write_text("user,item\n")
    Path("data/empty").mkdir()
    Path("data/link").symlink_to("nowhere")
    ran = cli("benchmark", *QUICK)
    assert ran.refused("gaps in broken, raw")
    assert last_count(ran.err) == ("3", "3")
    results = pd.read_csv("reports/results.csv")
    assert results.dropna(subset="error")["city"].tolist() == ["broken", "raw"]
    results = results[results["error"].isna()].assign(error=np.nan)
    runs = results.drop_duplicates("run_id")
    assert len(runs) == len(store.find(kind="test")) == 2 * 3
    assert set(runs["model"] + runs["sampler"]) == {"randomnone", "elvisuniform", "elvispu"}
    assert set(results["k"][results["metric"] == "ndcg"]) == set(range(1, 11))
    for row in results[results["metric"] == "auc"].itertuples():
        assert store.client.get_run(row.run_id).data.metrics["test_auc"] == pytest.approx(row.value)

    page = Path("reports/index.html").read_text()
    for told in ("data/empty holds no", "data/link is a link", "import and embed it first"):
        assert told in page
        assert told in ran.err
    assert "Gap in broken" in page

    again = cli("benchmark", *QUICK, "--cities", "barcelona", "a<b>&c", "--json")
    assert "skipping 3 runs" in again.err
    assert {run["run_id"] for run in again.json["runs"]} == set(runs["run_id"])
    pd.testing.assert_frame_equal(pd.read_csv("reports/results.csv"), results, check_dtype=False)

    before = {path: path.read_bytes() for path in Path("reports").rglob("*.*")}
    assert cli("benchmark", *QUICK, "--cities", "broken").refused("left as it was")
    assert {path: path.read_bytes() for path in Path("reports").rglob("*.*")} == before


def test_a_plug_in_that_raises_costs_only_its_run(cli, store, toys):
    methods = ("--models", "elvis", "--samplers", f"{__name__}:Failing", "uniform")
    ran = cli("benchmark", *QUICK, *methods, "--cities", "barcelona", "--seeds", 2)
    assert (ran.status, last_count(ran.err)) == (2, ("4", "4"))
    results = pd.read_csv("reports/results.csv")
    (failed,) = results.dropna(subset="error").itertuples()
    assert (failed.sampler, failed.seed) == (f"{__name__}:Failing", 1)
    assert results["run_id"].nunique() == 3
    for text in (ran.err, failed.error, Path("reports/index.html").read_text()):
        assert "in admits" in text
        assert "ZeroDivisionError: my own mistake" in text


@pytest.mark.slow
def test_lost_cases_and_changed_data_are_run_again(store, toys):
    def run_ids():
        found = puelvis.benchmark("barcelona", models="centroid", seeds=2, min_user_photos=1)
        assert not found.gaps
        return found.results.groupby("seed")["run_id"].first().tolist()

    kept, lost = run_ids()
    next(Path("mlruns").rglob(f"{lost}/**/cases.parquet")).unlink()
    repaired = run_ids()
    assert (repaired[0], lost in repaired) == (kept, False)
    assert run_ids() == repaired
    write_dataset("data/barcelona", random_triads(9))
    assert not set(run_ids()) & set(repaired)


@pytest.mark.slow
def test_each_setting_has_its_source_and_a_search_is_passed_over_aloud(cli, store, toys):
    search = ("tune", *QUICK, "--trials", 1, "--json")
    used, unused = cli(*search).json["run_id"], cli(*search, "--split-seed", 1).json["run_id"]
    store.client.set_tag(used, "beats_chance", "true")  # The toy has nothing to learn.
    ran = cli(
        "benchmark", *QUICK, "--models", "elvis+pu", "--percentile", 50, "--cities", "barcelona"
    )
    for text in (ran.err, Path("reports/index.html").read_text()):
        assert "percentile 50.0 (given)" in text
        assert re.search(rf"lr \S+ \(from the search on barcelona .*{used}", text)
        assert re.search(f"{unused}.*split", text)


def test_without_data_it_says_synthetic_everywhere(cli, store):
    ran = cli("benchmark", "--models", "random", "--cities", "madrid")
    for text in (ran.err, Path("reports/index.html").read_text()):
        assert "synthetic" in text
        assert "zenodo.org" in text
    assert "madrid (synthetic)" in ran.out
    assert "Synthetic" in Path("reports/paper.tex").read_text()
    assert store.find(kind="test")[0].data.tags["synthetic"] == "true"


def test_a_published_city_has_a_third_arm():
    published = replace(TOY, name="theirs", origin="published")
    found = puelvis.benchmark([TOY, published], **UNTRACKED)
    assert found.summary.groupby("city")["sampler"].agg(set).to_dict() == {
        "toy": {"none", "uniform", "pu"},
        "theirs": {"none", "published", "uniform", "pu"},
    }
    pairs = found.differences.query("city == 'theirs' and against != 'random'")
    assert set(zip(pairs["method"], pairs["against"], strict=True)) == {
        ("elvis + pu", "elvis + published"),
        ("elvis + pu", "elvis + uniform"),
        ("elvis + uniform", "elvis + published"),
    }


def test_a_real_published_layout_has_the_third_arm(real_data):
    found = puelvis.benchmark(real_data / "toyville" / "prepared", min_candidates=2, **UNTRACKED)
    assert not found.gaps
    assert any(line.startswith("PU beat the published negatives") for line in found.answer)


def test_an_ablation_from_python_matches_its_own_trainings():
    found = puelvis.benchmark(
        TOY,
        models={"Mine": ("elvis", "uniform", Hinge), "Failing": ("elvis", Failing)},
        vary={"loss.margin": [0.01, 2]},
        baseline="elvis+pu",
        seeds=2,
        **UNTRACKED,
    )
    names = ["Mine, loss.margin=0.01", "Mine, loss.margin=2.0", "Failing", "elvis + pu"]
    assert found.summary["method"].tolist() == names
    assert found.summary["rejected"].gt(0).tolist() == [False, False, True, True]
    assert found.summary["seeds"].tolist() == [2, 2, 1, 2]
    assert "my own mistake" in found.gaps["toy"][0]
    assert set(found.differences["against"]) == {"elvis + pu"}
    assert "Mine, loss.margin=2.0 beat elvis + pu in" in found._repr_html_()

    mine, theirs = (
        [puelvis.train(TOY, model="elvis", seed=seed, **own, **UNTRACKED) for seed in (0, 1)]
        for own in ({"loss": Hinge(margin=0.01)}, {"sampler": "pu"})
    )
    auc, row = puelvis.compare(mine, theirs).metrics["auc"], found.differences.iloc[0]
    assert row[["difference", "p"]].tolist() == pytest.approx([auc["difference"], auc["p"]])
    assert row["low"] < auc["low"]  # The benchmark's family of pairs is larger.
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_untracked_it_writes_nothing_and_imports_no_tracker():
    script = (
        "import sys, puelvis\n"
        "print(puelvis.benchmark('madrid', epochs=1, dim=8, track=False))\n"
        "assert 'mlflow' not in sys.modules"
    )
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert "PU beat non-PU in" in ran.stdout
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_the_count_ends_full_with_two_workers(store, toys, start):
    worker = start("benchmark", *QUICK, "--seeds", 2, "--workers", 2, "--json")
    assert len(worker.json()["runs"]) == len(store.find(kind="test")) == 12
    assert last_count(worker.err) == ("6", "6")


def methods(models=None, samplers=None, vary=None, baseline=None, **settings):
    asked = Settings.of(settings)
    return Listing.of(models, samplers, vary, baseline, asked).methods(asked)


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ({}, "random; elvis + uniform; elvis + pu"),
        ({"model": "brie", "sampler": "pu"}, "random; brie + pu"),
        ({"models": ["E=elvis", "N=elvis+uniform+nnpu"]}, "E + uniform; E + pu; N"),
        (
            {"vary": {"percentile": ["5", "5.0", "50"]}},
            "random; elvis + uniform; elvis + pu, percentile=5.0; elvis + pu, percentile=50.0",
        ),
        (
            {"models": "elvis+pu", "vary": {"loss.prior": ["0.1", "0.2"], "loss": ["bce", "nnpu"]}},
            "elvis + pu + bce; elvis + pu + nnpu, loss.prior=0.1; "
            "elvis + pu + nnpu, loss.prior=0.2",
        ),
        ({"vary": {"model": ["brie", "centroid"], "sampler": ["pu"]}}, "brie + pu; centroid"),
        ({"models": "brie+pu", "loss": "nnpu", "baseline": "brie+pu"}, "brie + pu + nnpu"),
        (
            {"models": "B=brie+pu", "vary": {"loss": [Hinge(margin=2), "bce"]}},
            f"B + {__name__}:Hinge, loss.margin=2.0; B + bce",
        ),
        (
            {"models": ["elvis+uniform,lr=0.01", "P=elvis+pu,lr=1e-3,percentile=20"]},
            "elvis + uniform, lr=0.01; P",
        ),
        ({"models": "elvis,percentile=20"}, "elvis + uniform; elvis + pu, percentile=20.0"),
        (
            {"models": ["elvis+pu,lr=1", "brie+pu"], "vary": ["lr=2,3"], "baseline": "elvis+pu"},
            "elvis + pu, lr=1.0; brie + pu, lr=2.0; brie + pu, lr=3.0",
        ),
        (
            {"models": [{"model": "elvis", "sampler": "pu", "max-epochs": 3}]},
            "elvis + pu, max_epochs=3",
        ),
        ({"models": "brie+pu", "baseline": "centroid"}, "brie + pu; centroid"),
        (
            {"models": "B=brie+pu", "vary": {"lr": [0.1, 1]}, "baseline": "brie+pu,lr=1"},
            "B, lr=0.1; B, lr=1.0",
        ),
    ],
)
def test_methods(asked, expected):
    assert "; ".join(map(str, methods(**asked)[0])) == expected


def test_a_plug_ins_setting_goes_only_to_those_that_have_it():
    settings = {"loss.prior": 0.3}
    chosen = methods(["elvis+uniform", "elvis+uniform+nnpu"], **settings)[0]
    assert [asked_for(m, Settings.of(settings)).own("loss") for m in chosen] == [{}, {"prior": 0.3}]


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"vary": {"seed": [1, 2]}}, "--seeds"),
        ({"vary": {"split_seed": [1, 2]}}, "must share"),
        ({"vary": {"rl": [1]}}, "Unknown setting"),
        ({"vary": {"lr": ["fast"]}}, "--lr fast"),
        ({"vary": {"lr": 0.1}}, "a list"),
        ({"vary": {"loss.prior": [0.1]}}, "None of the methods"),
        ({"loss.prior": 0.1}, "None of the methods"),
        ({"loss": "nnpu", "loss.prior": 5}, "loss.prior=5"),
        ({"models": ["A=elvis+pu", "A=brie+pu"]}, "Two methods"),
        ({"models": ["elvis+pu+bce+x"]}, "A method is"),
        ({"models": "elvis+uniform,percentile=20"}, "no setting percentile"),
        ({"models": "elvis+pu,rl=1"}, "Unknown setting"),
        ({"models": "elvis+pu,lr=fast"}, "--lr fast"),
        ({"models": "elvis+pu,seed=1"}, "--seeds"),
        ({"models": [{"lr": 1}]}, "names no model"),
        ({"baseline": "elvis+pi"}, "Did you mean 'elvis.pu'"),
    ],
)
def test_bad_methods_are_refused(asked, words):
    with pytest.raises(InputError, match=words):
        methods(**asked)


def test_cities_are_found_by_name_or_path(toys):
    shutil.copytree("data/barcelona", "other/town")

    def find(*sources):
        return find_cities(sources).sources

    assert list(find("other/town", TOY, "barcelona")) == ["town", "toy", "barcelona"]
    assert list(find("other", Path("data/barcelona/triads.csv"))) == ["town", "barcelona"]
    with pytest.raises(InputError, match="Two datasets"):
        find(TOY, dataset_of(random_triads(1)))
    with pytest.raises(InputError, match="'paris'"):
        find("barcelona", "paris")
    with pytest.raises(InputError, match="no dataset folder"):
        find_cities(data_dir=Path("typo"))


def trained_with(found):
    """Return each method's settings, as the study file has them."""
    (city,) = tomllib.loads(found.study())["resolved"].values()
    return city["methods"]


def figures(found):
    return found.summary.drop(columns=["train_seconds", "peak_memory_mb"])


def test_methods_with_settings_of_their_own_are_still_rivals():
    models = ["elvis+uniform,lr=0.01", "elvis+pu,lr=0.002,percentile=20"]
    found = puelvis.benchmark(TOY, models=models, lr=0.5, **UNTRACKED)
    assert [settings["lr"] for settings in trained_with(found).values()] == [0.01, 0.002]
    assert found.answer[0].startswith("PU beat non-PU in")


def test_the_rivals_of_the_published_negatives_get_their_batching():
    found = puelvis.benchmark(TOY, models="elvis", samplers=["published", "pu"], **UNTRACKED)
    assert {settings["batching"] for settings in trained_with(found).values()} == {"paper"}


def test_each_method_is_given_a_search_of_its_own(city):
    asked = {"model": "brie", "epochs": 3, "dim": 16, "min_user_photos": 1, "track": False}
    space = {"lr": [1e-7, 1e-2], "percentile": [5, 60]}
    found = puelvis.benchmark(city, tune=4, metric="auc", space=space, **asked)
    for sampler in ("uniform", "pu"):
        alone = puelvis.tune(city, sampler=sampler, metric="auc", space=space, **asked)
        settings = trained_with(found)[f"brie + {sampler}"]
        assert alone.cells[0][0].items() <= settings.items()
        assert (
            f"its own search of {len(alone.cells)} cells by validation AUC"
            in settings["settings_from"]
        )
    with pytest.raises(InputError, match=r"sampler\.typo"):
        puelvis.benchmark(city, tune=1, space={"sampler.typo": [1]}, **asked)
    with pytest.raises(InputError, match="--tune"):
        puelvis.benchmark(city, metric="auc", **asked)


def test_the_study_file_gives_the_same_figures_whatever_was_searched(store, toys, monkeypatch):
    def search(lr):
        found = puelvis.tune(data, space={"lr": [lr]}, epochs=1)
        type(store)().client.set_tag(found.run_id, "beats_chance", "true")

    data, study = Path("data/barcelona").absolute(), Path("reports/study.toml").absolute()
    search(0.03)
    first = puelvis.benchmark(
        "barcelona",
        models={"Mine": ("elvis", "uniform", Hinge(margin=2)), "P": "elvis+pu", "R": "random"},
        vary={"percentile": np.array([5.0, 50.0])},
        baseline="Mine",
        out="reports",
        **UNTRACKED | {"track": True, "seed": 3},
    )
    assert trained_with(first)["Mine"]["lr"] == 0.03

    (parent,) = store.find(kind="benchmark")
    children = store.find(**{"mlflow.parentRunId": parent.info.run_id})
    assert {run.data.tags["method"] for run in children} == set(first.summary["method"])
    assert "P, percentile=50.0 on barcelona, seed 3" in {run.info.run_name for run in children}
    assert [file.path for file in store.client.list_artifacts(parent.info.run_id)] == ["study.toml"]
    assert set(puelvis.benchmark(config=study).results["run_id"]) == set(first.results["run_id"])

    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    search(0.0001)
    again = puelvis.benchmark(config=study)
    assert not set(again.results["run_id"]) & set(first.results["run_id"])
    pd.testing.assert_frame_equal(figures(again), figures(first))
    pd.testing.assert_frame_equal(again.differences, first.differences)


def test_a_study_file_knows_its_data_and_its_split(toys):
    puelvis.benchmark("barcelona", models="brie+pu", out="r", **UNTRACKED)
    study = Path("r/study.toml")
    study.write_text(study.read_text().replace("lr = 0.001", "lr = 0.07"))

    def rate(**flags):
        return trained_with(puelvis.benchmark(config=study, track=False, **flags))["brie + pu"][
            "lr"
        ]

    assert [rate(), rate(lr=0.2), rate(split_seed=1)] == [0.07, 0.2, 0.001]
    write_dataset("data/barcelona", random_triads(9))
    (gap,) = puelvis.benchmark(config=study, track=False).gaps["barcelona"]
    assert "not the data that the study ran on" in gap


def test_the_papers_study_file_runs():
    quick = {"epochs": 1, "dim": 4, "seeds": 1, "min_user_photos": 1, "track": False}
    found = puelvis.benchmark(TOY, config=ROOT / "experiments/paper.toml", **quick)
    assert found.summary["sampler"].tolist() == ["none", "published", "uniform", "pu"]


def test_a_published_split_is_called_so():
    parts = np.random.default_rng(0).choice(3, len(TOY), p=[0.6, 0.2, 0.2])
    published = replace(TOY, origin="published", part=parts)
    found = puelvis.benchmark(published, models="centroid", min_user_photos=1, track=False)
    assert set(found.results["protocol"]) == {"published"}
    for text in (str(found), found.latex()):
        assert "Split: published." in text
        assert "split seed" not in text


def test_a_setting_that_no_method_uses_is_named(caplog):
    puelvis.benchmark(TOY, models="elvis+uniform", percentile=50, **UNTRACKED)
    assert "percentile makes no difference to any method" in caplog.text
