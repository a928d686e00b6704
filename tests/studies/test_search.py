"""`tune`: its spaces, its trials, and what it leaves in MLflow."""

import subprocess
import sys
from itertools import product
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import optuna
import pytest
from builders import dataset_of, random_triads, ranked_cases, write_dataset
from scipy.stats import kstest

import puelvis
from puelvis import InputError
from puelvis.api.studies import tune
from puelvis.core.console import Progress
from puelvis.core.settings import Settings
from puelvis.evaluation import paired
from puelvis.evaluation.ranking import BY_CHANCE
from puelvis.models.losses import loss_class
from puelvis.studies.queue import Backend, Studies, WorkQueue
from puelvis.studies.search import PAPER_GRID, PRUNERS, Pruning
from puelvis.studies.space import CellSampler, Space, cell_of, read_space
from puelvis.training import callbacks

QUICK = ("--epochs", 1, "--min-user-photos", 1)
ELVIS = Settings(model="elvis")
RANGES = {"lr": {"low": 1e-5, "high": 1e-1, "log": True}, "dim": [4, 8]}


@pytest.fixture
def barcelona():
    return write_dataset("data/barcelona", random_triads(0))


class Hinge(puelvis.Loss):
    margin: float = 1.0
    power: int = 1
    clip: tuple[int, ...] = ()

    def __call__(self, positive, negative, weights):
        if self.margin > 100:
            raise ZeroDivisionError("the margin is too wide")
        return ((self.margin - positive[:, None] + negative).relu() ** self.power * weights).mean()


def cells_for(queue, *arguments, defaults=None):
    return lambda: CellSampler(*arguments, defaults or {}).cells(queue.latest())


def explore(space, trials, by="random", studies=None, value=lambda cell: 0.5, seed=0):
    """Search a function, without training. Return the cells that this call did."""
    space, done = Space.of(space, ELVIS), []
    queue = WorkQueue("study", studies or Studies(), space)
    plan, before = cells_for(queue, space, trials, seed, by), [cell for cell, _ in queue.values()]

    def do(trial):
        done.append(cell := space.in_order(cell_of(trial)))
        return value(cell)

    queue.work(lambda: [cell for cell in plan() if cell not in before], do)
    return done


def test_the_papers_cells_come_once_each_in_the_first_releases_order():
    grid = list(product((1e-3, 5e-4, 1e-4, 5e-5, 1e-5), (64, 128, 256, 512, 1024)))
    for seed in (0, 1):
        cells = explore(PAPER_GRID, 99, seed=seed)
        order = np.random.default_rng(seed).permutation(25)
        assert [(cell["lr"], cell["dim"]) for cell in cells] == [grid[place] for place in order]


@pytest.mark.parametrize("by", ["random", "tpe"])
def test_a_resumed_search_draws_what_an_unbroken_one_does(by):
    def value(cell):
        return -abs(np.log10(cell["lr"]) + 3)

    studies = Studies()
    parts = [explore(RANGES, trials, by, studies, value) for trials in (5, 12, 14, 14)]
    assert list(map(len, parts)) == [5, 7, 2, 0]
    unbroken = explore(RANGES, 14, by, value=value)
    assert [cell for part in parts for cell in part] == unbroken
    assert len({cell["lr"] for cell in unbroken}) == 14


def test_tpe_closes_in_on_the_best_and_random_spreads_by_the_logarithm():
    def distance(cell):
        return abs(np.log10(cell["lr"]) + 2)

    exponents = np.log10([cell["lr"] for cell in explore(RANGES, 50)])
    assert kstest(exponents, "uniform", (-5, 4)).pvalue > 0.01
    late = explore(RANGES, 50, "tpe", value=lambda cell: -distance(cell))[20:]
    assert np.median([*map(distance, late)]) < 0.4  # By chance it is 1.


@pytest.mark.parametrize("by", ["random", "tpe"])
def test_a_small_space_of_ranges_is_exhausted_without_a_repeat(by):
    space = {
        "dim": {"low": 2, "high": 9, "step": 3},
        "dropout": {"low": 0, "high": 0.3, "step": 0.1},
    }
    cells = [tuple(cell.values()) for cell in explore(space, 99, by)]
    assert sorted(cells) == list(product((2, 5, 8), (0.0, 0.1, 0.2, 0.3)))
    assert {type(dim) for dim, _ in cells} == {int}


