"""Sweeps the percentile of both PU rules on one synthetic city, and plots what it changes.

Usage: percentile_sweep.py OUT.png
"""

import sys
from itertools import product
from pathlib import Path

import pandas as pd

import puelvis
from puelvis.core.console import guarded
from puelvis.data.synthetic import synthesise
from puelvis.io.files import home
from puelvis.reports.figures import panels, save_figure

SWEEP = {"uniform": [None], "pu": [0, 10, 25, 50, 75, 100], "pu-calibrated": [10, 25, 50, 82, 100]}
SHOWN = {
    "auc": "test AUC",
    "rejected": "share of draws rejected",
    "on_taste": "share of negatives on taste",
}
SCALE, SEEDS = 0.25, 3


def main(out: Path) -> None:
    if not (folder := home() / "synthetic" / "sweep").exists():
        synthesise(folder, "gijon", SCALE)
    dataset, rows = puelvis.Dataset.load(folder), []
    for sampler, percentiles in SWEEP.items():
        for percentile, seed in product(percentiles, range(SEEDS)):
            asked = {"sampler": sampler, "percentile": percentile, "seed": seed}
            result = puelvis.train(
                dataset, model="elvis", epochs=20, min_user_photos=1, track=False, **asked
            )
            rows.append(asked | result.metrics | result.diagnostics)
    by_method = pd.DataFrame(rows).groupby(["sampler", "percentile"], sort=False, dropna=False)
    table = by_method[list(SHOWN)].mean().reset_index()
    print(table.round(3).to_string(index=False))

    figure, axes = panels(len(SHOWN))
    for axis, (name, label) in zip(axes, SHOWN.items(), strict=True):
        axis.axhline(table[name][0], color="grey", linestyle="--", label="uniform")
        for sampler, part in table[1:].groupby("sampler"):
            axis.plot(part["percentile"], part[name], marker="o", label=sampler)
        axis.set(xlabel="percentile", ylabel=label)
    axes[1].legend(frameon=False)
    figure.suptitle(f"ELVis on a synthetic city (Gijón at scale {SCALE}), mean of {SEEDS} seeds")
    save_figure(figure, out)


if __name__ == "__main__":
    sys.exit(guarded(lambda: main(Path(sys.argv[1]))))
