"""Who is working on a run or a trial, and whether they are still alive."""

import json
import os
import socket
import time
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import psutil

from puelvis.core.hashing import digest
from puelvis.core.threads import repeated


def _silence() -> float:
    """Seconds without a heartbeat after which a process on another machine counts as dead."""
    return float(os.environ.get("PUELVIS_DEAD_AFTER", 120))


def _machine() -> str:
    # Containers may share a host name and still number their processes apart.
    namespace = Path("/proc/self/ns/pid")
    return digest(socket.gethostname(), str(namespace.readlink()) if namespace.exists() else "")


def _boot() -> str:
    """Two hosts may share their name, and every Linux host numbers its first namespace alike."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    return digest(boot.read_text() if boot.exists() else uuid.getnode())


def stamp() -> str:
    """Say that this process is alive now."""
    process = {"pid": os.getpid(), "born": psutil.Process().create_time()}
    return json.dumps({"machine": _machine(), "boot": _boot(), **process, "at": time.time()})


def is_alive(stamped: str | None) -> bool:
    if not stamped:
        return False
    owner = json.loads(stamped)
    if owner["machine"] != _machine() or owner.get("boot", _boot()) != _boot():
        return time.time() - owner["at"] <= _silence()
    try:
        process = psutil.Process(owner["pid"])
        same = abs(process.create_time() - owner["born"]) < 5
        return bool(same and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def heartbeat(record: Callable[[str], object]) -> AbstractContextManager[None]:
    """Record a fresh stamp at intervals while the block runs."""

    def beat() -> None:
        with suppress(Exception):  # A store that is down now may be back for the next beat.
            record(stamp())

    return repeated(beat, _silence() / 6)
