"""The paired difference of two tracked runs, or of two sets of seeds."""

from collections.abc import Sequence

import numpy as np

from puelvis.core.errors import InputError
from puelvis.evaluation import paired
from puelvis.evaluation.expected import weights
from puelvis.tracking.artifacts import get_run, read_cases
from puelvis.tracking.store import Store


def compare_runs(first: Sequence[str], second: Sequence[str]) -> dict:
    """Compare on the cases that all of the runs count."""
    if len(first) != len(second):
        raise InputError("Give both sides the same number of runs, one per seed.")
    store = Store()
    runs = [get_run(store, run_id) for run_id in (*first, *second)]
    tables = [read_cases(store, run) for run in runs]
    for tag, what in (("data_fingerprint", "datasets"), ("split_fingerprint", "splits")):
        if len({run.data.tags[tag] for run in runs}) > 1:
            sides = (
                "{city}, {protocol}, split seed {split_seed}".format(**r.data.tags | r.data.params)
                for r in runs
            )
            raise InputError(
                f"These runs are on different {what} ({' and '.join(dict.fromkeys(sides))}), "
                "so their cases cannot be paired. Use the same data, protocol and split seed."
            )
    counted = np.logical_and.reduce([table["counted"] for table in tables])
    if not counted.any():
        raise InputError("No case passes the filters of all these runs.")
    tables = [table[counted] for table in tables]
    sides_cases = tables[: len(first)], tables[len(first) :]
    average = "user" if all(run.data.params["average"] == "user" for run in runs) else "case"
    (differences,) = paired.compare([sides_cases], average)

    def means(measure: str) -> dict[str, float]:
        by_side = (paired.values(side, measure).mean(0) for side in sides_cases)
        found = (
            float(np.average(values, weights=weights(tables[0], average))) for values in by_side
        )
        return dict(zip(("first", "second"), found, strict=True))

    return {
        "first": runs[0].info.run_name,
        "second": runs[len(first)].info.run_name,
        "synthetic": runs[0].data.tags["synthetic"] == "true",
        "cases": int(counted.sum()),
        "seeds": len(first),
        "metrics": {
            measure: means(measure)
            | {
                "difference": d.estimate.mean,
                "low": d.estimate.low,
                "high": d.estimate.high,
                "p": d.estimate.p,
                "verdict": d.verdict,
            }
            for measure, d in differences.items()
        },
    }
