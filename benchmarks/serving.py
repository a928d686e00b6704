"""The server's cost on a synthetic London, with an untrained default model.

Training would change the weights, and not the work of a request. The photos get random sizes,
subjects and appeal, and a dozen of them make a topic, so that no stage is idle.
  cpu    the server's CPU time for a pick, a page and a picture, against an empty FastAPI route;
         and while it is idle
  start  CPU time and memory until it is healthy; with --beside, also of another release
  load   pages a second, p50, p99 and memory under wrk; with --beside, also of another release
  pairs  pairs a second of `explain_many` and `explain --pairs`
"""

import http.client
import json
import os
import shutil
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import pandas as pd
import psutil
from common import city, machine, parser
from PIL import Image

PUELVIS = [sys.executable, "-m", "puelvis"]
PAGE, HISTORY, ROUNDS, PAIRS, TOPICS, IDLE_SECONDS = 30, 20, 5, 100_000, 200, 10
Request = tuple[str, str, bytes | None]

EMPTY_APP = """
import uvicorn
from fastapi import FastAPI
from puelvis.core.network import listen

app = FastAPI()

@app.get("/async")
async def on_the_loop():
    return {}

listener = listen("127.0.0.1", 0)
print(f"http://127.0.0.1:{listener.getsockname()[1]}/", flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
"""

WRK_SCRIPT = """
local pages, turn = {}, 0
function init(arguments)
  for body in io.lines(arguments[1]) do
    pages[#pages + 1] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body)
  end
end
function request()
  turn = turn % #pages + 1
  return pages[turn]
end
function done(summary, latency)
  local errors = summary.errors
  print(string.format("%.0f %.1f %.1f %d", summary.requests / summary.duration * 1e6,
    latency:percentile(50) / 1000, latency:percentile(99) / 1000,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
"""


def environment(source: Path | None) -> dict[str, str]:
    return os.environ | ({"PYTHONPATH": str(source)} if source else {})


@contextmanager
def server(*command: object, source: Path | None = None) -> Iterator[tuple[psutil.Popen, int]]:
    """Yield the process and its port."""
    words, output = list(map(str, command)), subprocess.PIPE
    with psutil.Popen(words, stdout=output, text=True, env=environment(source)) as process:
        try:
            yield process, int(process.stdout.readline().rpartition(":")[2].strip("/\n"))
        finally:
            process.terminate()


def send(port: int, requests: list[Request]) -> None:
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        for request in requests:
            connection.request(*request, {"Content-Type": "application/json"})
            response = connection.getresponse()
            body = response.read()
            assert response.status == 200, body


def users_by_draw(catalogue: pd.DataFrame) -> dict[str, pd.Series]:
    authors = catalogue["author"]
    return {"uniformly": authors.drop_duplicates(), "by their photos": authors}


def pages(users: pd.Series, items: pd.Series, count: int, seed: int = 0) -> list[bytes]:
    rng = np.random.default_rng(seed)
    cards = items.iloc[rng.integers(len(items), size=count * PAGE)].to_numpy().reshape(count, -1)
    return [
        json.dumps({"pairs": [{"user": user, "item": item} for item in page]}).encode()
        for user, page in zip(users.iloc[rng.integers(len(users), size=count)], cards, strict=True)
    ]


def with_options(page: bytes, items: pd.Series, rng: np.random.Generator) -> bytes:
    history = items.iloc[rng.integers(len(items), size=HISTORY)].tolist()
    options = {"history": history, "query": "dozen", "aspect": "16:9"}
    return json.dumps(json.loads(page) | options).encode()


def with_many_topics(model: Path, catalogue: pd.DataFrame) -> Path:
    from puelvis import topic

    if not (folder := model.with_name(f"{model.name}-topics")).exists():
        shutil.rmtree(unfinished := folder.with_name("unfinished"), ignore_errors=True)
        shutil.copytree(model, unfinished)
        for number in range(TOPICS - 1):
            topic(unfinished, catalogue["photo"].sample(12, random_state=number), name=f"t{number}")
        unfinished.rename(folder)
    return folder


def one_picture(folder: Path, photo: str) -> Request:
    """Give a photo a file, of coarse noise, and return the request for its card."""
    (folder / photo).parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(0).integers(256, size=(90, 120, 3), dtype=np.uint8)
    Image.fromarray(noise).resize((1200, 900)).save(folder / photo, "JPEG")
    return "GET", f"/photos/{photo}?w=400&h=300", None


