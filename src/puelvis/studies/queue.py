"""Shares cells of work among any number of workers, through an Optuna study."""

import json
import logging
import math
import time
import traceback
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress

import optuna
from optuna.pruners import BasePruner, NopPruner
from optuna.trial import FrozenTrial, TrialState

from puelvis.core.errors import InputError, redact
from puelvis.core.signals import uninterrupted
from puelvis.io.files import check_format
from puelvis.studies.space import Cell, Space
from puelvis.studies.storage import SharedStudies, Studies
from puelvis.tracking.errors import Abandoned
from puelvis.tracking.owner import heartbeat, is_alive, stamp

log = logging.getLogger(__name__)

FORMAT = 1
Report = Callable[[int, float, int], None]
"""Takes an epoch, its value and the pruner's step. Raises Abandoned for a hopeless trial."""

_POLL = 1.0
_DONE = (TrialState.COMPLETE, TrialState.PRUNED)


class WorkQueue:
    """Each attempt at a cell is a trial.

    Optuna alone cannot promise that a cell is done exactly once when workers die, so a worker
    claims its cell under a lock that all workers share.
    """

    def __init__(
        self,
        name: str,
        storage: Studies | str | None = None,
        space: Space | None = None,
        pruner: BasePruner | None = None,
    ) -> None:
        studies = storage if isinstance(storage, Studies) else SharedStudies(storage)
        self.name, self.lock, self._space = name, studies.lock, space or Space({})
        with self.lock():
            self._study = optuna.create_study(
                storage=studies.storage,
                study_name=name,
                direction="maximize",
                pruner=pruner or NopPruner(),
                load_if_exists=True,
            )
            check_format(self._study.user_attrs, FORMAT, f"The study {name}")
            self._study.set_user_attr("format", FORMAT)
        self._over_before = {trial.number for trial in self._trials() if trial.state.is_finished()}

    @property
    def run_id(self) -> str | None:
        """The MLflow run that the study's trials are children of."""
        return self._study.user_attrs.get("run_id")

    def remember_run(self, run_id: str) -> None:
        self._study.set_user_attr("run_id", run_id)

    def latest(self) -> dict[str, tuple[Cell, FrozenTrial]]:
        """Return each cell that was begun, by its name and in order, with its last attempt."""
        named = ((trial.user_attrs.get("cell"), trial) for trial in self._trials())
        return {name: (json.loads(name), trial) for name, trial in named if name}

    def values(self) -> list[tuple[Cell, float | None]]:
        """Return each cell that is done, with its value; None for a pruned one."""
        return [
            (
                json.loads(trial.user_attrs["cell"]),
                trial.value if trial.state == TrialState.COMPLETE else None,
            )
            for trial in self._trials()
            if trial.state in _DONE
        ]

    def error(self, cell: Cell) -> str | None:
        """Return why the cell failed since this queue was opened: a message, or a traceback."""
        mine = (
            t.user_attrs for t in self._recent() if t.user_attrs.get("cell") == name_of_cell(cell)
        )
        return next((noted["error"] for noted in mine if "error" in noted), None)

    def work(
        self,
        cells: Sequence[Cell] | Callable[[], Sequence[Cell]],
        do: Callable[[Cell, Report], float],
        *,
        wait: bool = True,
        on_settled: Callable[[int], None] = lambda count: None,
    ) -> bool:
        """Do, in order, the cells that nobody else does. Return whether all are settled.

        With `wait`, stay until the other workers have finished too, or have died and been replaced.
        A cell that fails is noted and left, to be tried again by the next command.
        """
        counted = 0
        while True:
            with self.lock(), uninterrupted():
                wanted = cells() if callable(cells) else cells
                unsettled, free = self._unsettled(wanted)
                trial = self._start(free[0]) if free else None
            if (settled := len(wanted) - len(unsettled)) > counted:
                on_settled(settled - counted)
                counted = settled
            if trial:
                self._attempt(trial, free[0], do)
            elif wait and unsettled:
                time.sleep(_POLL)
            else:
                return not unsettled

    def _trials(self) -> list[FrozenTrial]:
        return self._study.get_trials(deepcopy=False)

    def _recent(self) -> list[FrozenTrial]:
        return [trial for trial in self._trials() if trial.number not in self._over_before]

    def _unsettled(self, cells: Sequence[Cell]) -> tuple[list[Cell], list[Cell]]:
        """Fail the trials of dead workers. Return the unsettled cells, and the free among them."""
        settled, taken = set(), set()
        for trial in self._recent():
            cell = trial.user_attrs.get("cell")
            if trial.state == TrialState.RUNNING and is_alive(trial.user_attrs.get("owner")):
                taken.add(cell)
            elif trial.state == TrialState.RUNNING:
                log.info("Taking over the work of a worker that died.")
                self._tell(trial.number, TrialState.FAIL)
            elif trial.state in _DONE or "error" in trial.user_attrs:
                settled.add(cell)
        unsettled = [cell for cell in cells if name_of_cell(cell) not in settled]
        return unsettled, [cell for cell in unsettled if name_of_cell(cell) not in taken]

    def _start(self, cell: Cell) -> optuna.Trial:
        with warnings.catch_warnings(
            action="ignore", category=optuna.exceptions.ExperimentalWarning
        ):
            self._study.sampler = optuna.samplers.PartialFixedSampler(
                self._space.params(cell), optuna.samplers.RandomSampler()
            )
        trial = self._study.ask(self._space.distributions)
        trial.set_user_attr("cell", name_of_cell(cell))
        trial.set_user_attr("owner", stamp())
        return trial

    def _attempt(
        self, trial: optuna.Trial, cell: Cell, do: Callable[[Cell, Report], float]
    ) -> None:
        def report(epoch: int, value: float, step: int) -> None:
            trial.report(value, step)
            if trial.should_prune():
                raise Abandoned(f"Pruned after epoch {epoch}: it is behind the other trials.")

        try:
            with heartbeat(lambda stamped: trial.set_user_attr("owner", stamped)):
                if math.isnan(value := do(cell, report)):
                    raise InputError("The result is not a number.")
        except Abandoned as reason:
            log.info(str(reason))
            self._tell(trial.number, TrialState.PRUNED)
        except Exception as error:
            why = str(error) if isinstance(error, InputError) else traceback.format_exc().strip()
            log.error(why)
            trial.set_user_attr("error", redact(why))
            self._tell(trial.number, TrialState.FAIL)
        except BaseException:
            with suppress(Exception):  # If this fails too, the next worker does it.
                self._tell(trial.number, TrialState.FAIL)
            raise
        else:
            self._tell(trial.number, TrialState.COMPLETE, value)

    def _tell(self, number: int, state: TrialState, value: float | None = None) -> None:
        with uninterrupted(), suppress(optuna.exceptions.UpdateFinishedTrialError):
            self._study.tell(number, value, state, skip_if_finished=True)


def name_of_cell(cell: Cell) -> str:
    return json.dumps(cell, sort_keys=True)
