"""The paired difference of two runs, or of two methods over several seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from puelvis.core.errors import InputError
from puelvis.core.settings import as_list
from puelvis.evaluation import paired
from puelvis.evaluation.paired import TITLES, Difference, Side
from puelvis.evaluation.ranking import case_weights
from puelvis.io.output import Table, one_line
from puelvis.report.results import Method
from puelvis.report.summaries import CORRECTION, difference_cells, doubts_note, number
from puelvis.training.job import Result

Runs = Result | str | Sequence[Result | str]
_MAY_DIFFER = {"seed", "min_user_photos", "min_candidates", "average"}


class ScoredRun(NamedTuple):
    """A run with test cases, from this process or from the tracker."""

    name: str
    tags: Mapping[str, str]
    params: Mapping[str, str]
    cases: pd.DataFrame

    @classmethod
    def of(cls, run: Result | str) -> Self:
        if isinstance(run, str):
            from puelvis.tracking.store import Store, get_run, read_cases

            store = Store.existing()
            found = get_run(store, run.strip())
            cases = read_cases(store, found)
            return cls(found.info.run_name, found.data.tags, found.data.params, cases)
        if not isinstance(run, Result):
            raise InputError(f"compare takes results or run ids, not {type(run).__name__}.")
        if run.cases is None:
            raise InputError(f"{run.name} has no test cases. Train it without all_data.")
        tags, params = ({n: str(v) for n, v in d.items()} for d in (run.job.tags, run.settings))
        return cls(run.job.title, tags, params, run.cases)

    @property
    def seed(self) -> int:
        return int(self.params.get("seed", 0))

    @property
    def is_deterministic(self) -> bool:
        return Method(self.tags["model"], self.tags["sampler"]).is_deterministic


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `puelvis.compare` found: the first minus the second, on the cases that both count."""

    first: str
    second: str
    synthetic: bool
    cases: int
    users: int
    seeds: int
    _means: dict[str, tuple[float, float]]
    _differences: dict[str, Difference]

    @property
    def metrics(self) -> dict[str, dict[str, Any]]:
        """For "auc" and "ndcg_at_10": both means, the difference, its interval and its verdict."""
        return {
            name: {"first": first, "second": second} | self._differences[name].as_dict()
            for name, (first, second) in self._means.items()
        }

    @property
    def differences(self) -> pd.DataFrame:
        """`metrics`, with a row for each."""
        return pd.DataFrame.from_dict(self.metrics, orient="index")

    def as_dict(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        about = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return about | {"metrics": self.metrics}

    def __repr__(self) -> str:
        return "\n".join([*self._heading(), "", self._table().plain()])

    def _repr_html_(self) -> str:
        return f"<p>{'<br>'.join(map(escape, self._heading()))}</p>{self._table().html()}"

    def _heading(self) -> list[str]:
        counts = f"{self.cases:,} cases of {self.users:,} users; seeds: {self.seeds}"
        return [f"first:  {one_line(self.first)}", f"second: {one_line(self.second)}", counts]

    def _table(self) -> Table:
        rows = [
            [TITLES[name], *map(number, self._means[name]), *difference_cells(difference)]
            for name, difference in self._differences.items()
        ]
        header = ["", "first", "second", "difference [95%]", "adjusted p", "verdict on the first"]
        return Table(header, rows, note=CORRECTION + doubts_note(self._differences.values()))


def compare_runs(first_runs: Runs, second_runs: Runs) -> Comparison:
    first, second = _load(first_runs), _load(second_runs)
    runs = [*first, *second]
    _check_same_cases(runs)
    _check_one_method(first)
    _check_one_method(second)
    if len(first) != len(second) and not (first[0].is_deterministic or second[0].is_deterministic):
        raise InputError("Give both sides the same number of runs, one per seed.")
    counted = np.logical_and.reduce([run.cases["counted"] for run in runs])
    if not counted.any():
        raise InputError("No case passes the filters of all these runs.")

    # Equal seeds are paired. Any others are independent, so that their order is of no account.
    shared = {run.seed for run in first} & {run.seed for run in second}
    sides = []
    for side in (first, second):
        side.sort(key=lambda run: (run.seed not in shared, run.seed))
        sides.append(Side([run.cases[counted] for run in side], side[0].is_deterministic))
    ours, theirs = sides
    average = "user" if all(run.params["average"] == "user" for run in runs) else "case"
    (differences,) = paired.compare_pairs([(ours, theirs)], average)
    cases = ours.runs[0]

    def mean(side: Side, measure: str) -> float:
        return float(np.average(side.values(measure).mean(0), weights=case_weights(cases, average)))

    return Comparison(
        first[0].name,
        second[0].name,
        runs[0].tags["synthetic"].lower() == "true",
        len(cases),
        cases["user"].nunique(),
        max(len(first), len(second)),
        {name: (mean(ours, name), mean(theirs, name)) for name in differences},
        differences,
    )


def _load(runs: Runs) -> list[ScoredRun]:
    listed = runs.split(",") if isinstance(runs, str) else as_list(runs)
    return [ScoredRun.of(run) for run in listed]


def _check_same_cases(runs: Sequence[ScoredRun]) -> None:
    for tag, what in (("data_fingerprint", "datasets"), ("split_fingerprint", "splits")):
        if len({run.tags[tag] for run in runs}) > 1:
            places = (
                f"{run.tags['city']}, {run.tags['protocol']}, split seed {run.params['split_seed']}"
                for run in runs
            )
            raise InputError(
                f"These runs are on different {what} ({' and '.join(dict.fromkeys(places))}), "
                "so their cases cannot be paired. Use the same data, protocol and split seed."
            )


def _check_one_method(side: Sequence[ScoredRun]) -> None:
    if not side:
        raise InputError("Give each side at least one run.")
    for place, run in enumerate(side):
        # A run of an older release lacks the newer settings.
        for name in sorted(side[0].params.keys() & run.params.keys() - _MAY_DIFFER):
            if run.params[name].lower() != side[0].params[name].lower():  # MLflow has "true".
                raise InputError(
                    f"One side mixes methods: its runs have {name} {side[0].params[name]} and "
                    f"{run.params[name]}. The runs of a side may differ only in their seed."
                )
        if any(run.seed == earlier.seed for earlier in side[:place]):
            raise InputError(f"One side has seed {run.seed} twice. Give one run for each seed.")
