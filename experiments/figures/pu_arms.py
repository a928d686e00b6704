"""What the two studies of docs/pu.md share: the search, and a folder of finished runs."""

import argparse
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from puelvis.io.files import atomic

RATES = [3e-4, 1e-3, 3e-3]
METHODS = ["uniform", "pu", "density:DensityPU+density:SoftBCE"]
USERS_RATE = 0.1
"""A user's row is updated only a few times an epoch. At a low rate it stays on its plateau."""
_STARTED = time.monotonic()


def arguments(about: str | None, methods: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("out", type=Path)
    parser.add_argument("datasets", type=Path, nargs="+")
    parser.add_argument("--methods", nargs="+", default=methods, help="SAMPLER[+LOSS][,NAME=X]")
    parser.add_argument("--rates", type=float, nargs="+", default=RATES)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="Start no run later.")
    return parser


class Arm:
    """One method on one dataset."""

    def __init__(self, dataset: str, method: str, asked: argparse.Namespace) -> None:
        self.method, self.seconds = method, asked.seconds
        self.folder = asked.out / dataset / method.replace(":", ".")
        self.folder.mkdir(parents=True, exist_ok=True)

    def settings(self, lr: float, dim: int) -> dict[str, Any]:
        names, *own = self.method.split(",")
        parts = dict(zip(("sampler", "loss"), names.split("+"), strict=False))
        parts |= dict(setting.split("=") for setting in own)
        searched = {"lr": lr, "dim": dim, "user_pace": USERS_RATE / lr}
        return {"model": "elvis", "batch_size": 256, **parts, **searched}

    def kept(self, name: str, compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """Return a run's record, and compute it only if the folder lacks it."""
        path = self.folder / f"{name}.json"
        if not path.exists():
            if time.monotonic() > _STARTED + self.seconds:
                sys.exit("Out of time. Run this again to go on.")
            began = time.process_time()
            found = compute() | {"cpu_seconds": round(time.process_time() - began, 1)}
            with atomic(path) as scratch:
                scratch.write_text(json.dumps(found))
            print(path, flush=True)
        return json.loads(path.read_text())
