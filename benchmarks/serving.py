"""The server's cost on a synthetic London, with an untrained default model.

Training would change the weights, and not the work of a request.
  cpu    the server's CPU time for a pick and for a page, against an empty FastAPI route
  load   pages a second, p99 and memory under wrk, with one and two workers
  pairs  pairs a second of `explain_many` and `explain --pairs`
"""

import http.client
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import pandas as pd
import psutil
from common import city, machine, parser

PUELVIS = [sys.executable, "-m", "puelvis"]
PAGE, ROUNDS, PAIRS, LOAD_SECONDS = 30, 5, 100_000, 20
Request = tuple[str, str, bytes | None]

EMPTY_APP = """
import uvicorn
from fastapi import FastAPI
from puelvis.core.network import listen

app = FastAPI()

@app.get("/async")
async def on_the_loop():
    return {}

@app.get("/sync")
def in_a_thread():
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


@contextmanager
def server(*command: object) -> Iterator[tuple[psutil.Popen, int]]:
    """Yield the process and its port."""
    with psutil.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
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


def cpu(model: Path, catalogue: pd.DataFrame) -> None:
    sizes = catalogue["item"].value_counts()
    sizes = sizes[sizes.between(80, 125)]
    items = sizes.index.to_series()
    with ExitStack() as stack:
        empty = stack.enter_context(server(sys.executable, "-c", EMPTY_APP))
        ours = stack.enter_context(server(*PUELVIS, "serve", model, "--port", 0))
        seconds: dict[str, list[float]] = {}
        for seed in range(ROUNDS + 1):  # In turns, so that all meet the same noise.
            work = {
                "empty, `async def`": (empty, [("GET", "/async", None)] * 2000),
                "empty, `def`": (empty, [("GET", "/sync", None)] * 1000),
            }
            for how, users in users_by_draw(catalogue).items():
                bodies = pages(users, items, 600, seed)
                pairs = [urlencode(json.loads(body)["pairs"][0]) for body in bodies]
                picks = [("GET", f"/explain?{pair}", None) for pair in pairs]
                batches = [("POST", "/explain/batch", body) for body in bodies[:150]]
                work[f"one pick, users drawn {how}"] = ours, picks
                work[f"page of {PAGE}, users drawn {how}"] = ours, batches
            for name, ((process, port), requests) in work.items():
                before = sum(process.cpu_times()[:2])
                send(port, requests)
                spent = sum(process.cpu_times()[:2]) - before
                seconds.setdefault(name, []).append(spent / len(requests))
    means = {name: np.mean(rounds[1:]) for name, rounds in seconds.items()}  # The first warms up.
    print(f"Items of {sizes.mean():.0f} photos on average, k = 3.\n")
    print("| request | CPU ms | times `async def` | times `def` |\n|---|--:|--:|--:|")
    for name, mean in means.items():
        ratios = (f"{mean / means[f'empty, `{kind}`']:.1f}" for kind in ("async def", "def"))
        print("|", " | ".join([name, f"{1000 * mean:.2f}", *ratios]), "|")


def load(model: Path, catalogue: pd.DataFrame) -> None:
    # Drawing photos draws items by popularity, and users by activity: the costly end of both.
    bodies = pages(catalogue["author"], catalogue["item"], 5000)
    (listed := model.with_name("pages.jsonl")).write_bytes(b"\n".join(bodies))
    (script := model.with_name("pages.lua")).write_text(WRK_SCRIPT)
    size = catalogue.groupby("item")["item"].transform("size").mean()
    print(f"Items of {size:.0f} photos on average, for {LOAD_SECONDS} s.\n")
    print("| workers | connections | pages a second | p50 ms | p99 ms | errors | PSS, GB |")
    print("|--:|--:|--:|--:|--:|--:|--:|")
    for workers in (1, 2):
        with server(*PUELVIS, "serve", model, "--port", 0, "--workers", workers) as (process, port):
            send(port, [("POST", "/explain/batch", bodies[0])])
            family = [process, *process.children()]
            while any(member.cpu_percent(0.5) > 20 for member in family):  # Still loading.
                pass
            url = f"http://127.0.0.1:{port}/explain/batch"
            # wrk leaves an answer that outlasts its timeout out of the percentiles.
            wrk = ["--threads=1", f"--timeout={LOAD_SECONDS}", "-s", script, url, "--", listed]
            subprocess.check_output(["wrk", "-c16", "-d3", *wrk])  # To warm up.
            for connections in (4, 16):
                command = ["wrk", f"-c{connections}", f"-d{LOAD_SECONDS}", *wrk]
                figures = subprocess.check_output(command, text=True).splitlines()[-1].split()
                memory = sum(member.memory_full_info().pss for member in family) / 1e9
                row = [str(workers), str(connections), *figures, f"{memory:.2f}"]
                print("|", " | ".join(row), "|")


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


def main() -> None:
    from puelvis.saved import storage

    parts = {part.__name__: part for part in (cpu, load, pairs)}
    flags = parser(__doc__)
    flags.add_argument("--only", choices=parts, nargs="*", default=parts)
    arguments = flags.parse_args()
    model = arguments.scratch.resolve() / f"london-{arguments.scale:g}-model"
    if not model.exists():
        london = city(arguments, "london")
        train = ["train", london, "--epochs", "0", "--all-data", "--no-track", "--out", model]
        subprocess.run([*PUELVIS, *train], check=True, stdout=sys.stderr)
    catalogue = storage.load(model).catalogue
    print(f"{machine()}; synthetic London, {len(catalogue):,} photos")
    for name in arguments.only:
        print()
        parts[name](model, catalogue)


if __name__ == "__main__":
    main()
