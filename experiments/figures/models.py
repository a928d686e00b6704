"""The figures on models in docs/results.md. Finished runs are kept in --out, so it can go on.

FOLDER holds omniglot, landmarks and snacks (with resnet18.a1_in1k features), and snacks' JPEGs
embedded again: snacks-fast by the default encoder, and snacks-fine by the accurate one.
"""

import argparse
import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import pandas as pd
from tabulate import tabulate

from puelvis.compat.runs_0_1 import DEFAULTS
from puelvis.core.arrays import FloatArray
from puelvis.core.settings import Protocol, Settings
from puelvis.data.dataset import Dataset
from puelvis.data.split import make_split
from puelvis.evaluation import paired
from puelvis.models.taste import Taste
from puelvis.training.job import Job
from puelvis.training.resolve import class_values
from puelvis.training.run import data_for, fit, run, test

REAL_SETS = ("snacks-fast", "landmarks", "omniglot")
TASTE = {"model": "taste"}
FIRST_TASTE = TASTE | class_values({"model": Taste}) | DEFAULTS["taste"]
BRIE = {"model": "brie", "batch_size": 320, "max_epochs": 24}
BRIE_START = {"dropout": 0.25, "user_pace": 10.0, "lr": 1e-3, "dim": 256}
BRIE_LADDERS = {
    "lr": (1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2),
    "dropout": (0.0, 0.1, 0.25, 0.5, 0.75, 0.9),
    "user_pace": (0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0),
    "dim": (32, 64, 128, 256, 512, 1024),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("parts", nargs="*", help="search, encoders, rivals, cold. By default, all.")
parser.add_argument("--sets", nargs="+", default=REAL_SETS)
parser.add_argument("--search", nargs="+", default=BRIE_LADDERS, help="BRIE's settings to tune.")
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--out", type=Path, default=Path("reports/models"))
arguments = parser.parse_args()


@cache
def dataset(name: str) -> Dataset:
    return Dataset.load(arguments.folder / name)


def job(name: str, settings: dict, **protocol: object) -> Job:
    rules = Protocol.of({"min_user_photos": 1, **protocol})
    return Job(dataset(name), make_split(dataset(name), rules), Settings.of(settings), rules)


def validated(name: str, settings: dict, **protocol: object) -> dict[str, float]:
    """Return seed 0's best epoch, and its validation metrics."""
    trial = replace(job(name, settings, **protocol), goal="trial")
    path = arguments.out / f"{trial.key}.json"
    if not path.exists():
        result = run(trial)
        path.write_text(json.dumps(result.validation | {"epochs": result.epochs}))
        print(name, settings, protocol, path.read_text(), flush=True)
    return json.loads(path.read_text())


def tested(name: str, settings: dict, seeds: int, **protocol: object) -> list[pd.DataFrame]:
    """Refit each seed for that many epochs, and return its counted test cases."""
    is_trained, runs = job(name, settings, **protocol).is_trained, []
    epochs = int(validated(name, settings, **protocol)["epochs"]) if is_trained else 0
    for seed in range(seeds if epochs else 1):
        asked = job(name, settings | {"seed": seed}, **protocol)
        path = arguments.out / f"{asked.key}.parquet"
        if not path.exists():
            module, _ = fit(asked.settings, data_for(asked, "refit"), epochs)
            test(module, asked.hardware)
            module.test_cases.to_parquet(path)
        runs.append(pd.read_parquet(path).query("counted").reset_index(drop=True))
    return runs


def tuned_brie(name: str) -> dict:
    """Climb each setting's ladder in turn, until the values on both sides are worse."""

    def merit(cell: dict) -> float:
        found = validated(name, BRIE | cell)
        return found["auc"] + found["ndcg_at_10"]

    best = BRIE_START
    for setting in arguments.search:
        before, ladder = None, BRIE_LADDERS[setting]
        while best != before:
            before, place = best, ladder.index(best[setting])
            around = [best | {setting: value} for value in ladder[max(place - 1, 0) : place + 2]]
            best = max(around, key=merit)
    return BRIE | best


def show(rows: dict[str, list[pd.DataFrame]], against: str | None = None) -> None:
    """Print means with their intervals, and each row's paired difference from one of them."""
    table = []
    for label, runs in rows.items():
        cells = [label, len(runs[0])]
        for measure in paired.JUDGED:
            values = paired.values(runs, measure)
            cells.append(_interval(values, runs[0], measure, ".3f"))
            if against:
                other = paired.values(rows[against], measure)
                gain = f" ({values.mean() / other.mean() - 1:+.1%})"
                difference = _interval(values - other, runs[0], measure, "+.3f") + gain
                cells.append("" if label == against else difference)
        wrong = (f"{paired.values(runs, name, 'wrong_').mean():.3f}" for name in paired.JUDGED)
        table.append([*cells, " / ".join(wrong)])
    headers = ["AUC", "difference", "NDCG@10", "difference"] if against else ["AUC", "NDCG@10"]
    print(tabulate(table, ["", "cases", *headers, "wrong user"], "github"), end="\n\n", flush=True)


def _interval(values: FloatArray, cases: pd.DataFrame, measure: str, form: str) -> str:
    (found,) = paired.estimates([values], cases, measure=measure)
    return f"{found.mean:{form}} [{found.low:{form}}, {found.high:{form}}]"


def search() -> None:
    for name in arguments.sets:
        print(name, tuned_brie(name))


def encoders() -> None:
    rows = {"first release": tested("snacks", FIRST_TASTE, arguments.seeds)}
    for name in ("snacks-fast", "snacks-fine"):
        rows[name] = tested(name, TASTE, arguments.seeds)
    show(rows, against="first release")


def rivals() -> None:
    for name in arguments.sets:
        methods = {"centroid": {"model": "centroid"}, "brie": tuned_brie(name), "taste": TASTE}
        rows = {label: tested(name, each, arguments.seeds) for label, each in methods.items()}
        print(name)
        show(rows, against="brie")


def cold() -> None:
    """What is given changes no training photo, so one fit serves all three rows."""
    protocol = {"scenario": "cold-user", "cold_share": 0.5}
    for name in arguments.sets:
        jobs = {n: job(name, TASTE, given_photos=n, **protocol) for n in (0, 1, 3)}
        epochs = int(validated(name, TASTE, given_photos=3, **protocol)["epochs"])
        module, _ = fit(jobs[3].settings, data_for(jobs[3], "refit"), epochs)
        rows = {"random": tested(name, {"model": "random"}, 1, **protocol)}
        for given, asked in jobs.items():
            module.build(data_for(asked, "refit"))
            test(module, asked.hardware)
            rows[f"{given} photos"] = [module.test_cases.query("counted")]
        print(name)
        show(rows)


PARTS = {part.__name__: part for part in (search, encoders, rivals, cold)}
arguments.out.mkdir(parents=True, exist_ok=True)
for part in arguments.parts or PARTS:
    PARTS[part]()