def cpu(model: Path, catalogue: pd.DataFrame) -> None:
    sizes = catalogue["item"].value_counts()
    sizes = sizes[sizes.between(80, 125)]
    items, rng, log = sizes.index.to_series(), np.random.default_rng(0), model.with_name("log")
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, log)
        empty = stack.enter_context(server(sys.executable, "-c", EMPTY_APP))
        picture = one_picture(photos := model.with_name("photos"), catalogue["photo"].iloc[0])
        serve = [*PUELVIS, "serve", "--port", 0, "--photos", photos]
        ours = stack.enter_context(server(*serve, model))
        logging = stack.enter_context(server(*serve, model, "--log", log))
        topics = stack.enter_context(server(*serve, with_many_topics(model, catalogue)))
        seconds: dict[tuple[str, str], list[float]] = {}
        for seed in range(ROUNDS + 1):  # In turns, so that all meet the same noise.
            work = {("empty", ""): (empty, [("GET", "/async", None)] * 2000)}
            for how, users in users_by_draw(catalogue).items():
                bodies = pages(users, items, 600, seed)
                pairs = [urlencode(json.loads(body)["pairs"][0]) for body in bodies]
                plain = [("POST", "/explain/batch", body) for body in bodies[:150]]
                rich = [(*to, with_options(body, catalogue["item"], rng)) for *to, body in plain]
                work["one pick", how] = ours, [("GET", f"/explain?{pair}", None) for pair in pairs]
                work["page", how] = ours, plain
                work[f"page, with {TOPICS} topics", how] = topics, plain
                work["page, logged", how] = logging, plain
                work["page with a history, a topic and a shape", how] = ours, rich
            work["a picture, again", "uniformly"] = ours, [picture] * 2000
            for name, ((process, port), requests) in work.items():
                before = sum(process.cpu_times()[:2])
                send(port, requests)
                if port == logging[1]:
                    time.sleep(0.6)  # Until its last rows are written.
                spent = sum(process.cpu_times()[:2]) - before
                seconds.setdefault(name, []).append(spent / len(requests))
        before = sum(topics[0].cpu_times()[:2])
        time.sleep(IDLE_SECONDS)
        idle = (sum(topics[0].cpu_times()[:2]) - before) / IDLE_SECONDS
    means = {name: np.mean(rounds[1:]) for name, rounds in seconds.items()}  # The first warms up.
    empty_seconds = means.pop(("empty", ""))
    print(f"Items of {sizes.mean():.0f} photos on average, k = 3, pages of {PAGE}.")
    print(f"An empty `async def` route takes {1000 * empty_seconds:.2f} ms.")
    print(f"Idle, with {TOPICS} topics, the server takes {idle:.1%} of a core.\n")
    print(
        "| request | users drawn | CPU ms | empty requests | plain pages |\n|---|---|--:|--:|--:|"
    )
    for (name, how), mean in means.items():
        ratios = f"{mean / empty_seconds:.1f} | {mean / means['page', how]:.2f}"
        print(f"| {name} | {how} | {1000 * mean:.2f} | {ratios} |")


def start(model: Path, catalogue: pd.DataFrame, beside: tuple[Path, Path] | None) -> None:
    print("| code | CPU seconds until healthy | memory, MB |\n|---|--:|--:|")
    folder, other = beside or (model, None)
    for source in dict.fromkeys([None, other]):
        with server(*PUELVIS, "serve", folder, "--port", 0, source=source) as (process, port):
            send(port, [("GET", "/health", None)])
            figures = f"{sum(process.cpu_times()[:2]):.1f} | {process.memory_info().rss / 1e6:.0f}"
            print(f"| {'beside' if source else 'this'} | {figures} |")


