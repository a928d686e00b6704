"""CPU time and peak memory of every command, through the command line, Python and HTTP.

Each runs on a synthetic city and on one ten times as large, on one thread, with an untouched
working folder. `--beside CHECKOUT` runs another release in turn. The floor of a command is Python
importing what it cannot do without, and that of a request is an empty FastAPI route.
`ui` is left out, since its time is MLflow's.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any, NamedTuple
from urllib.request import urlopen

import numpy as np
import pandas as pd
import psutil
from common import machine
from serving import EMPTY_APP, send, server

from puelvis.data.synthetic import synthesise

GIJON_PHOTOS = 18_679
PICTURES_SHARE = 0.1
"""The commands that read pixels get this share of the photos, as they cost far more."""
FLOORS = {
    "floor: pandas and pyarrow": "import pandas, pyarrow.parquet",
    "floor: Lightning and MLflow": "import pytorch_lightning, mlflow",
}
# A child's peak of memory starts at its parent's, so a small process stands between.
LAUNCHER = """
import resource, subprocess, sys

subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
"""
IN_PYTHON = """
import importlib, json, pathlib, pkgutil, re, sys, time
import puelvis

for module in pkgutil.walk_packages(puelvis.__path__, "puelvis."):
    if not module.name.endswith(("__main__", "pyfunc_model")):
        importlib.import_module(module.name)
for line in sys.stdin:
    name, arguments, keywords = json.loads(line)
    pathlib.Path("/proc/self/clear_refs").write_text("5")  # Resets the peak of memory.
    start = time.process_time()
    getattr(puelvis, name)(*arguments, **keywords)
    peak = re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]
    print(time.process_time() - start, int(peak) / 1024, flush=True)
"""


class Step(NamedTuple):
    """One call of a public function."""

    label: str
    function: str
    arguments: list[Any]
    keywords: dict[str, Any]

    def words(self) -> list[str]:
        """Spell it as a command line."""
        words = [self.function.rstrip("_").replace("_", "-")]
        for argument in self.arguments:
            words += argument if isinstance(argument, list) else [argument]
        for name, value in self.keywords.items():
            flag = "--" + name.replace("_", "-")
            words += [flag] if value is True else [flag, *np.ravel(value).tolist()]
        return list(map(str, words))


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def write_inputs(folder: Path, photos: int) -> pd.DataFrame:
    """Write two cities and the tables that commands read. Returns the larger city's triads."""
    synthesise(folder / "town", "gijon", photos / GIJON_PHOTOS, seed=7)
    synthesise(folder / "shots", "gijon", PICTURES_SHARE * photos / GIJON_PHOTOS, 7, pictures=True)
    for name in ("features.npy", "features.json"):
        (folder / "shots" / name).unlink()
    table = pd.read_csv(folder / "town/triads.csv", dtype=str)
    rng = np.random.default_rng(0)
    table[["user", "item"]].to_csv(folder / "pairs.csv", index=False)
    raters = rng.integers(40, size=len(table))
    marks = table[["photo"]].assign(user=raters, rating=rng.integers(1, 8, size=len(table)))
    marks[::2].to_csv(folder / "marks.csv", index=False)
    marks[1::2].to_csv(folder / "later.csv", index=False)
    reviews = table.groupby(["user", "item"])["photo"].agg(
        lambda photos: [{"image_url_lowres": f"https://example.org/{p}.jpg"} for p in photos]
    )
    (folder / "raw").mkdir()
    reviews.rename("images").rename_axis(["userId", "restaurantId"]).reset_index().to_pickle(
        folder / "raw/reviews.pkl"
    )
    return table


def steps(folder: Path, table: pd.DataFrame) -> Iterator[Step]:
    """Yield every command in an order in which each finds what it needs in the working folder."""

    def step(label: str, *arguments: Any, **keywords: Any) -> Step:
        return Step(label, label.partition(",")[0], list(arguments), keywords)

    town, photos = str(folder / "town"), table["photo"].tolist()
    user, item = table["user"].mode()[0], table["item"].mode()[0]
    every_case = {"min_user_photos": 1, "min_candidates": 2}
    yield step("synth", "made", like="gijon", scale=len(table) / GIJON_PHOTOS)
    yield step("import_", str(folder / "raw"), "imported")
    yield step("info", town)
    yield step("negatives", town, sampler="pu", out="negatives.csv")
    yield step("train", town, out="model", register="site", **every_case)
    yield step("tune", city="town", data_dir=str(folder), trials=2, dim=64, max_epochs=2)
    yield step("benchmark", cities=[town], epochs=2, out="report", **every_case)
    runs = pd.read_csv("report/results.csv")["run_id"].unique()
    yield step("compare", runs[-1], runs[-2])
    yield step("check_samplers", town, str(folder / "marks.csv"), uploads=[2, 5])
    yield step("explain", "model", user=user, item=item)
    yield step("explain, every pair", "model", pairs=str(folder / "pairs.csv"), out="picks.csv")
    yield step("why", "model", photos[0])
    yield step("pin", "model", photos[1:2])
    yield step("remove_photo", "model", photos[2:3])
    yield step("forget_user", "model", [table["user"].iloc[-1]])
    yield step("topic", "model", photos[10:22], name="dozen")
    yield step("avoid", "model", photos[30:40], name="some", soft=True)
    yield step("update", "model", town)
    yield step("learn", "model", str(folder / "marks.csv"))
    yield step("evaluate", "model", feedback=str(folder / "later.csv"))
    yield step("promote", "models:/site/1", alias="live")
    yield step("diff", "models:/site@live", "model")
    yield step("embed, fast", "shots", encoder="fast")
    yield step("train, those photos", "shots", all_data=True, out="pictured")
    yield step("export", "pictured", out="exported", sizes=["320x180"])
    yield step("gallery", ["pictured"], out="gallery.html")
    yield step("covers", "shots", out="covers", sizes=["320x180"])


