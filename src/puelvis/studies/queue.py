"""Shares cells of work among any number of workers, through an Optuna study."""

import math
import multiprocessing
import os
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import optuna
import torch
from filelock import FileLock
from optuna.pruners import NopPruner
from optuna.samplers import PartialFixedSampler, RandomSampler
from optuna.storages import BaseStorage, InMemoryStorage, RDBStorage
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import NullPool, create_engine, func, make_url, select
from sqlalchemy.exc import SQLAlchemyError

from puelvis.core.console import Progress, guarded, uninterrupted
from puelvis.core.errors import InputError, as_input_error, log, redact
from puelvis.core.threads import end_with_parent
from puelvis.io.files import check_format, local_database
from puelvis.studies.space import Cell, Space, cell_name, cell_of
from puelvis.tracking import Abandoned
from puelvis.tracking.owner import heartbeat, is_alive, stamp

if TYPE_CHECKING:
    from puelvis.tracking.run import TrackedRun
    from puelvis.tracking.store import Store

FORMAT = 1
Objective = Callable[[optuna.Trial], float]
_ADVISORY_LOCK = 0x70_75_65_6C
_POLL = 1.0
_DONE = (TrialState.COMPLETE, TrialState.PRUNED)


@dataclass(frozen=True)
class Backend:
    """Where a study keeps its runs and trials, and how many processes share them."""

    track: bool = True
    storage: str | None = None
    workers: int = 1

    def __post_init__(self) -> None:
        if self.workers < 1:
            raise InputError("workers must be 1 or more.")
        if not self.track and (self.workers > 1 or self.storage):
            raise InputError("Workers share their runs through the tracker. Leave out track=False.")

    def store(self) -> "Store | None":
        if not self.track:
            return None
        from puelvis.tracking.store import Store

        return Store()

    def studies(self) -> "Studies":
        if not self.track:
            return Studies()
        url = self.storage or os.environ.get("PUELVIS_STORAGE")
        return Studies(url or local_database("optuna.db"))


