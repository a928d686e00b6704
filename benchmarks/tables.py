"""CPU seconds and peak memory of opening a large table, and tables built to be slow.

python benchmarks/tables.py [--against OTHER_CHECKOUT]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd

LONDON = 134_816, 13_888, 479_798
READ = """
import sys, time
from pathlib import Path
import openpyxl, pyarrow.parquet
from puelvis.core.errors import InputError
from puelvis.data.folder import load_dataset
start = time.process_time()
try:
    outcome = f"{len(load_dataset(Path(sys.argv[1]))):,} photos"
except InputError:
    outcome = "refused"
seconds = time.process_time() - start
peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
print(f"{seconds:.1f} s, {int(peak) / 1024:.0f} MB, {outcome}")
"""


def write_tables(folder: Path) -> None:
    rng = np.random.default_rng(0)
    users, items, photos = LONDON
    london = pd.DataFrame(
        {
            "user": [f"u{n}" for n in rng.integers(users, size=photos)],
            "item": [f"r{n}" for n in rng.integers(items, size=photos)],
            "photo": [f"https://photos.example/media/{n:08x}.jpg" for n in range(photos)],
            "date": (np.datetime64("2010-01-01") + rng.integers(3650, size=photos)).astype(str),
        }
    )
    london.to_csv(folder / "london.csv", index=False)
    london.to_parquet(folder / "london.parquet")
    (folder / "50-mb-cell.csv").write_text(f"user,item,photo,note\nu,i,p,{'x ' * 25_000_000}\n")
    wide = ",".join(f"column {n}" for n in range(20_000))
    (folder / "20000-columns.csv").write_text(f"{wide}\n" * 60)

    book = openpyxl.Workbook()
    for row in (["user", "item", "photo"], ["u", "i", "p"]):
        book.active.append(row)
    for row in range(3, 20_003):
        book.active.cell(row, 16_384).number_format = "0"
    book.save(folder / "empty-rows.xlsx")
    with (
        zipfile.ZipFile(folder / "empty-rows.xlsx") as plain,
        zipfile.ZipFile(folder / "1-gb-unpacked.xlsx", "w", zipfile.ZIP_DEFLATED) as padded,
    ):
        for name in plain.namelist():
            with padded.open(name, "w") as part:
                part.write(plain.read(name))
                for _ in range(1000 if name.endswith("workbook.xml") else 0):
                    part.write(b" " * 2**20)


def as_dataset(table: Path) -> Path:
    """Move a table into a folder of its own, beside vectors too short to cost anything."""
    folder = table.with_name(table.name.replace(".", " "))
    folder.mkdir()
    table.rename(folder / f"triads{table.suffix}")
    np.save(folder / "features.npy", np.ones((LONDON[2] if table.stem == "london" else 1, 1)))
    return folder


def read(dataset: Path, checkout: Path) -> str:
    environment = os.environ | {"PYTHONPATH": str(checkout / "src")}
    command = [sys.executable, "-c", READ, str(dataset)]
    try:
        return subprocess.check_output(command, env=environment, text=True, timeout=30).strip()
    except subprocess.TimeoutExpired:
        return "stopped after 30 s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, help="Another checkout, to measure beside this one")
    checkouts = filter(None, [Path(__file__).parents[1], parser.parse_args().against])
    with tempfile.TemporaryDirectory() as folder:
        write_tables(Path(folder))
        datasets = [as_dataset(table) for table in sorted(Path(folder).iterdir())]
        for checkout in checkouts:
            print(checkout)
            for dataset in datasets:
                print(f"  {dataset.name:20} {read(dataset, checkout)}", flush=True)


if __name__ == "__main__":
    main()