def load(
    model: Path, catalogue: pd.DataFrame, beside: tuple[Path, Path] | None, seconds: int
) -> None:
    # Drawing photos draws items by popularity, and users by activity: the costly end of both.
    bodies = pages(catalogue["author"], catalogue["item"], 5000)
    (listed := model.with_name("pages.jsonl")).write_bytes(b"\n".join(bodies))
    (script := model.with_name("pages.lua")).write_text(WRK_SCRIPT)
    size = catalogue.groupby("item")["item"].transform("size").mean()
    print(f"Items of {size:.0f} photos on average, at 16 connections for {seconds} s.\n")
    print("| code | workers | pages a second | p50 ms | p99 ms | p99 / p50 | errors | PSS, GB |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    runs = [(model, None, 1), (model, None, 2)] + ([(*beside, 1)] if beside else [])
    for folder, source, workers in runs:
        command = [*PUELVIS, "serve", folder, "--port", 0, "--workers", workers]
        with server(*command, source=source) as (process, port):
            send(port, [("POST", "/explain/batch", bodies[0])])
            family = [process, *process.children()]
            while any(member.cpu_percent(0.5) > 20 for member in family):  # Still loading.
                pass
            url = f"http://127.0.0.1:{port}/explain/batch"
            # wrk leaves an answer that outlasts its timeout out of the percentiles.
            wrk = ["-c16", "--threads=1", f"--timeout={seconds}", "-s", script, url, "--", listed]
            subprocess.check_output(["wrk", "-d3", *wrk])  # To warm up.
            output = subprocess.check_output(["wrk", f"-d{seconds}", *wrk], text=True)
            rate, median, tail, errors = output.splitlines()[-1].split()
            memory = sum(member.memory_full_info().pss for member in family) / 1e9
            figures = f"{rate} | {median} | {tail} | {float(tail) / float(median):.1f} | {errors}"
            print(f"| {'beside' if source else 'this'} | {workers} | {figures} | {memory:.2f} |")


def pairs(model: Path, catalogue: pd.DataFrame) -> None:
    from puelvis import Explainer

    explainer = Explainer.load(model)
    items = catalogue["item"].sample(PAIRS, replace=True, random_state=1).to_numpy()
    print("| users drawn | `explain_many` | `explain --pairs`, start to end |\n|---|--:|--:|")
    for how, pool in users_by_draw(catalogue).items():
        users = pool.sample(PAIRS, replace=True, random_state=0).to_numpy()
        asked = pd.DataFrame({"user": users, "item": items})
        asked.to_csv(table := model.with_name("pairs.csv"), index=False)
        start = time.perf_counter()
        explainer.explain_many(asked)
        middle = time.perf_counter()
        explain = ["explain", model, "--pairs", table, "--out", table.with_name("picks.csv")]
        subprocess.run([*PUELVIS, *explain], check=True, stdout=sys.stderr)
        end = time.perf_counter()
        print(f"| {how} | {PAIRS / (middle - start):,.0f} | {PAIRS / (end - middle):,.0f} |")


def untrained(arguments: Namespace) -> Path:
    """With --beside that release saves it, so that both serve the same weights."""
    name = f"london-{arguments.scale:g}-{'beside' if arguments.beside else 'model'}"
    model, source = arguments.scratch.resolve() / name, arguments.beside
    if not model.exists():
        train = ["train", city(arguments, "london"), "--epochs", "0", "--all-data", "--no-track"]
        command = [*PUELVIS, *train, "--out", model]
        subprocess.run(command, check=True, stdout=sys.stderr, env=environment(source))
    return model


def measured(arguments: Namespace) -> Path:
    """Return the model with today's stages and a topic, as if `embed` had measured its photos."""
    from puelvis import Explainer, topic
    from puelvis.site.picks.pipeline import default_stages, precompute

    folder = arguments.scratch.resolve() / f"london-{arguments.scale:g}-measured"
    if not folder.exists():
        model, rng = Explainer.load(untrained(arguments)).model, np.random.default_rng(0)
        count = len(model.catalogue)
        attributes = {name: rng.choice([900, 1200], count) for name in ("width", "height")}
        attributes |= {name: rng.random(count) for name in ("subject_x", "subject_y")}
        attributes |= {"appeal": rng.normal(size=count), "person": rng.beta(0.2, 2, count)}
        catalogue = model.catalogue.assign(**attributes).astype(model.catalogue.dtypes.to_dict())
        model = replace(model, catalogue=catalogue, stages=default_stages())
        Explainer(precompute(model)).save(folder)
        topic(folder, catalogue["photo"].iloc[:12], name="dozen")
    return folder


def main() -> None:
    from puelvis.site.model import storage

    flags, names = parser(__doc__), ["cpu", "start", "load", "pairs"]
    flags.add_argument("--only", choices=names, nargs="*", default=names)
    flags.add_argument("--beside", type=Path, help="The folder src of another release.")
    flags.add_argument("--seconds", type=int, default=20, help="Of each load.")
    arguments = flags.parse_args()
    model, source = measured(arguments), arguments.beside
    beside = source and (untrained(arguments), source)
    parts = {
        "cpu": cpu,
        "start": partial(start, beside=beside),
        "load": partial(load, beside=beside, seconds=arguments.seconds),
        "pairs": pairs,
    }
    catalogue = storage.load(model).catalogue
    print(f"{machine()}; synthetic London, {len(catalogue):,} photos")
    for name in arguments.only:
        print()
        parts[name](model, catalogue)


if __name__ == "__main__":
    main()
