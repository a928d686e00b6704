"""The folder in which an unfinished run keeps what it needs to go on."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from puelvis.core.errors import InputError
from puelvis.io.files import check_format, home, read_json, write_json

FORMAT = 1


@dataclass(frozen=True)
class Workspace:
    folder: Path

    @classmethod
    def of(cls, key: str, twin: int = 0) -> "Workspace":
        return cls(home() / "work" / (f"{key}-{twin}" if twin else key))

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


@contextmanager
def claim_workspace(key: str, *, may_have_twin: bool) -> Iterator[Workspace]:
    """Lock the run's folder. The same command started twice at once gets a second one."""
    for twin in count():
        workspace = Workspace.of(key, twin)
        lock = FileLock(workspace.folder.with_suffix(".lock"), blocking=False)
        with suppress(Timeout):
            lock.acquire()
            break
        if not may_have_twin:
            raise InputError("This training is already running here. Wait for it, or stop it.")
    try:
        workspace.folder.mkdir(parents=True, exist_ok=True)
        for leftover in [*workspace.folder.glob(".*.partial.*"), *workspace.folder.glob(".tmp*")]:
            leftover.unlink()
        yield workspace
    finally:
        lock.release()
