"""How a process talks to its user: messages, progress, and the status with which it ends."""

import errno
import io
import logging
import os
import sys
import time
import traceback
from collections.abc import Callable

from puelvis.core.errors import InputError, brief, log, redact
from puelvis.core.signals import Interrupted, check_interrupted, raise_on_signals

_USERS_TO_FIX = (
    errno.ENOENT,
    errno.EACCES,
    errno.EISDIR,
    errno.ENOTDIR,
    errno.EEXIST,
    errno.EROFS,
    errno.ENAMETOOLONG,
)
_STORE_LIBRARIES = ("mlflow", "optuna", "sqlalchemy", "sqlite3", "psycopg")
_GO_ON = "Run the same command again to go on."


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        return redact(prefix + super().format(record))


def guarded(work: Callable[[], object]) -> int:
    """Run a command. Return 0, 2 for bad input, 1 for another failure, or 128 + a signal."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Plain())
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Ids are Unicode, whatever the locale can spell.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    raise_on_signals()
    try:
        try:
            work()
        finally:
            check_interrupted()
    except Interrupted as interruption:
        log.error(f"Interrupted by {interruption}. {_GO_ON}")
        return interruption.status
    except InputError as error:
        log.error(str(error))
        return 2
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        # A half-written file fails once more when it is collected, which needs no traceback.
        sys.unraisablehook = lambda _: None
        log.error(str(error) if error.errno in _USERS_TO_FIX else f"{brief(error)} {_GO_ON}")
        return 2 if error.errno in _USERS_TO_FIX else 1
    except Exception as error:
        if type(error).__module__.startswith(_STORE_LIBRARIES):
            log.error(f"The store of runs or studies failed: {brief(error)} {_GO_ON}")
        else:
            log.error(traceback.format_exc())
        return 1
    return 0


LONG_WAIT = 30 * 60


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class Progress:
    """Logs a line every few seconds, which reads as well in a job's log as in a terminal."""

    def __init__(
        self, label: str, total: int, done: int = 0, *, every: float = 5, if_long: str = ""
    ) -> None:
        self.label, self.total, self.done = label, total, done
        self._every, self.if_long = every, if_long
        self._done_before = done
        self._started = self._shown = time.monotonic()

    def skip(self, steps: int = 1) -> None:
        """Count work that was already done, without letting it flatter the estimate."""
        self.done += steps
        self._done_before += steps

    def advance(self, steps: int = 1, note: str = "") -> None:
        self.done += steps
        now = time.monotonic()
        if now - self._shown < self._every or self.done <= self._done_before:
            return
        self._shown = now
        left = (now - self._started) / (self.done - self._done_before) * (self.total - self.done)
        note = f" ({note})" if note else ""
        log.info(f"{self.label}: {self.done:,}/{self.total:,}, about {duration(left)} left{note}")
        if left > LONG_WAIT and self.if_long:
            log.info(self.if_long)
            self.if_long = ""
