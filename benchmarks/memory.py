"""Peak memory and CPU time of whole commands at London's size, on one thread."""

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from common import machine, parser

from puelvis.core.settings import Protocol
from puelvis.data.folder import load_dataset
from puelvis.data.split import make_split
from puelvis.reports.table import Table

ELVIS = ("--model", "elvis", "--sampler", "pu", "--dim", "256", "--out", "model")


def run(folder: Path, *arguments: str) -> tuple[float, float]:
    """Return a command's CPU seconds, and its peak resident GB, mapped features included."""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "MLFLOW_TRACKING_URI": ""}
    command = [sys.executable, "-m", "puelvis", *arguments]
    process = subprocess.Popen(command, cwd=folder, env=environment, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(arguments)} failed.")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def write_published(source: Path, out: Path) -> None:
    """Write a city as pickles, with as many rows as the published tables have."""
    dataset = load_dataset(source)
    split = make_split(dataset, Protocol())
    out.mkdir(parents=True)
    tables = {
        "TRAIN_IMG": (split.select.train, "take", 40),
        "TRAIN_DEV_IMG": (split.refit.train, "take", 40),
        "DEV_IMG": (split.select.held_out, "is_dev", 170),
        "TEST_IMG": (split.refit.held_out, "is_dev", 170),
    }
    for name, (photos, marker, rows_each) in tables.items():
        rows = np.repeat(photos, rows_each)
        is_positive = np.arange(len(rows)) % rows_each < (20 if marker == "take" else 1)
        values = np.column_stack([dataset.user[rows], dataset.item[rows], rows, is_positive])
        columns = pd.Index(["id_user", "id_restaurant", "id_img", marker], dtype=object)
        pd.DataFrame(values, columns=columns).to_pickle(out / name, protocol=3)
    with (out / "IMG_VEC").open("wb") as file:
        pickle.dump(dataset.features[:], file, protocol=3)


def main() -> None:
    arguments = parser(__doc__).parse_args()
    arguments.scratch.mkdir(parents=True, exist_ok=True)
    rows = []
    for scale in (arguments.scale / 10, arguments.scale):
        with tempfile.TemporaryDirectory(dir=arguments.scratch) as name:
            folder = Path(name)
            found = {
                "synth": run(folder, "synth", "city", "--like", "london", "--scale", str(scale))
            }
            # In a process of its own: a child's peak starts from that of its parent.
            with get_context("spawn").Pool(1) as pool:
                pool.apply(write_published, (folder / "city", folder / "pickles/data_10+10"))
            found["import"] = run(folder, "import", "pickles", "imported")
            for big in ("pickles", "imported"):
                shutil.rmtree(folder / big)
            found["train --epochs 3"] = run(folder, "train", "city", *ELVIS, "--epochs", "3")
            found["train --max-epochs 1"] = run(
                folder, "train", "city", *ELVIS, "--max-epochs", "1"
            )
            features = (folder / "city/features.npy").stat().st_size / 1e9
            model = sum(path.stat().st_size for path in (folder / "model").iterdir()) / 1e6
            rows += [
                [command, f"{scale:g}", f"{seconds:.0f}", f"{peak:.2f}", f"{peak - features:.2f}"]
                for command, (seconds, peak) in found.items()
            ]
    print(f"{machine()}; synthetic London; features {features:.2f} GB; model {model:.0f} MB\n")
    print(Table(["command", "scale", "CPU s", "peak GB", "beyond the features"], rows).markdown())


if __name__ == "__main__":
    main()
