"""Repeats a step in the background."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_LOOK_EVERY = 0.5
_AFTER_A_FAILURE = 3
"""Checking a damaged model's files is slow, so that is done less often."""


@contextmanager
def repeated(step: Callable[[], bool], seconds: float = _LOOK_EVERY) -> Iterator[None]:
    """Take a step again and again in the background. It returns whether it went well."""
    stopped = threading.Event()

    def repeat() -> None:
        went_well = True
        while not stopped.wait(seconds if went_well else _AFTER_A_FAILURE):
            went_well = step()

    threading.Thread(target=repeat, daemon=True).start()
    try:
        yield
    finally:
        stopped.set()
