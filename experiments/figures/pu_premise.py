"""Measures the samplers of docs/pu.md against people's ratings.

Usage: pu_premise.py OUT DATASET...   Each dataset's folder holds a ratings.csv.
"""

import sys
from pathlib import Path

import pandas as pd

import puelvis
from puelvis.io.export import write_table

ASKED = {
    "samplers": ["pu", "pu-calibrated", "density:DensityPU"],
    "vary": {"sampler.space": ["subject", "style"]},
}

if __name__ == "__main__":
    out, *folders = map(Path, sys.argv[1:])
    found = [
        puelvis.check_samplers(folder, folder / "ratings.csv", **ASKED).assign(dataset=folder.name)
        for folder in folders
    ]
    write_table(pd.concat(found), out / "premise.csv")