def test_a_second_worker_draws_other_cells_and_an_interrupted_one_is_done_again():
    space, studies, seen = Space.of(RANGES, ELVIS), Studies(), []

    def interrupted(trial):
        seen.append(cell_of(trial))
        other = WorkQueue("study", studies, space)
        other.work(
            cells_for(other, space, 3, 0, "random"),
            lambda t: seen.append(cell_of(t)) or 0,
            wait=False,
        )
        raise KeyboardInterrupt

    queue = WorkQueue("study", studies, space)
    with pytest.raises(KeyboardInterrupt):
        queue.work(cells_for(queue, space, 3, 0, "random"), interrupted)
    assert seen == explore(RANGES, 3)
    assert explore(RANGES, 3, studies=studies) == seen[:1]


def test_a_failed_cell_keeps_its_traceback_and_is_left_for_the_next_command(tmp_path, monkeypatch):
    (tmp_path / "p 100%").mkdir()
    monkeypatch.chdir("p 100%")
    cells, progress = [{"n": n} for n in range(4)], Progress("Cells", 4)

    def do(trial):
        cell = cell_of(trial)
        if cell["n"] == 3:
            raise InputError("bad")
        return float("nan") if cell["n"] == 2 else 1 / cell["n"]

    queue = WorkQueue("study", Backend().studies())
    assert queue.work(cells, do, progress)
    assert progress.done == 4
    assert 'else 1 / cell["n"]' in queue.error(cells[0])
    assert queue.error(cells[0]).endswith("ZeroDivisionError: division by zero")
    assert list(map(queue.error, cells[1:])) == [None, "The result is not a number.", "bad"]
    WorkQueue("study", Backend().studies()).work(cells[:1], lambda trial: 0.5)
    assert queue.values() == [(cells[1], 1), (cells[0], 0.5)]
    assert [path.name for path in tmp_path.iterdir()] == ["p 100%"]


def test_a_space_file_mixes_lists_ranges_and_a_plug_ins_settings():
    Path("space.toml").write_text("""
        [elvis]
        batch-size = {low = 64, high = 1024, log = true}
        user_pace = {low = 1, high = 30}
        dim = 8
        lr = [0.1, 1e-1, 1]
        dropout = {low = 0, high = 0.5}
        loss.margin = {low = 1, high = 2}
        "loss.power" = {low = 1, high = 2}
        "loss.clip" = [[1], [1, 2]]
    """)
    asked = Settings.of({"model": "elvis", "loss": Hinge, "dropout": 0.25})
    space = Space.of(read_space(Path("space.toml"), "elvis"), asked)
    queue = WorkQueue("study", Studies(), space)
    queue.work(cells_for(queue, space, 12, 0, "tpe"), lambda trial: trial.params["user_pace"])
    drawn = {name: [cell[name] for cell, _ in queue.values()] for name in space.axes}
    assert {name for name, values in drawn.items() if type(values[0]) is int} == {
        "batch_size",
        "dim",
        "loss.power",
    }
    assert [set(drawn[name]) for name in ("lr", "dim", "dropout")] == [{0.1, 1}, {8}, {0.25}]
    assert len(set(drawn["loss.margin"])) == len(set(drawn["user_pace"])) == 12
    assert set(map(tuple, drawn["loss.clip"])) == {(1,), (1, 2)}


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("lr = {low = 1, high = 0.1}", "low <= high"),
        ("dropout = {low = 0, high = 0.5, log = true}", "low > 0"),
        ("lr = {low = 0.1, high = 1, log = true, step = 0.1}", "no step"),
        ("lr = {low = 0.1, hihg = 1}", "Did you mean 'high'"),
        ("lr = {low = 0.1}", "must be like"),
        ("lr = {low = 0.1, high = inf}", "finite"),
        ("lr = {low = 0.1, high = 1, log = 'no'}", "must be like"),
        ("lr = {low = 0.1, high = 1, step = 0}", "above 0"),
        ("dim = {low = 2, high = 8, step = 0.5}", "whole number"),
        ("dim = {low = 2.5, high = 8}", "integer"),
        ("dropout = {low = 0, high = 1}", "less than 1"),
        ("redraw = {low = false, high = true}", "for numbers"),
        ("lr = []", "empty"),
        ("seed = [1, 2]", "cannot be searched"),
        ("learning_rate = [1]", "Unknown setting"),
        ("loss.margin = [1]", "loss.margin"),
        ("[brie]\nlr = [1]", "no table \\[elvis\\]"),
    ],
)
def test_a_bad_space_is_refused_before_any_work(line, words):
    Path("space.toml").write_text(f"[elvis]\n{line}")
    with pytest.raises(InputError, match=words):
        tune("absent", space="space.toml")
    assert not Path("mlruns").exists()


