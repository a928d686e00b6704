"""Shares cells of work among any number of workers, through an Optuna study."""

import json
import logging
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import optuna
from filelock import FileLock
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import NullPool, create_engine, make_url, text
from sqlalchemy.exc import SQLAlchemyError

from puelvis.core.errors import InputError, brief, redact
from puelvis.core.owner import heartbeat, is_alive, stamp
from puelvis.io.files import check_format, local_database
from puelvis.tracking.errors import Abandoned

log = logging.getLogger(__name__)

FORMAT = 1
Cell = Mapping[str, Any]
Report = Callable[[int, float], None]
"""Takes an epoch and its value, and raises Abandoned where the trial is hopeless."""

_ADVISORY_LOCK = 0x70_75_65_6C
_POLL = 1.0
_DONE = (TrialState.COMPLETE, TrialState.PRUNED)


class WorkQueue:
    """Each attempt at a cell is a trial.

    Optuna's samplers cannot promise that a cell is done exactly once when workers die, so a worker
    chooses its own cell, under a lock that all workers share.
    """

    def __init__(
        self, name: str, url: str | None = None, space: Mapping[str, Sequence[Any]] | None = None
    ) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._space: dict[str, BaseDistribution] = {
            name: CategoricalDistribution(values) for name, values in (space or {}).items()
        }
        url = url or local_database("optuna.db")
        try:
            self._url = make_url(url)
            if self._url.drivername in ("postgres", "postgresql"):
                self._url = self._url.set(drivername="postgresql+psycopg")
            with self.lock():
                self._study = self._open(name)
        except InputError:
            raise
        except (SQLAlchemyError, ImportError, OSError, ValueError, RuntimeError) as error:
            raise InputError(
                f"Cannot open the study storage {redact(url)}: {brief(error)} It takes "
                "sqlite:///FILE, or postgresql://USER@HOST/DATABASE with the extra `postgres`."
            ) from error
        self._over_before = {trial.number for trial in self._trials() if trial.state.is_finished()}

    def _open(self, name: str) -> optuna.Study:
        is_sqlite = self._url.get_backend_name() == "sqlite"
        storage = optuna.storages.RDBStorage(
            self._url.render_as_string(hide_password=False),
            engine_kwargs={"connect_args": {"timeout": 60}}
            if is_sqlite
            else {"pool_pre_ping": True},
        )
        pruner = optuna.pruners.MedianPruner(n_startup_trials=3)
        study = optuna.create_study(
            storage=storage,
            study_name=name,
            direction="maximize",
            pruner=pruner,
            load_if_exists=True,
        )
        check_format(study.user_attrs, FORMAT, f"The study {name}")
        study.set_user_attr("format", FORMAT)
        return study

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Exclude every other worker. A dead holder loses the lock with its file or connection."""
        if self._url.get_backend_name() == "sqlite" and self._url.database:
            with FileLock(Path(self._url.database + ".lock")):
                yield
        elif self._url.get_backend_name() == "postgresql":
            with create_engine(self._url, poolclass=NullPool).begin() as connection:
                connection.execute(
                    text("SELECT pg_advisory_xact_lock(:key)"), {"key": _ADVISORY_LOCK}
                )
                yield
        else:
            raise ValueError("Only a SQLite file or PostgreSQL can be shared safely")

    @property
    def run_id(self) -> str | None:
        """The MLflow run that the study's trials are children of."""
        return self._study.user_attrs.get("run_id")

    @run_id.setter
    def run_id(self, run_id: str) -> None:
        self._study.set_user_attr("run_id", run_id)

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
        """Return why the cell failed since this queue was opened, if it did."""
        mine = (trial for trial in self._recent() if trial.user_attrs.get("cell") == _name(cell))
        return next(
            (trial.user_attrs["error"] for trial in mine if "error" in trial.user_attrs), None
        )

    def work(
        self,
        cells: Sequence[Cell],
        do: Callable[[Cell, Report], float],
        *,
        wait: bool = True,
        on_settled: Callable[[int], None] = lambda count: None,
    ) -> bool:
        """Do, in order, the cells that nobody else does. Return whether all are settled.

        With `wait`, stay until the other workers have finished too, or have died and been replaced.
        A cell that fails is noted and left, to be tried again by the next command.
        """
        open_before = len(cells)
        while True:
            with self.lock():
                unsettled, free = self._survey(cells)
                trial = self._start(free[0]) if free else None
            if len(unsettled) < open_before:
                on_settled(open_before - len(unsettled))
                open_before = len(unsettled)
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

    def _survey(self, cells: Sequence[Cell]) -> tuple[list[Cell], list[Cell]]:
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
        unsettled = [cell for cell in cells if _name(cell) not in settled]
        return unsettled, [cell for cell in unsettled if _name(cell) not in taken]

    def _start(self, cell: Cell) -> optuna.Trial:
        with warnings.catch_warnings(
            action="ignore", category=optuna.exceptions.ExperimentalWarning
        ):
            self._study.sampler = optuna.samplers.PartialFixedSampler(
                dict(cell), optuna.samplers.RandomSampler()
            )
        trial = self._study.ask(self._space)
        trial.set_user_attr("cell", _name(cell))
        trial.set_user_attr("owner", stamp())
        return trial

    def _attempt(
        self, trial: optuna.Trial, cell: Cell, do: Callable[[Cell, Report], float]
    ) -> None:
        def report(epoch: int, value: float) -> None:
            trial.report(value, epoch)
            if trial.should_prune():
                raise Abandoned(f"Pruned after epoch {epoch}: below the median of the others.")

        try:
            with heartbeat(lambda stamped: trial.set_user_attr("owner", stamped)):
                value = do(cell, report)
        except Abandoned as reason:
            log.info(str(reason))
            self._tell(trial.number, TrialState.PRUNED)
        except Exception as error:
            why = redact(str(error) if isinstance(error, InputError) else traceback.format_exc())
            log.error(why := why.strip())
            trial.set_user_attr("error", why)
            self._tell(trial.number, TrialState.FAIL)
        except BaseException:
            with suppress(Exception):  # On a full disk this fails too, and the next worker does it.
                self._tell(trial.number, TrialState.FAIL)
            raise
        else:
            self._tell(trial.number, TrialState.COMPLETE, value)

    def _tell(self, number: int, state: TrialState, value: float | None = None) -> None:
        with suppress(optuna.exceptions.UpdateFinishedTrialError):
            self._study.tell(number, value, state, skip_if_finished=True)


def _name(cell: Cell) -> str:
    return json.dumps(cell, sort_keys=True)
