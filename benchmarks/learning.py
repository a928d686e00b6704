"""What `puelvis learn` costs on a large log of simulated impressions.

    python benchmarks/learning.py [--impressions 10000000] [--photos 100000] [--log]

It learns from a site's Parquet export, or with --log from a folder as the server writes it.
"""

import argparse
import json
import multiprocessing
import resource
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil

import puelvis

USERS, EACH, BLOCK = 500_000, 20, 500_000


def prepare(folder: Path, impressions: int, photos: int, as_log: bool) -> None:
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((photos, 256), np.float32) * np.linspace(3, 1, 256, dtype="f4")
    names = pd.Series([f"photos/{n:08}.jpg" for n in range(photos)])
    table = pd.DataFrame({"user": rng.integers(photos // 5, size=photos), "photo": names})
    dataset = puelvis.Dataset.from_frame(table.assign(item=np.arange(photos) // EACH), vectors)
    puelvis.train(dataset, model="centroid", all_data=True, track=False, out=folder / "model")
    rates = 0.05 * np.exp(0.1 * vectors[:, 0] + 0.2 * rng.normal(size=photos))
    (parts := folder / ("log/impressions" if as_log else "log.parquet")).mkdir(parents=True)
    for start in range(0, impressions, BLOCK):
        number = np.arange(start, min(start + BLOCK, impressions))
        photo, position = rng.integers(photos, size=len(number)), number % 30 + 1
        rows = pd.DataFrame(
            {
                "time": pd.to_datetime(1_750_000_000 + number // 16, unit="s", utc=True),
                "user": pd.Series(rng.zipf(1.1, len(number)) % USERS).astype("str"),
                "photo": names.array[photo],
                "position": position,
                "propensity": 1 / EACH,
                "clicked": rng.random(len(number)) < rates[photo] * 2 / position**0.3,
            }
        )
        if as_log:
            write_as_server(rows.assign(item=(photo // EACH).astype(str)), number, parts.parent)
        else:
            rows.to_parquet(parts / f"part-{start}.parquet")


def write_as_server(rows: pd.DataFrame, number: np.ndarray, log: Path) -> None:
    ids = pd.Series(number).astype("str").str.zfill(32)
    rows["time"] = np.datetime_as_string(rows["time"].to_numpy("M8[ms]"), timezone="UTC")
    rows = rows.assign(format=1, impression=ids, generation="0" * 16, options="{}")
    rows["request"] = pd.Series(number // 30).astype("str").str.zfill(24)
    events = rows.loc[rows.pop("clicked"), ["format", "time", "impression"]].assign(event="click")
    for name, table in ("impressions", rows), ("events", events):
        (log / name).mkdir(exist_ok=True)
        path = log / name / f"2025-06-15T15-{number[0]:09}.jsonl"
        table.to_json(path, orient="records", lines=True)


def measure(folder: Path, as_log: bool) -> None:
    learn, model = puelvis.learn, puelvis.Explainer.load(folder / "model")
    before, start = psutil.Process().memory_info().rss, time.process_time()
    del model
    print(learn(folder / "model", folder / ("log" if as_log else "log.parquet")))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    spent = {"cpu_seconds": time.process_time() - start, "gb_beyond_model": (peak - before) / 1e9}
    print(json.dumps({name: round(value, 2) for name, value in spent.items()}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--impressions", type=int, default=10_000_000)
    parser.add_argument("--photos", type=int, default=100_000)
    parser.add_argument("--log", action="store_true")
    asked = parser.parse_args()
    with TemporaryDirectory() as scratch:
        sizes = asked.impressions, asked.photos
        # Each has a process of its own, so that the peak of memory is that of learning.
        for step, more in (prepare, sizes), (measure, ()):
            arguments = Path(scratch), *more, asked.log
            process = multiprocessing.get_context("spawn").Process(target=step, args=arguments)
            process.start()
            process.join()
