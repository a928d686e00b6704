"""Prints the tables of docs/pu.md from the folders that pu_ratings.py and pu_study.py wrote.

Usage: pu_tables.py OUT...
"""

import json
import sys
from pathlib import Path

import pandas as pd

from puelvis.evaluation import paired
from puelvis.evaluation.paired import Estimate, Side
from puelvis.io.output import Table
from puelvis.report.summaries import interval, number

Runs = dict[str, tuple[list[pd.DataFrame], dict]]
"""Each method's tables, and its first run's record."""


def runs_of(dataset: Path) -> Runs:
    paths = {arm.name: sorted(arm.glob("*.parquet")) for arm in sorted(dataset.iterdir())}
    count = min(map(len, paths.values()))
    return {
        method: (
            [pd.read_parquet(path) for path in own[:count]],
            json.loads(own[0].with_suffix(".json").read_text()),
        )
        for method, own in paths.items()
    }


def chosen(record: dict) -> str:
    return f"{record['lr']:g}, {record['dim']}, {record['epochs']}"


def over_people(parts: list[pd.Series]) -> Estimate:
    """The parts, each with its own photos and seed, stand where seeds usually do."""
    values = pd.concat(parts, axis="columns").dropna()
    return paired.estimates([values.to_numpy().T], pd.DataFrame({"user": values.index}))[0]


def ratings(runs: Runs) -> Table:
    rows = []
    for method, (parts, record) in runs.items():
        pairs = zip(parts, runs["uniform"][0], strict=True)
        mean = over_people([part["agreement"] for part in parts]).mean
        gain = over_people([own["agreement"] - plain["agreement"] for own, plain in pairs])
        personal = over_people([part["agreement"] - part["wrong_person"] for part in parts])
        gains = [interval(estimate, "+.3f") for estimate in (gain, personal)]
        rows.append([method, chosen(record), number(mean), *gains])
    return Table(["negatives", "rate, dim, epochs", "agreement", "gain", "personal part"], rows, 2)


def authorship(runs: Runs) -> Table:
    sides = {
        method: Side([cases[cases["counted"]] for cases in seeds])
        for method, (seeds, _) in runs.items()
    }
    rows = []
    for method, (_, record) in runs.items():
        rows.append([method, chosen(record), f"{record['rejected']:.0%}"])
        for measure in paired.JUDGED:
            gain = paired.difference(sides[method], sides["uniform"], measure)
            rows[-1] += [number(sides[method].values(measure).mean()), interval(gain, "+.3f")]
    header = ["negatives", "rate, dim, epochs", "refused", "AUC", "gain", "NDCG@10", "gain"]
    return Table(header, rows, 2)


if __name__ == "__main__":
    for dataset in (path for out in sys.argv[1:] for path in sorted(Path(out).iterdir())):
        table = ratings if any(dataset.glob("*/part-*")) else authorship
        print(f"{dataset.name}\n\n{table(runs_of(dataset)).markdown()}")
