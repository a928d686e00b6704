"""Test AUC of ELVis trained in bf16-mixed and in float32, from the same seeds."""

import argparse
import time
from pathlib import Path

import pandas as pd
from common import machine

import puelvis


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("datasets", nargs="+", type=Path)
    options.add_argument("--seeds", type=int, default=3)
    options.add_argument("--epochs", type=int, default=10)
    arguments = options.parse_args()
    fixed = {"model": "elvis", "dim": 256, "epochs": arguments.epochs, "min_user_photos": 1}
    rows = []
    for dataset in map(puelvis.Dataset.load, arguments.datasets):
        for seed in range(arguments.seeds):
            row = {"dataset": dataset.label, "seed": seed}
            for precision in ("32-true", "bf16-mixed"):
                start = time.process_time()
                result = puelvis.train(
                    dataset, seed=seed, precision=precision, track=False, **fixed
                )
                row[f"AUC, {precision}"] = result.metrics["auc"]
                row[f"CPU s, {precision}"] = round(time.process_time() - start, 1)
            rows.append(row | {"difference": row["AUC, bf16-mixed"] - row["AUC, 32-true"]})
    table = pd.DataFrame(rows)
    means = table.groupby("dataset")["difference"].agg(["mean", "sem"])
    print(machine(), table.round(4).to_markdown(index=False), means.round(4), sep="\n\n")


if __name__ == "__main__":
    main()
