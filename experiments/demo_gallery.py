"""Trains ELVis with and without PU on a synthetic city, and shows their picks side by side.

Usage: demo_gallery.py OUT.html [flags of `puelvis train`]
"""

import sys
from contextlib import redirect_stdout
from pathlib import Path

from puelvis.cli.main import run
from puelvis.core.console import guarded
from puelvis.studies.discovery import find_cities


def main(out: str, *flags: str) -> None:
    (city,) = map(str, find_cities(None, ["gijon"], samples=True).values())
    models = {sampler: str(Path("mlruns/demo", sampler)) for sampler in ("uniform", "pu")}
    with redirect_stdout(sys.stderr):
        for sampler, folder in models.items():
            train = ["train", city, "--model", "elvis", "--sampler", sampler, "--all-data"]
            run([*train, "--out", folder, *flags])
        run(["gallery", *models.values(), "--out", out])


if __name__ == "__main__":
    sys.exit(guarded(lambda: main(*sys.argv[1:])))
