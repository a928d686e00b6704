"""What picks and edits of a saved model cost, on random vectors and a synthetic London.

python benchmarks/picks.py record
python benchmarks/picks.py requests|takedown|giant|moved|london [--beside SRC]

`--beside` names the `src` folder of another checkout, which is then measured too.
"""

import json
import os
import resource
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir, redirect_stdout, suppress
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pandas as pd
from common import city, machine, parser

import puelvis
from puelvis.cli import main as cli

RNG = np.random.default_rng(0)


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def command(*words: object) -> float:
    with redirect_stdout(None):
        return seconds(lambda: cli.run(list(map(str, words))))


def trained(users: np.ndarray, items: np.ndarray, width: int, out: Path) -> pd.DataFrame:
    """Training changes the weights, and not the work, so there is none."""
    table = pd.DataFrame({"user": users, "item": items, "photo": range(len(users))}).astype("str")
    dataset = puelvis.Dataset.from_frame(table, RNG.random((len(table), width), np.float32))
    result = puelvis.train(dataset, epochs=0, all_data=True, track=False)
    making = seconds(lambda: result.model)
    saving = seconds(result.explainer.save, out)
    print(
        f"{len(table):,} photos: assembled in {making:.1f} s, indexed and saved in {saving:.1f} s"
    )
    return table


def requests(out: Path) -> None:
    """Items of 100 photos, and users of 5."""
    table = trained(RNG.integers(6000, size=30_000), np.arange(30_000) % 300, 512, out)
    explainer = puelvis.Explainer.load(out)
    pairs = pd.DataFrame({name: RNG.choice(table[name], 30_000) for name in ("user", "item")})
    singles = pairs[:3000].to_numpy().tolist()
    pages = [
        [(user, item) for _, item in singles[n : n + 30]]
        for n, (user, _) in enumerate(singles[:300])
    ]
    for _ in range(2):  # The first round faults the mapped pages in.
        one = seconds(lambda: [explainer.explain(*pair) for pair in singles]) / len(singles)
        card = seconds(lambda: [explainer.answer(page) for page in pages]) / len(pages) / 30
    print(f"explain: {one * 1e6:.0f} us; a page of 30: {card * 1e6:.0f} us a card")
    print(
        f"explain_many: {len(pairs) / seconds(explainer.explain_many, pairs):,.0f} pairs a second"
    )


def takedown(out: Path) -> None:
    trained(RNG.integers(80_000, size=300_000), RNG.integers(6000, size=300_000), 256, out)
    print(f"load {seconds(puelvis.Explainer.load, out):.2f} s")
    print(f"remove-photo {command('remove-photo', out, 7):.2f} s")
    print(f"load again {seconds(puelvis.Explainer.load, out):.2f} s")
    print(f"forget-user {command('forget-user', out, 7):.2f} s")


def giant(out: Path) -> None:
    """A user with 20,000 photos, and an item with 50,000 by others."""
    users = np.append(np.zeros(20_000, int), 1 + RNG.integers(9000, size=50_000))
    trained(users, np.append(1 + RNG.integers(500, size=20_000), np.zeros(50_000, int)), 1024, out)
    print(f"explain {seconds(puelvis.Explainer.load(out).explain, '0', '0'):.2f} s")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB")


def moved(out: Path) -> None:
    """An `update` from another folder, with 200,000 ids that are no files."""
    table = pd.DataFrame({"user": RNG.integers(50_000, size=200_000)})
    table = table.assign(item=table.index % 1000, photo=table.index)
    for folder in (first := out.with_name("first"), other := out.with_name("other")):
        folder.mkdir()
        table.to_csv(folder / "triads.csv", index=False)
        np.save(folder / "features.npy", np.random.default_rng(0).random((len(table), 16), "f"))
    puelvis.train(first, model="centroid", all_data=True, track=False, out=out)
    print(f"update from the same folder {command('update', out, first):.1f} s")
    print(f"update from another {command('update', out, other):.1f} s")


def record(out: Path) -> None:
    """One more takedown, and a server's poll, before and after 100,000 takedowns."""
    from puelvis.site.registry.mirror import Mirror

    table = trained(RNG.integers(30_000, size=120_000), np.arange(120_000) % 1000, 32, out)
    dataset = puelvis.Dataset.from_frame(table, RNG.random((len(table), 32), np.float32))
    with chdir(out.parent):
        puelvis.train(dataset, model="centroid", all_data=True, register="site@live")
        mirror = Mirror("models:/site@live")
        for when, last in (("at first", 119_999), ("after 100,000", 119_990)):
            for kind, model in (("a folder", out), ("a registered name", "models:/site@live")):
                if when != "at first":
                    puelvis.remove_photo(model, table["photo"][:100_000])
                command("remove-photo", model, last)
                more = command("remove-photo", model, last - 1)
                print(f"{when}, one more takedown from {kind}: {more:.2f} s")
            mirror.sync()
            command("remove-photo", "models:/site@live", last - 2)
            news, none = seconds(mirror.sync), seconds(mirror.sync)
            print(f"{when}, a poll: {none:.3f} s, or with one takedown {news:.2f} s")


def london(out: Path, folder: Path) -> None:
    """An untrained `elvis` of all photos but one, which an `update` adds under a running server."""
    dataset = puelvis.Dataset.load(folder)
    new, older = (
        dataset.triads().iloc[-1],
        dataset.subset(np.arange(len(dataset)) < len(dataset) - 1),
    )
    puelvis.train(older, model="elvis", epochs=0, all_data=True, track=False, out=out)
    before = {path.name: path.stat().st_size for path in out.iterdir()}
    print(f"{len(older):,} photos, saved in {sum(before.values()) / 1e6:,.0f} MB")

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    serve = [sys.executable, "-m", "puelvis", "serve", out, "--port", str(port)]

    def picks() -> list[str]:
        url = f"http://127.0.0.1:{port}/explain?item={new['item']}&among={new['photo']}"
        with suppress(OSError), urlopen(url, timeout=60) as answer:
            return ["served", *(pick["photo"] for pick in json.load(answer)["photos"])]
        return []

    def wait_for(word: str) -> None:
        while word not in picks():
            if server.poll() is not None:
                raise SystemExit("The server has ended.")
            time.sleep(0.05)

    with subprocess.Popen(serve, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for("served")
            spent = command("update", out, folder)
            wait_for(new["photo"])
            delay = time.time() - (out / "manifest.json").stat().st_mtime
        finally:
            server.terminate()
    before["manifest.json"] = 0
    written = sum(path.stat().st_size - before.get(path.name, 0) for path in out.iterdir())
    print(f"update with one new photo: {spent:.1f} CPU s, and writes {written / 1e6:,.2f} MB")
    print(f"the server shows it {delay:.1f} s after the manifest was written")


if __name__ == "__main__":
    flags = parser(__doc__)
    flags.add_argument(
        "what", choices=["requests", "takedown", "giant", "moved", "record", "london"]
    )
    flags.add_argument("--beside", type=Path, help="The src folder of a checkout to compare with.")
    given = flags.parse_args()
    print(machine(), Path(puelvis.__file__).parent, sep="; ", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        more = [city(given, "london")] if given.what == "london" else []
        globals()[given.what](Path(scratch, "model"), *more)
    if given.beside:
        same = [given.what, "--scratch", given.scratch, "--scale", str(given.scale)]
        other = os.environ | {"PYTHONPATH": str(given.beside.resolve())}
        subprocess.run([sys.executable, __file__, *same], env=other, check=True)
