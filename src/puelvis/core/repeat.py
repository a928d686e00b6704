"""Repeats a step in the background."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from puelvis.core.errors import brief, log

_LOOK_EVERY = 0.5
_AFTER_A_FAILURE = 3
"""Checking a damaged model's files is slow, so that is done less often."""


@contextmanager
def repeated(step: Callable[[], bool], seconds: float = _LOOK_EVERY) -> Iterator[None]:
    """Take a step again and again in the background. It returns whether it went well."""
    stopped = threading.Event()

    def repeat() -> None:
        went_well, reported = True, ""
        while not stopped.wait(seconds if went_well else _AFTER_A_FAILURE):
            try:
                went_well, reported = step(), ""
            except Exception as error:  # A disk that is full now may have room the next time.
                if brief(error) != reported:
                    log.warning(f"A step in the background failed: {brief(error)} Retrying.")
                went_well, reported = False, brief(error)

    threading.Thread(target=repeat, daemon=True).start()
    try:
        yield
    finally:
        stopped.set()