def test_from_python_the_best_settings_go_straight_to_train():
    dataset = dataset_of(random_triads(0))
    fixed = {"loss": Hinge, "epochs": 1, "dim": 4, "split_seed": 3, "min_user_photos": 1}
    found = tune(dataset, space={"loss.margin": [0.1, 2, 500]}, track=False, **fixed)
    trials = found.trials
    assert list(trials) == ["loss.margin", "validation_ndcg_at_10", "state"]
    assert trials["state"].tolist() == ["complete", "complete", "failed"]
    assert found.value == trials["validation_ndcg_at_10"].max()
    assert "the margin is too wide" in found.failures[0][1]
    assert "Best of elvis on toy: loss.margin" in repr(found)
    assert "<table" in found._repr_html_()

    used = puelvis.train(dataset, track=False, **found.best).settings
    assert (used["model"], used["split_seed"], loss_class(used["loss"])) == ("elvis", 3, Hinge)
    assert used["loss.margin"] == trials["loss.margin"][0]
    assert not any(Path().iterdir())


@pytest.mark.slow
def test_an_untracked_search_imports_no_mlflow(barcelona):
    code = (
        f"import puelvis, sys; puelvis.tune('{barcelona}', trials=1, epochs=1, track=False); "
        "assert 'mlflow' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    assert not Path("mlruns").exists()


@pytest.mark.parametrize(
    ("pruning", "plateau"),
    [
        ({"pruner": "median"}, 0),
        ({"pruner": "halving"}, 0),
        ({"pruner": "hyperband"}, 0),
        ({"pruner": "median"}, callbacks.PLATEAU_STEPS),
    ],
)
def test_pruning_fires_only_past_the_plateau(monkeypatch, pruning, plateau):
    monkeypatch.setattr(callbacks, "PLATEAU_STEPS", plateau)
    dataset, space = dataset_of(random_triads(0)), {"dim": range(2, 9)}
    trials = tune(dataset, space=space, epochs=4, batch_size=500, track=False, **pruning).trials
    assert len(trials) == 7
    assert (trials["state"] == "pruned").any() == (plateau == 0)


def test_trials_are_children_named_by_their_settings(cli, store, barcelona):
    few = cli("tune", *QUICK, "--dim", 4, "--trials", 2, "--accelerator", "cpu", "--json")
    assert "no better than chance" in few.err
    more = cli("tune", *QUICK, "--dim", 4, "--json")
    assert "5 cells, of which 2 are done" in more.err
    assert "Trials: 5/5" in more.err
    found, children = more.json, store.find(kind="trial")
    assert sorted(run.info.run_name for run in children) == sorted(
        f"lr {lr}, dim 4 (elvis+uniform)" for lr in (1e-3, 5e-4, 1e-4, 5e-5, 1e-5)
    )
    assert {run.data.tags["mlflow.parentRunId"] for run in children} == {few.json["run_id"]}
    assert found["run_id"] == few.json["run_id"]
    assert found["trials"][0] == found["best"] | {"value": found["value"]}
    assert found["value"] == max(run.data.metrics["validation_ndcg_at_10"] for run in children)
    assert not any(name.startswith("test_") for run in children for name in run.data.metrics)
    for run_id, file in {
        found["run_id"]: "heat_map.png",
        children[0].info.run_id: "weights.safetensors",
    }.items():
        assert [listed.path for listed in store.client.list_artifacts(run_id)] == [file]


@pytest.mark.parametrize("deleted", ["search", "experiment"])
def test_deleting_gives_a_fresh_start(store, barcelona, deleted):
    def search():
        return tune(barcelona, space=RANGES, trials=1, epochs=1).run_id

    first = search()
    if deleted == "search":
        store.client.delete_run(first)
    else:
        store.client.delete_experiment(store.experiment_id)
    assert first != (second := search()) == search()
    assert store.active(first) is None
    assert len(type(store)().find(**{"mlflow.parentRunId": second})) == 1
    assert [file.path for file in store.client.list_artifacts(second)] == ["trials.png"]


def test_the_help_names_one_default_model(cli):
    shown = cli("tune", "--help").out
    assert "elvis" in shown.replace("puelvis", "")
    assert "taste" not in shown


@pytest.mark.parametrize("pruner", ["halving", "hyperband"])
@pytest.mark.parametrize("plateau_ends", [0, 22])
def test_a_report_passes_one_rung_at_most(pruner, plateau_ends, monkeypatch):
    monkeypatch.setattr(callbacks, "PLATEAU_STEPS", plateau_ends)
    module = Mock(**{"scorer.reads": "id", "data.batcher.steps": 1})
    trainer = Mock(sanity_checking=False, max_epochs=30, **{"state.fn": "fit"})
    study = optuna.create_study(direction="maximize", pruner=PRUNERS[pruner](), study_name="s")
    passed = set()
    for number in range(12):  # Each trial is the best so far, so none is pruned.
        trial = study.ask()
        pruning = Pruning(trial, pruner, "ndcg_at_10")
        trainer.callback_metrics = {"val_ndcg_at_10": number}
        for epoch in range(30):
            before = len(study.trials[-1].system_attrs)
            trainer.current_epoch = epoch
            pruning.on_validation_end(trainer, module)
            may_report = epoch + 1 >= max(plateau_ends, 10)
            assert len(study.trials[-1].system_attrs) - before <= may_report
        study.tell(trial, number)
        passed.add(len(study.trials[-1].system_attrs))
    assert passed == ({2} if pruner == "halving" else {1, 2})


@pytest.mark.parametrize(
    ("space", "first"),
    [
        (None, {"lr": 1e-3, "dim": 64}),
        ({"lr": {"low": 1e-5, "high": 1e-1, "log": True}, "dim": [4]}, {"lr": 1e-3, "dim": 4}),
    ],
)
def test_the_defaults_are_tried_first(space, first):
    found = tune(dataset_of(random_triads(0)), space=space, trials=1, epochs=1, track=False)
    assert [cell for cell, _ in found.cells] == [first]


def test_the_default_cell_is_not_tried_twice():
    space = Space.of(PAPER_GRID, ELVIS)
    queue = WorkQueue("study", Studies(), space)
    queue.work(cells_for(queue, space, 25, 0, "random", defaults={"lr": 5e-4}), lambda trial: 0)
    cells = [(cell["lr"], cell["dim"]) for cell, _ in queue.values()]
    assert (cells[0][0], sorted(cells)) == (5e-4, sorted(product(*PAPER_GRID.values())))


def test_a_search_can_maximise_auc(store, barcelona):
    asked = {"space": {"dim": [4, 8]}, "epochs": 1}
    by_ndcg, by_auc = tune(barcelona, **asked), tune(barcelona, metric="auc", **asked)
    trials = store.find(**{"mlflow.parentRunId": by_auc.run_id})
    assert by_auc.value == max(run.data.metrics["validation_auc"] for run in trials)
    assert (by_auc.chance, by_auc.run_id == by_ndcg.run_id) == (0.5, False)
    assert "validation_auc" in by_auc.trials
    assert "NDCG" not in str(by_auc) + repr(by_auc)


@pytest.mark.parametrize("metric", ["auc", "ndcg_at_10"])
def test_chance_is_what_random_ranks_give(metric):
    sizes = np.arange(2, 42)
    ranks = np.random.default_rng(0).integers(sizes, size=(4000, 40))
    cases = ranked_cases(ranks.ravel(), np.tile(sizes, 4000))
    means = paired.values([cases], metric).reshape(4000, 40).mean(1)
    chance, error = BY_CHANCE[metric](sizes, np.arange(40))
    assert chance == pytest.approx(means.mean(), abs=0.003)
    assert error == pytest.approx(means.std(), rel=0.05)


def test_a_setting_that_does_nothing_is_not_searched():
    assert list(Space.of({"lr": [0.1, 1], "percentile": [10, 90]}, ELVIS).axes) == ["lr"]
    with pytest.raises(InputError, match="block_size makes no difference"):
        tune(
            dataset_of(random_triads(0)),
            space={"block_size": [4, 8]},
            batching="paper",
            track=False,
        )
