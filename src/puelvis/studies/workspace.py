"""The folder in which an unfinished run keeps what it needs to go on."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from puelvis.compat.runs_0_1 import as_first_released, first_key
from puelvis.core.errors import InputError
from puelvis.core.hashing import digest
from puelvis.io.files import check_format, home, read_json, write_json
from puelvis.training.job import Job

log = logging.getLogger(__name__)

FORMAT = 1


@dataclass(frozen=True)
class Workspace:
    folder: Path

    @classmethod
    def of(cls, job: Job, twin: int = 0) -> "Workspace":
        """A run has logged its filters, so it can only go on under the same ones."""
        work, ending = home(create=False) / "work", f"-{twin}" if twin else ""
        first = cls(work / f"{first_key(job)}{ending}")
        name = digest(job.key, job.protocol.model_dump())
        return first if first.folder.exists() else cls(work / f"{name}{ending}")

    @property
    def is_begun(self) -> bool:
        return any(self.folder.glob("*.safetensors"))

    @property
    def run_id(self) -> str | None:
        path = self.folder / "run.json"
        try:
            stored = read_json(path)
        except (FileNotFoundError, InputError):
            return None
        check_format(stored, FORMAT, path)
        return stored.get("run_id")

    def remember(self, run_id: str) -> None:
        write_json(self.folder / "run.json", {"format": FORMAT, "run_id": run_id})

    def fresh(self, name: str) -> Path:
        """Return an empty folder inside."""
        shutil.rmtree(self.folder / name, ignore_errors=True)
        (self.folder / name).mkdir()
        return self.folder / name

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def as_interrupted(job: Job) -> Job:
    """Where an earlier release left this training unfinished, go on with the recipe that it had."""
    earlier = as_first_released(job, with_faults=True)
    if earlier.key == job.key or not Workspace.of(earlier).is_begun:
        return job
    log.warning(f"This finishes a training that {earlier.recipes.release} began, with its recipe.")
    return earlier


@contextmanager
def claim_workspace(job: Job) -> Iterator[Workspace]:
    """Lock the run's folder. The same command started twice at once gets a second one."""
    for twin in count():
        workspace = Workspace.of(job, twin)
        lock = FileLock(workspace.folder.with_suffix(".lock"), blocking=False)
        with suppress(Timeout):
            lock.acquire()
            break
        if job.hardware.processes > 1:
            raise InputError("This training is already running here. Wait for it, or stop it.")
    try:
        workspace.folder.mkdir(parents=True, exist_ok=True)
        for leftover in [*workspace.folder.glob(".*.partial.*"), *workspace.folder.glob(".tmp*")]:
            leftover.unlink()
        yield workspace
    finally:
        lock.release()