def run_process(*words: str, source: Path) -> Cost:
    command = [sys.executable, "-S", "-c", LAUNCHER, sys.executable, *words]
    done = subprocess.run(command, env=environment(source), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return Cost(*map(float, done.stdout.split()))


def environment(source: Path) -> dict[str, str]:
    inherited = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    return inherited | {"PYTHONPATH": str(source), "OMP_NUM_THREADS": "1"}


def on_the_command_line(todo: Iterator[Step], source: Path) -> Iterator[tuple[str, Cost]]:
    for label, code in FLOORS.items():
        yield label, run_process("-c", code, source=source)
    for step in todo:
        yield step.label, run_process("-m", "puelvis", *step.words(), source=source)


def in_python(todo: Iterator[Step], source: Path) -> Iterator[tuple[str, Cost]]:
    """All is imported beforehand, so this is the work alone."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    command = [sys.executable, "-c", IN_PYTHON]
    with subprocess.Popen(command, env=environment(source), text=True, **pipes) as process:
        for label, name, arguments, keywords in todo:
            if name == "tune":  # Every release takes the dataset so.
                arguments = [f"{keywords.pop('data_dir')}/{keywords.pop('city')}"]
            print(json.dumps([name, arguments, keywords]), file=process.stdin, flush=True)
            yield label, Cost(*map(float, process.stdout.readline().split()))


def over_http(source: Path) -> Iterator[tuple[str, Cost]]:
    """Time a thousand of each request, on the model of the pictured city."""
    table = pd.read_csv("shots/triads.csv", dtype=str)
    user, items = table["user"].mode()[0], np.resize(table["item"].unique(), 30).tolist()
    page = json.dumps({"user": user, "pairs": [{"item": item} for item in items]}).encode()
    requests = {
        "1,000 picks": ("GET", f"/explain?user={user}&item={items[0]}", None),
        "1,000 pages of 30": ("POST", "/explain/batch", page),
        "1,000 searches": ("GET", "/items?q=r0", None),
    }

    def cost(process: psutil.Process, port: int, request: tuple[str, str, Any]) -> Cost:
        before = sum(process.cpu_times()[:2])
        send(port, [request] * 1000)
        return Cost(sum(process.cpu_times()[:2]) - before, process.memory_info().rss / 2**20)

    with server(sys.executable, "-c", EMPTY_APP) as (process, port):
        send(port, [("GET", "/async", None)])
        yield "floor: 1,000 empty requests", cost(process, port, ("GET", "/async", None))
    serve = sys.executable, "-m", "puelvis", "serve", "pictured", "--port", 0
    with server(*serve, source=source) as (process, port):
        send(port, [("GET", "/health", None)])
        started = Cost(sum(process.cpu_times()[:2]), process.memory_info().rss / 2**20)
        yield "serve, until healthy", started
        with urlopen(f"http://127.0.0.1:{port}/explain?item={items[0]}") as answer:
            url = "/" + json.load(answer)["photos"][0]["url"].lstrip("/")
        requests["1,000 pictures"] = ("GET", url + "&w=64" if "?" in url else url + "?w=64", None)
        for label, request in requests.items():
            yield label, cost(process, port, request)


def measure(inputs: Path, table: pd.DataFrame, source: Path, door: str) -> dict[str, Cost]:
    """Run all steps of one release through one interface, in a folder of their own."""
    exported = (source / "puelvis/__init__.py").read_text()
    todo = (step for step in steps(inputs, table) if f"import {step.function} " in exported)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        shutil.copytree(inputs / "shots", "shots")
        if door == "python":
            return dict(in_python(todo, source))
        return dict(on_the_command_line(todo, source)) | dict(over_http(source))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, nargs="+", default=[4_000, 40_000])
    parser.add_argument("--beside", type=Path, help="A checkout of another release.")
    parser.add_argument("--through", nargs="+", default=["shell", "python"])
    arguments = parser.parse_args()
    sources = {"now": Path(__file__).resolve().parents[1] / "src"}
    if arguments.beside:
        sources["beside"] = arguments.beside.resolve() / "src"
    print(machine())
    for photos in arguments.photos:
        with tempfile.TemporaryDirectory() as folder:
            table = write_inputs(Path(folder), photos)
            for door in arguments.through:
                columns = {
                    name: pd.DataFrame.from_dict(
                        measure(Path(folder), table, source, door), "index", columns=["CPU s", "MB"]
                    )
                    for name, source in sources.items()
                }
                found = pd.concat(columns, axis="columns").round(2).to_string(na_rep="")
                print(f"\n{photos:,} synthetic photos, through {door}\n{found}", flush=True)


if __name__ == "__main__":
    main()
