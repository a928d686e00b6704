"""Pairs a second of `explain`, and the server's latency, with the default model on London."""

import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import urllib3
from common import city, machine, parser

from puelvis import Explainer
from puelvis.explainer import saved

PUELVIS = [sys.executable, "-m", "puelvis"]
PAIRS, REQUESTS, CLIENTS = 100_000, 3200, 32


def latencies(url: str, pairs: pd.DataFrame) -> list[float]:
    """Return one client's seconds per request; NaN for an error."""
    found = []
    with urllib3.PoolManager(retries=False, timeout=30) as pool:
        for pair in pairs.to_dict("records"):
            start = time.perf_counter()
            try:
                is_good = pool.request("GET", f"{url}explain", fields=pair).status == 200
            except urllib3.exceptions.HTTPError:
                is_good = False
            found.append(time.perf_counter() - start if is_good else np.nan)
    return found


def main() -> None:
    arguments = parser(__doc__).parse_args()
    london = city(arguments, "london")
    model = london.with_name(f"{london.name}-model")
    if not model.exists():  # Training changes the weights, and not the work per request.
        train = [*PUELVIS, "train", london, "--epochs", "0", "--all-data", "--out", model]
        subprocess.run(train, cwd=london.parent, check=True, stdout=sys.stderr)

    print(f"{machine()}; synthetic London\n")
    stored = saved.load(model)
    explainer, authors = Explainer(stored), stored.catalogue["author"]
    # Drawing photos draws items by popularity, and users by activity: the costly end of both.
    items = stored.catalogue["item"].sample(PAIRS, replace=True, random_state=1).to_numpy()
    for how, pool in {"uniformly": authors.drop_duplicates(), "by activity": authors}.items():
        users = pool.sample(PAIRS, replace=True, random_state=0).to_numpy()
        pairs = pd.DataFrame({"user": users, "item": items})
        pairs.to_csv(table := london.with_name("pairs.csv"), index=False)
        start = time.perf_counter()
        explainer.explain_many(pairs)
        middle = time.perf_counter()
        explain = ["explain", model, "--pairs", table, "--out", table.with_name("picks.csv")]
        subprocess.run([*PUELVIS, *explain], check=True, stdout=sys.stderr)
        print(
            f"users drawn {how}: explain_many {PAIRS / (middle - start):,.0f} pairs a second; "
            f"explain --pairs, start to end, {PAIRS / (time.perf_counter() - middle):,.0f}"
        )

    with subprocess.Popen(
        [*PUELVIS, "serve", model, "--port", "0"], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            url = re.findall(r"http://\S+", server.stdout.readline())[0]
            latencies(url, pairs[-20:])
            for clients in (1, CLIENTS):
                start = time.perf_counter()
                with ThreadPoolExecutor(clients) as threads:
                    shares = [pairs[n:REQUESTS:clients] for n in range(clients)]
                    times = 1000 * np.concatenate(
                        list(threads.map(latencies, [url] * clients, shares))
                    )
                print(
                    f"serve, {clients} at once: p50 {np.nanpercentile(times, 50):.1f} ms, "
                    f"p99 {np.nanpercentile(times, 99):.1f} ms, {np.isnan(times).sum()} errors, "
                    f"{REQUESTS / (time.perf_counter() - start):.0f} requests a second"
                )
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
