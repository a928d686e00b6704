"""Peak memory and CPU time of whole commands at London's size, on one thread."""

import os
import pickle
import subprocess
import sys
import tempfile
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from common import city, machine, parser
from tabulate import tabulate

from puelvis.core.settings import Protocol
from puelvis.data.folder import load_dataset
from puelvis.data.split import make_split

ELVIS = "--model elvis --sampler pu --dim 256"
COMMANDS = {
    "synth": "synth made --like london --scale {scale}",
    "import": "import {pickles} imported",
    "train": f"train {{city}} {ELVIS} --max-epochs 1 --out model",
}


def run(folder: Path, checkout: Path | None, *arguments: str) -> tuple[float, float]:
    """Return a command's CPU seconds, and its peak resident GB, mapped features included."""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "MLFLOW_TRACKING_URI": ""}
    environment |= {"PYTHONPATH": str(checkout.resolve() / "src")} if checkout else {}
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
    options = parser(__doc__)
    options.add_argument("--commands", nargs="+", choices=COMMANDS, default=list(COMMANDS))
    options.add_argument("--release", type=Path, help="A checkout to compare with.")
    arguments = options.parse_args()
    versions = {"today": None} | ({"release": arguments.release} if arguments.release else {})
    rows = []
    # In a process of its own: a child's peak starts from that of its parent.
    with get_context("spawn").Pool(1) as pool:
        london = pool.apply(city, (arguments, "london"))
        pickles = london.with_name(f"{london.name}-pickles")
        if "import" in arguments.commands and not pickles.exists():
            pool.apply(write_published, (london, pickles / "data_10+10"))
    features = (london / "features.npy").stat().st_size / 1e9
    places = {"city": london, "pickles": pickles, "scale": arguments.scale}
    for command, (version, checkout) in product(arguments.commands, versions.items()):
        with tempfile.TemporaryDirectory(dir=arguments.scratch) as folder:
            words = (word.format(**places) for word in COMMANDS[command].split())
            seconds, peak = run(Path(folder), checkout, *words)
            saved = sum(path.stat().st_size for path in Path(folder).glob("model/**/*")) / 1e6
            rows.append([command, version, seconds, peak, max(peak - features, 0), saved or None])
    heads = ["command", "version", "CPU s", "peak GB", "beyond the features", "model, MB"]
    print(f"{machine()}; synthetic London; features {features:.2f} GB\n")
    print(tabulate(rows, heads, "pipe", floatfmt=["", "", ".0f", ".2f", ".2f", ".0f"]))


if __name__ == "__main__":
    main()