class WorkQueue:
    """Each attempt at a cell is a trial.

    Optuna alone cannot promise that a cell is done exactly once when workers die, so a worker
    claims its cell under a lock that all workers share.
    """

    def __init__(
        self, name: str, studies: "Studies", space: Space | None = None, pruner: Any = None
    ) -> None:
        self.name, self.lock, self.space = name, studies.lock, space or Space({})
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

    @contextmanager
    def parent_run(
        self, store: "Store | None", name: str, tags: Mapping[str, Any]
    ) -> Iterator["TrackedRun | None"]:
        """Open the MLflow run that all workers share, or reopen the one with the tag `job`."""
        if store is None:
            yield None
            return
        from puelvis.tracking.run import tracked

        with ExitStack() as stack:
            with self.lock():
                earlier = (run.info.run_id for run in store.find(None, job=tags["job"]))
                resume = self.run_id or next(earlier, None)
                run = stack.enter_context(tracked(store, name, tags, resume))
            yield run

    def latest(self) -> list[FrozenTrial]:
        """Return the last attempt at each cell, in the order in which the cells were begun."""
        named = {trial.user_attrs.get("cell"): trial for trial in self._trials()}
        return [trial for name, trial in named.items() if name]

    def values(self) -> list[tuple[Cell, float | None]]:
        """Return each cell that is done, with its value; None for a pruned one."""
        return [
            (cell_of(trial), trial.value if trial.state == TrialState.COMPLETE else None)
            for trial in self._trials()
            if trial.state in _DONE
        ]

    def error(self, cell: Cell) -> str | None:
        """Return why the cell failed since this queue was opened: a message, or a traceback."""
        mine = (t.user_attrs for t in self._recent() if t.user_attrs.get("cell") == cell_name(cell))
        return next((noted["error"] for noted in mine if "error" in noted), None)

    def work(
        self,
        cells: Sequence[Cell] | Callable[[], Sequence[Cell]],
        objective: Objective,
        progress: Progress | None = None,
        *,
        wait: bool = True,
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
            if progress and (settled := len(wanted) - len(unsettled)) > counted:
                progress.advance(settled - counted)
                counted = settled
            if trial:
                self._attempt(trial, objective)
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
        unsettled = [cell for cell in cells if cell_name(cell) not in settled]
        return unsettled, [cell for cell in unsettled if cell_name(cell) not in taken]

    def _start(self, cell: Cell) -> optuna.Trial:
        with warnings.catch_warnings(action="ignore"):  # Optuna calls this sampler experimental.
            self._study.sampler = PartialFixedSampler(self.space.params(cell), RandomSampler())
        trial = self._study.ask(self.space.distributions)
        trial.set_user_attr("cell", cell_name(cell))
        trial.set_user_attr("owner", stamp())
        return trial

    def _attempt(self, trial: optuna.Trial, objective: Objective) -> None:
        try:
            with heartbeat(lambda stamped: trial.set_user_attr("owner", stamped)):
                if math.isnan(value := objective(trial)):
                    raise InputError("The result is not a number.")
        except Abandoned as reason:
            log.info(str(reason))
            self._tell(trial.number, TrialState.PRUNED)
        except Exception as error:
            log.error(why := explain_failure(error))
            trial.set_user_attr("error", why)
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


def explain_failure(error: Exception) -> str:
    """Return the message of bad input; of anything else, the traceback that its author needs."""
    is_input = isinstance(error, InputError)
    return redact(str(error) if is_input else "".join(traceback.format_exception(error)).strip())


class Studies:
    """Optuna's storage. Without a URL it lies in memory, and serves one process."""

    def __init__(self, url: str | None = None) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.storage: BaseStorage = InMemoryStorage()
        self._is_shared = url is not None
        if url is None:
            return
        errors = SQLAlchemyError, ImportError, OSError, ValueError, RuntimeError
        advice = "Give sqlite:///FILE, or postgresql://USER@HOST/DATABASE (the extra `postgres`)."
        with as_input_error(errors, f"Cannot open the study storage {redact(url)}", advice):
            self._url = make_url(url)
            if self._url.drivername in ("postgres", "postgresql"):
                self._url = self._url.set(drivername="postgresql+psycopg")
            is_file = self._url.get_backend_name() == "sqlite"
            options = {"connect_args": {"timeout": 60}} if is_file else {"pool_pre_ping": True}
            with self.lock():
                self.storage = RDBStorage(self._url.render_as_string(hide_password=False), options)

    def attributes(self, name: str) -> dict[str, Any] | None:
        """Return what is noted on a study, or None if there is no such study."""
        try:
            return self.storage.get_study_user_attrs(self.storage.get_study_id_from_name(name))
        except KeyError:
            return None

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Exclude every other worker. A dead holder loses the lock with its file or connection."""
        if not self._is_shared:
            yield
        elif self._url.get_backend_name() == "sqlite" and self._url.database:
            with FileLock(Path(self._url.database + ".lock")):
                yield
        elif self._url.get_backend_name() == "postgresql":
            with create_engine(self._url, poolclass=NullPool).begin() as connection:
                connection.execute(select(func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
                yield
        else:
            raise ValueError("Only a SQLite file or PostgreSQL can be shared safely")


@contextmanager
def extra_workers(count: int, work: Callable[[], object]) -> Iterator[None]:
    """Run `work` in `count` more processes while the block runs. They share out cores and GPUs."""
    threads = max((threads_before := torch.get_num_threads()) // (count + 1), 1)
    spawn = partial(multiprocessing.get_context("spawn").Process, target=_run_worker)
    started = [spawn(args=(work, threads, n + 1)) for n in range(count)]
    if started:
        torch.set_num_threads(threads)
    for process in started:
        process.start()
    try:
        yield
    except BaseException:
        for process in started:
            process.terminate()
        raise
    finally:
        for process in started:
            process.join()
        torch.set_num_threads(threads_before)


def _run_worker(work: Callable[[], object], threads: int, number: int) -> None:
    torch.set_num_threads(threads)
    if (gpus := torch.cuda.device_count()) > 1:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus))))
        os.environ["CUDA_VISIBLE_DEVICES"] = visible.split(",")[number % gpus]
    end_with_parent()
    sys.exit(guarded(work))
