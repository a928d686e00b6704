"""Turns Ctrl-C and SIGTERM into one exception, which no library takes for a normal end."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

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
