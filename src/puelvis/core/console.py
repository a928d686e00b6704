"""How a command talks to its user: its messages, its progress, its result, and how it ends.

A result's `str()` is for people, and its `as_dict()` for `--json`. Where a command should end with
another status than 0, the result's `failure` says so.
"""

import errno
import io
import logging
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any, NamedTuple

from puelvis.core.errors import InputError, brief, log, redact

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


UI_HINT = "MLflow UI: puelvis ui"


class Failure(NamedTuple):
    """Why a command fails although it has a result to show, and its exit status."""

    message: str
    status: int


class Summary(dict[str, Any]):
    """A result that is a plain dictionary. It prints as its `text`, or else a key a line."""

    def __init__(self, values: Mapping[str, Any], text: str | None = None) -> None:
        super().__init__(values)
        self.text = text

    def as_dict(self) -> dict[str, Any]:
        return dict(self)

    def __str__(self) -> str:
        return self.text or as_lines(self)


def as_lines(values: Mapping[str, Any]) -> str:
    """Lay out a dictionary in two columns."""
    width = max(map(len, values))
    return "\n".join(
        f"{name:{width}}  {value:.4f}" if isinstance(value, float) else f"{name:{width}}  {value}"
        for name, value in values.items()
    )


_received: list[int] = []
_holds: list[None] = []


class Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.status = 128 + number


def _interrupt(number: int, frame: FrameType | None) -> None:
    _received.append(number)
    # A second signal must not break into the clean-up of the first. A third may.
    if len(_received) > 2 or not (_holds or _received[1:]):
        raise Interrupted(number)


def raise_on_signals() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)


def check_interrupted() -> None:
    """Raise again, in case the first exception fell into code that swallowed it."""
    if _received:
        raise Interrupted(_received[0])


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put a signal off until the block ends. Within a write, it would leave SQLite locked."""
    was_interrupted = bool(_received)
    _holds.append(None)
    try:
        yield
    finally:
        _holds.pop()
    if not was_interrupted:
        check_interrupted()


@contextmanager
def stopping_is_normal() -> Iterator[None]:
    """Let a signal end the block as if it had finished. A server has no other way to end."""
    with suppress(Interrupted):
        yield
    _received.clear()
