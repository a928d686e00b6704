"""What reading a log, `learn` and `evaluate` cost, on simulated impressions.

    python benchmarks/learning.py [--impressions 1000000] [--photos 20000] [--keep FOLDER]

The same rows are written as the server writes them, in 24 hourly files and in 2,160. Each step runs
in a process of its own, and its imports are not counted.
"""

import argparse
import multiprocessing
import resource
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import puelvis

USERS, PHOTOS_AN_ITEM, CARDS_A_PAGE = 500_000, 20, 30
HOURS = 24, 2160


def prepare(folder: Path, impressions: int, photos: int) -> None:
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((photos, 256), np.float32) * np.linspace(3, 1, 256, dtype="f4")
    table = pd.DataFrame(
        {
            "user": rng.integers(photos // 5, size=photos),
            "item": (np.arange(photos) // PHOTOS_AN_ITEM).astype(str),
            "photo": [f"photos/{n:08}.jpg" for n in range(photos)],
        }
    )
    dataset = puelvis.Dataset.from_frame(table, vectors)
    puelvis.train(dataset, model="centroid", all_data=True, track=False, out=folder / "model")

    rates = 0.05 * np.exp(0.1 * vectors[:, 0] + 0.2 * rng.normal(size=photos))
    number, photo = np.arange(impressions), rng.integers(photos, size=impressions)
    page, position = number // CARDS_A_PAGE, number % CARDS_A_PAGE + 1
    visitor = (USERS * rng.random(page[-1] + 1) ** 3).astype(int)
    times = np.datetime64("2025-06-15", "ms") + 1000 * (page * 90 * 86_400 // len(visitor))
    rows = table.loc[photo, ["item", "photo"]].assign(
        format=1,
        time=np.datetime_as_string(times, timezone="UTC"),
        impression=pd.array([f"{n:030x}" for n in number]),
        request=page.astype(str),
        user=visitor[page].astype(str),
        position=position,
        propensity=1 / PHOTOS_AN_ITEM,
        generation="0" * 16,
        uploads=False,
        options="{}",
    )
    is_clicked = rng.random(impressions) < rates[photo] * 2 / position**0.3
    requests = rows[position == 1]
    tables = {
        "impressions": rows,
        "events": rows[is_clicked][["format", "time", "impression"]].assign(event="click"),
        "requests": requests[["format", "time", "request"]].assign(
            options='{"explore":1,"seed":"' + requests["user"] + '"}'
        ),
    }
    for name, table in tables.items():
        lines = np.array(table.to_json(orient="records", lines=True).splitlines(True), object)
        for hours in HOURS:
            (files := folder / f"log-{hours}" / name).mkdir(parents=True)
            for hour, part in enumerate(np.array_split(lines, hours)):
                (files / f"{hour:04}.jsonl").write_text("".join(part))


def read(log: Path) -> None:
    from puelvis.site.feedback.log import read_log

    read_log(log)


def measure(name: str, step: Callable[[], object]) -> None:
    start = time.process_time()
    step()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    print(f"{name:20}{time.process_time() - start:7.2f} CPU seconds{peak:7.0f} MB", flush=True)


def in_process(function: Callable[..., None], *arguments: object) -> None:
    process = multiprocessing.get_context("spawn").Process(target=function, args=arguments)
    process.start()
    process.join()


if __name__ == "__mp_main__":
    puelvis.learn  # noqa: B018 (this imports it)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--impressions", type=int, default=1_000_000)
    parser.add_argument("--photos", type=int, default=20_000)
    parser.add_argument("--keep", type=Path, help="Keep the inputs here for the next run.")
    asked = parser.parse_args()
    with TemporaryDirectory() as scratch:
        if not (folder := asked.keep or Path(scratch, "inputs")).exists():
            in_process(prepare, folder, asked.impressions, asked.photos)
        model, log = shutil.copytree(folder / "model", Path(scratch, "model")), folder / "log-2160"
        steps = {f"read {n:,} files": partial(read, folder / f"log-{n}") for n in HOURS}
        steps["evaluate"] = partial(puelvis.evaluate, model, feedback=log, track=False)
        steps["learn"] = partial(puelvis.learn, model, log)
        for name, step in steps.items():
            in_process(measure, name, step)
